//! Decides whether Envoy may connect, on a tenant's behalf, to an address that the tenant names.
//!
//! A tenant can write any address, label and `targetRef` into an EndpointSlice, so only the address's owner counts.
//! One that has no owner is allowed: it is a node's, or outside the cluster, or that of a pod whose status has not
//! been seen yet, for which no endpoint waits.

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::Arc};

use ahash::HashMap;

use super::{Index, Lookup, listings::Listings, owners::Owners};
use crate::{
    api::{
        Change, Kind, Object, ObjectRef,
        grant::{ReferenceGrant, Referent},
        pod::{PodSet, name_digest},
        service::Service,
    },
    base::key::ObjectKey,
};

/// How a status says that an endpoint is refused.
pub(crate) const LEFT_OUT: &str = "is left out";

/// Why an address is refused. It does not say whose the address is, which is not the tenant's to know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressDenial {
    Pod,
    Service,
    Berth,
    /// kube-proxy would forward to that Service's endpoints, refused ones too.
    Forwarded,
}

impl fmt::Display for AddressDenial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pod => "is a pod of another namespace, and no ReferenceGrant there allows it",
            Self::Service => "is a Service of another namespace, and no ReferenceGrant there allows it",
            Self::Berth => "belongs to Berth's own Envoys or replicas",
            Self::Forwarded => "is a Service that has endpoints which are not its own namespace's pods",
        })
    }
}

/// Whoever names an address.
#[derive(Debug, Clone, Copy)]
pub struct Referrer<'a> {
    pub namespace: &'a str,
    /// A ReferenceGrant from any of these will do.
    pub kinds: &'a [Kind],
}

#[derive(Debug, Default)]
pub(super) struct Addresses {
    pub owners: Owners,
    listings: Listings,
    /// Each Service's endpoints that have an owner, and one other than its namespace's pods. Nearly all Services have
    /// none, and so their endpoints need no further look.
    foreign: HashMap<ObjectKey, BTreeSet<IpAddr>>,
}

impl Index {
    /// `port` is `None` for one who may use every port.
    pub fn refusal(&self, referrer: Referrer, address: IpAddr, port: Option<u16>) -> Option<AddressDenial> {
        let Addresses { owners, listings, foreign } = &self.addresses;
        if let Some(service) = owners.service(address) {
            let ObjectKey { namespace, name } = &service.key;
            let is_allowed = **namespace == *referrer.namespace
                || self.granted(referrer, namespace).any(|to| covers(to, Kind::Service, |it| it == &**name));
            return match is_allowed {
                _ if service.is_berths => Some(AddressDenial::Berth),
                false => Some(AddressDenial::Service),
                true => foreign.contains_key(&service.key).then_some(AddressDenial::Forwarded),
            };
        }
        // Of two pods with one address, one that is terminating has given it up.
        let all_terminating = owners.pods(address).all(|(.., pod)| pod.terminating);
        let holders = owners.pods(address).filter(|(.., pod)| pod.terminating == all_terminating);
        let mut refusal = None;
        for (namespace, name, pod) in holders {
            // A grant to a Service opens what the Service does: its endpoints, at its ports.
            let is_endpoint_of = |to: &Referent| {
                let all = listings.from(address, ObjectKey::new(namespace.clone(), ""));
                all.take_while(|listing| listing.service.namespace == *namespace).any(|listing| {
                    covers(to, Kind::Service, |it| it == &*listing.service.name)
                        && listing.ports.iter().any(|listed| port.is_some() && listed.port == port)
                })
            };
            let opens =
                |to| covers(to, Kind::Pod, |it| name_digest(Kind::Pod, it) == name) || is_endpoint_of(to);
            if pod.is_berths {
                refusal = Some(AddressDenial::Berth);
            } else if **namespace == *referrer.namespace || self.granted(referrer, namespace).any(opens) {
                return None;
            } else {
                refusal = refusal.or(Some(AddressDenial::Pod));
            }
        }
        refusal
    }

    /// Those of a Service's endpoints that [`Index::refusal`] could refuse. A change of them, or of what it says of
    /// them, counts as a change of the Service and of its slices.
    pub(crate) fn foreign_endpoints(&self, service: &ObjectKey) -> Option<&BTreeSet<IpAddr>> {
        self.addresses.foreign.get(service)
    }

