//! Read access to the index that notes what was asked.

use std::cell::RefCell;

use super::{Index, Lookup};
use crate::{
    api::{Kind, Object, ObjectRef, Typed, View},
    key::ObjectKey,
};

pub struct Reader<'a> {
    index: &'a Index,
    lookups: RefCell<Vec<Lookup>>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(index: &'a Index) -> Self {
        Self { index, lookups: RefCell::default() }
    }

    /// The object, even if it could not be decoded.
    pub fn object(&self, kind: Kind, key: &ObjectKey) -> Option<&'a Object> {
        self.lookups.borrow_mut().push(Lookup::Object(ObjectRef::new(kind, key.clone())));
        self.index.object(kind, key)
    }

    pub fn get<T: Typed>(&self, key: &ObjectKey) -> Option<View<'a, T>> {
        self.object(T::KIND, key)?.view()
    }

    /// The objects of kind `T` that link to `target`, by key. A change to any of them counts.
    pub fn linked<T: Typed + 'a>(
        &self,
        target: &ObjectRef,
    ) -> impl Iterator<Item = View<'a, T>> + use<'a, T> {
        self.lookups.borrow_mut().push(Lookup::Linked(T::KIND, target.clone()));
        self.index.linked(target)
    }

    /// What was asked, sorted and without repeats.
    pub fn into_lookups(self) -> Vec<Lookup> {
        let mut lookups = self.lookups.into_inner();
        lookups.sort_unstable();
        lookups.dedup();
        lookups
    }
}
