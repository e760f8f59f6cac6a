//! Read access to the index that notes what was asked.

use std::{cell::RefCell, collections::BTreeSet, net::IpAddr};

use super::{AddressDenial, DnsAnswer, Index, Lookup, Referrer};
use crate::{
    api::{Kind, Object, ObjectRef, Typed, View, policy},
    base::key::ObjectKey,
};

pub(crate) struct Reader<'a> {
    index: &'a Index,
    lookups: RefCell<Vec<Lookup>>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(index: &'a Index) -> Self {
        Self { index, lookups: RefCell::default() }
    }

    /// The object, even if it could not be decoded.
    pub(crate) fn object(&self, kind: Kind, key: &ObjectKey) -> Option<&'a Object> {
        self.lookups.borrow_mut().push(Lookup::Object(ObjectRef::new(kind, key.clone())));
        self.index.object(kind, key)
    }

    pub(crate) fn get<T: Typed>(&self, key: &ObjectKey) -> Option<View<'a, T>> {
        self.object(T::KIND, key)?.view()
    }

    /// The objects of kind `T` that link to `target`, by key. A change to any of them counts.
    pub(crate) fn linked<T: Typed + 'a>(
        &self,
        target: &ObjectRef,
    ) -> impl Iterator<Item = View<'a, T>> + use<'a, T> {
        self.lookups.borrow_mut().push(Lookup::of_link(T::KIND, target.clone()));
        self.index.linked(target)
    }

    /// The same, for a kind that is known only when running.
    pub(crate) fn linked_objects(
        &self,
        kind: Kind,
        target: &ObjectRef,
    ) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.lookups.borrow_mut().push(Lookup::of_link(kind, target.clone()));
        self.index.linked_objects(kind, target)
    }

    /// Those of [`Reader::linked_objects`] that are among `candidates`, at the cost of the candidates alone.
    pub(crate) fn linked_among<'c>(
        &self,
        kind: Kind,
        target: &ObjectRef,
        candidates: &'c BTreeSet<ObjectRef>,
    ) -> impl Iterator<Item = &'a Object> + use<'a, 'c> {
        self.lookups.borrow_mut().push(Lookup::of_link(kind, target.clone()));
        let (index, linked) = (self.index, self.index.links.get(&(kind, target.clone())));
        let found =
            candidates.iter().filter(move |it| it.kind == kind && linked.binary_search(&it.key).is_ok());
        found.filter_map(move |it| index.object(kind, &it.key))
    }

    /// Berth's own policies, of any kind, that name `target`.
    pub(crate) fn policies(&self, target: &ObjectRef) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.lookups.borrow_mut().push(Lookup::Object(target.clone()));
        self.index.policies(target)
    }

    /// Those that select by label in the namespace of `object`.
    pub(crate) fn selectors(&self, object: &ObjectKey) -> impl Iterator<Item = &'a Object> + use<'a> {
        let namespace = policy::namespace(object);
        self.lookups.borrow_mut().push(Lookup::Selectors(namespace.clone()));
        self.index.policies(&namespace)
    }

    /// See [`Index::endpoint_bound`].
    pub(crate) fn endpoint_bound(&self, service: &ObjectKey) -> usize {
        self.lookups.borrow_mut().push(Lookup::EndpointBound(service.clone()));
        self.index.endpoint_bound(service)
    }

    /// See [`Index::refusal`].
    pub(crate) fn refusal(
        &self,
        referrer: Referrer,
        address: IpAddr,
        port: Option<u16>,
    ) -> Option<AddressDenial> {
        self.lookups.borrow_mut().push(Lookup::Address(address));
        self.index.refusal(referrer, address, port)
    }

    /// Whether a pod on its node's network has the address.
    pub(crate) fn is_node(&self, address: IpAddr) -> bool {
        self.lookups.borrow_mut().push(Lookup::Address(address));
        self.index.addresses.owners.is_node(address)
    }

    /// `None` until the name has been looked up.
    pub(crate) fn dns_answer(&self, name: ObjectKey) -> Option<&'a DnsAnswer> {
        let answer = self.index.dns_answers.get(&name);
        self.lookups.borrow_mut().push(Lookup::Name(name));
        answer
    }

    /// The first `count` of [`Index::refused_endpoints`].
    pub(crate) fn refused_endpoints(
        &self,
        service: &ObjectKey,
        port_name: &str,
        kinds: &[Kind],
        count: usize,
    ) -> Vec<(IpAddr, AddressDenial)> {
        self.object(Kind::Service, service);
        self.index.refused_endpoints(service, port_name, kinds).take(count).collect()
    }

    pub(super) fn note(&self, lookup: Lookup) {
        self.lookups.borrow_mut().push(lookup);
    }

    /// For what the caller follows by other means, as the budgets do statuses.
    pub(crate) fn unnoted(&self) -> &'a Index {
        self.index
    }

    /// Takes over the lookups of a fork.
    pub(crate) fn join(&self, fork: Self) {
        self.lookups.borrow_mut().extend(fork.lookups.into_inner());
    }

    /// Notes the lookups of a result that was kept.
    pub(crate) fn repeat(&self, lookups: &[Lookup]) {
        self.lookups.borrow_mut().extend_from_slice(lookups);
    }

    /// A reader of the same index whose lookups are noted apart.
    pub(crate) fn fork(&self) -> Self {
        Self::new(self.index)
    }

    /// Whether an on-demand object or a name was asked for that has not been fetched, and so only seemed absent.
    pub(crate) fn is_waiting(&self) -> bool {
        let unknown = |lookup: &Lookup| match lookup {
            Lookup::Object(object) => !self.index.knows(object),
            Lookup::Name(name) => !self.index.dns_answers.contains_key(name),
            _ => false,
        };
        self.lookups.borrow().iter().any(unknown)
    }

    /// What was asked, sorted and without repeats.
    pub(crate) fn into_lookups(self) -> Vec<Lookup> {
        let mut lookups = self.lookups.into_inner();
        lookups.sort_unstable();
        lookups.dedup();
        lookups
    }
}