    /// The endpoints of a Service's port that are refused to these kinds, in order.
    pub(crate) fn refused_endpoints<'a>(
        &'a self,
        service: &'a ObjectKey,
        port_name: &'a str,
        kinds: &'a [Kind],
    ) -> impl Iterator<Item = (IpAddr, AddressDenial)> {
        let referrer = Referrer { namespace: &service.namespace, kinds };
        self.foreign_endpoints(service).into_iter().flatten().filter_map(move |address| {
            let ports = self.addresses.listings.by(*address, service).flat_map(|listing| &listing.ports);
            let mut numbers = ports.filter(|port| *port.name == *port_name).filter_map(|port| port.port);
            Some((*address, numbers.find_map(|number| self.refusal(referrer, *address, Some(number)))?))
        })
    }

    /// The pods that it knows of and a full list lacks. [`Index::all`] has no pods.
    pub fn pods_missing_from(&self, listed: &PodSet) -> Vec<ObjectRef> {
        self.addresses.owners.pods_missing_from(listed)
    }

    fn granted(&self, referrer: Referrer, namespace: &Arc<str>) -> impl Iterator<Item = &Referent> {
        let namespace = ObjectRef::new(Kind::Namespace, ObjectKey::cluster_scoped(namespace.clone()));
        let admits = move |grant: &&ReferenceGrant| {
            let from = grant.from.iter().filter(|from| from.namespace == referrer.namespace);
            from.into_iter().any(|from| referrer.kinds.iter().any(|kind| kind.is(&from.group, &from.kind)))
        };
        self.linked::<ReferenceGrant>(&namespace)
            .map(|grant| grant.spec)
            .filter(admits)
            .flat_map(|grant| &grant.to)
    }

    /// To be called before the change is stored. Returns the lookups whose answers it may change.
    pub(super) fn note_addresses(&mut self, change: &Change) -> Vec<Lookup> {
        let (reference, after) = match change {
            Change::Applied(object) => (object.reference(), Some(&**object)),
            Change::Deleted(reference) => (reference.clone(), None),
        };
        let held = |kind, key: &ObjectKey| self.objects.get(&kind)?.get(key).map(Box::as_ref);
        let (before, addresses) = (held(reference.kind, &reference.key), &mut self.addresses);
        let mut review = Review::default();
        let touched: Vec<IpAddr> = match reference.kind {
            _ if before.zip(after).is_some_and(|(before, after)| before.body == after.body) => Vec::new(),
            Kind::Pod | Kind::Service => addresses.owners.set(&reference, after),
            Kind::EndpointSlice => {
                let mut touched = Vec::new();
                for (address, listing) in addresses.listings.replace(before, after) {
                    addresses.classify(address, &listing.service, &mut review);
                    // Its owner's Services decide what a grant opens to others.
                    let is_own = |(namespace, ..): (&Arc<str>, _, _)| *namespace == listing.service.namespace;
                    touched.extend(addresses.owners.pods(address).any(is_own).then_some(address));
                }
                touched
            }
            Kind::ReferenceGrant => addresses.owners.of_namespace(&reference.key.namespace).collect(),
            _ => Vec::new(),
        };
        // A namespace's slices and grants decide nothing of what it may reach itself.
        let unaffected = match reference.kind {
            Kind::EndpointSlice | Kind::ReferenceGrant => &*reference.key.namespace,
            _ => "",
        };
        touched.into_iter().for_each(|address| addresses.review(address, unaffected, &mut review));
        // These addresses have an owner whatever happens here, so this changes no further Service's class.
        for service in std::mem::take(&mut review.flipped) {
            let service = held(Kind::Service, &service).and_then(Object::view::<Service>);
            let cluster_ips = service.iter().flat_map(|service| &service.spec.cluster_ips);
            cluster_ips.for_each(|address| addresses.review(*address, "", &mut review));
        }
        review.changed.into_iter().collect()
    }
}

#[derive(Default)]
struct Review {
    changed: BTreeSet<Lookup>,
    /// The Services that got their first foreign endpoint, or lost their last.
    flipped: Vec<ObjectKey>,
}

impl Addresses {
    /// For an address of which something is now said otherwise, to all but the namespace that is `unaffected`.
    fn review(&mut self, address: IpAddr, unaffected: &str, review: &mut Review) {
        review.changed.insert(Lookup::Address(address));
        let listings = self.listings.outside(address, unaffected);
        for service in listings.map(|listing| listing.service.clone()).collect::<Vec<_>>() {
            self.classify(address, &service, review);
        }
    }

    fn classify(&mut self, address: IpAddr, service: &ObjectKey, review: &mut Review) {
        let has_other_owner = self.owners.service(address).is_some()
            || self
                .owners
                .pods(address)
                .any(|(namespace, _, pod)| pod.is_berths || *namespace != service.namespace);
        let had_any = self.foreign.contains_key(service);
        if has_other_owner && self.listings.by(address, service).next().is_some() {
            self.foreign.entry(service.clone()).or_default().insert(address);
        } else if !self.foreign.get_mut(service).is_some_and(|foreign| foreign.remove(&address)) {
            return;
        } else if self.foreign[service].is_empty() {
            self.foreign.remove(service);
        }
        review.flipped.extend((had_any != self.foreign.contains_key(service)).then(|| service.clone()));
        let service = ObjectRef::new(Kind::Service, service.clone());
        review
            .changed
            .extend([Lookup::Linked(Kind::EndpointSlice, service.clone()), Lookup::Object(service)]);
    }
}

fn covers(to: &Referent, kind: Kind, is_named: impl Fn(&str) -> bool) -> bool {
    kind.is(&to.group, &to.kind) && to.name.as_deref().is_none_or(is_named)
}
