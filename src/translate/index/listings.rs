//! Indexes EndpointSlices by address, to find the Services that list an address and at which ports.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::IpAddr,
    sync::Arc,
};

use crate::{
    api::{
        Object,
        endpoint_slice::{EndpointSlice, SlicePort},
    },
    base::key::ObjectKey,
};

/// What the addresses of one slice have in common.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listing {
    pub service: ObjectKey,
    pub ports: Box<[SlicePort]>,
}

/// With the number of slices that say so.
#[derive(Debug, Default)]
pub(super) struct Listings(BTreeMap<(IpAddr, Arc<Listing>), u32>);

/// With its addresses, sorted.
fn listing_of(object: Option<&Object>) -> Option<(Arc<Listing>, Vec<IpAddr>)> {
    let slice = object?.view::<EndpointSlice>()?;
    let listing = Listing { service: slice.service(slice.meta)?, ports: slice.ports.clone() };
    let mut addresses: Vec<IpAddr> = slice.endpoints.iter().map(|endpoint| endpoint.address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    Some((Arc::new(listing), addresses))
}

impl Listings {
    /// Replaces one slice. Returns each address that a Service now lists otherwise.
    pub(super) fn replace(
        &mut self,
        before: Option<&Object>,
        after: Option<&Object>,
    ) -> Vec<(IpAddr, Arc<Listing>)> {
        let (before, after) = (listing_of(before), listing_of(after));
        let mut changed = Vec::new();
        for (ours, theirs, is_added) in [(&before, &after, false), (&after, &before, true)] {
            let Some((listing, addresses)) = ours else { continue };
            let same = theirs.as_ref().filter(|(other, _)| other == listing).map_or(&[][..], |(_, all)| all);
            for address in addresses.iter().filter(|address| same.binary_search(address).is_err()) {
                changed.push((*address, listing.clone()));
                match self.0.entry((*address, listing.clone())) {
                    entry if is_added => *entry.or_default() += 1,
                    Entry::Occupied(mut entry) if *entry.get() > 1 => *entry.get_mut() -= 1,
                    Entry::Occupied(entry) => drop(entry.remove()),
                    Entry::Vacant(_) => {}
                }
            }
        }
        changed
    }

    /// Those of an address, in the order of their Services, from `first` on.
    pub(super) fn from(&self, address: IpAddr, first: ObjectKey) -> impl Iterator<Item = &Listing> {
        let start = (address, Arc::new(Listing { service: first, ports: Box::default() }));
        let all = self.0.range(start..).map(|(key, _)| key);
        all.take_while(move |(other, _)| *other == address).map(|(_, listing)| &**listing)
    }

    /// The same from the first on, but for those of one namespace, which cost nothing however many they are.
    pub(super) fn outside(&self, address: IpAddr, namespace: &str) -> impl Iterator<Item = &Listing> {
        let earlier = self.from(address, ObjectKey::default());
        let later = self.from(address, ObjectKey::new(format!("{namespace}\0"), ""));
        earlier.take_while(move |listing| *listing.service.namespace < *namespace).chain(later)
    }

    pub(super) fn by(&self, address: IpAddr, service: &ObjectKey) -> impl Iterator<Item = &Listing> {
        self.from(address, service.clone()).take_while(move |listing| listing.service == *service)
    }
}
