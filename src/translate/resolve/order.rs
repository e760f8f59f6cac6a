//! Orders objects by age and name, which is how Gateway API settles conflicts.

use std::cmp::Ordering;

use crate::{api::Meta, base::key::ObjectKey};

/// The older first, and then by `NAMESPACE/NAME` as text.
pub(super) fn by_age(a: &Meta, b: &Meta) -> Ordering {
    a.created.cmp(&b.created).then_with(|| by_name(&a.key, &b.key))
}

pub(super) fn by_name(a: &ObjectKey, b: &ObjectKey) -> Ordering {
    if a.namespace == b.namespace {
        return a.name.cmp(&b.name);
    }
    a.namespace.bytes().chain([b'/']).cmp(b.namespace.bytes().chain([b'/']))
}
