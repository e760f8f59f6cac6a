//! Keeps every edge's table in step with what its Gateways ask for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    index::Index,
    model::{
        Hostname,
        edge_table::{EdgeTable, Entry},
    },
    resolve::Resolved,
};
use crate::{
    api::{Kind, service::Service},
    base::key::{ListenerPort, ObjectKey},
};

/// By the class that has the edge, the Gateways for which it may now have something else.
pub type EdgeChanges = BTreeMap<Arc<str>, BTreeSet<ObjectKey>>;

#[derive(Debug, Default)]
pub struct Edges(BTreeMap<Arc<str>, Members>);

#[derive(Debug)]
struct Members {
    table: EdgeTable,
    /// With or without an entry.
    gateways: BTreeSet<ObjectKey>,
    /// Those that were resolved without the edge's key, and have kept the entries that they had.
    keyless: BTreeSet<ObjectKey>,
}

impl Edges {
    /// `None` for an edge that has no Gateways.
    pub fn table(&self, class: &str) -> Option<&EdgeTable> {
        self.0.get(class).map(|members| &members.table)
    }

    pub fn tables(&self) -> impl Iterator<Item = (&Arc<str>, &EdgeTable)> {
        self.0.iter().map(|(class, members)| (class, &members.table))
    }

    pub fn gateways(&self, class: &str) -> impl Iterator<Item = &ObjectKey> + use<'_> {
        self.0.get(class).into_iter().flat_map(|members| &members.gateways)
    }

    /// Whether its table may lack Gateways that its Envoys have from another replica.
    pub fn lacks_key(&self, class: &str) -> bool {
        self.0.get(class).is_some_and(|members| !members.keyless.is_empty())
    }

    /// `resolved` is the Gateway under each class that serves it, and is empty once it is gone.
    pub fn set<'a>(
        &mut self,
        gateway: &ObjectKey,
        resolved: impl IntoIterator<Item = &'a Resolved>,
        index: &Index,
        changes: &mut EdgeChanges,
    ) {
        let mut behind = Vec::new();
        for (resolved, object) in
            resolved.into_iter().zip(index.object(Kind::Gateway, gateway).into_iter().cycle())
        {
            let options = &resolved.model.options;
            let Some((demand, link)) = resolved.edge.as_ref().zip(options.edge.as_ref()) else { continue };
            let (class, settings) = (&demand.edge.class, &demand.edge.settings);
            if behind.contains(class) {
                continue;
            }
            behind.push(class.clone());
            let ipv6 = settings.fleet.listens_on_ipv6(index.get(&Service::of_api_server()));
            let members = self.0.entry(class.clone()).or_insert_with(|| Members {
                table: EdgeTable::new(settings.clone(), ipv6),
                gateways: BTreeSet::new(),
                keyless: BTreeSet::new(),
            });
            let mut changed = BTreeSet::new();
            if members.gateways.insert(gateway.clone()) {
                changed.insert(gateway.clone());
            }
            if (&members.table.settings, members.table.ipv6) != (settings, ipv6) {
                (members.table.settings, members.table.ipv6) = (settings.clone(), ipv6);
                changed.extend(members.gateways.iter().cloned());
            }
            if let Some(secret) = &link.secret {
                let named = demand.names.iter().flat_map(|(port, names)| {
                    names.iter().map(|name| (ListenerPort::tcp(*port), name.clone()))
                });
                let mut places: Vec<_> =
                    named.chain(demand.whole_ports.iter().map(|port| (*port, Hostname::default()))).collect();
                places.sort();
                let entry = demand.cluster_ip.map(|cluster_ip| Entry {
                    created: object.meta.created.clone(),
                    cluster_ip,
                    secret: secret.clone(),
                    places,
                    closed: demand.closed.clone(),
                    is_dedicated: !options.is_shared,
                });
                changed.extend(members.keyless.take(gateway));
                changed.extend(members.table.set(gateway, entry));
            } else {
                members.keyless.insert(gateway.clone());
            }
            if !changed.is_empty() {
                changes.entry(class.clone()).or_default().extend(changed);
            }
        }
        self.0.retain(|class, members| {
            if !behind.contains(class) && members.gateways.remove(gateway) {
                members.keyless.remove(gateway);
                let changed = members.table.set(gateway, None).into_iter().chain([gateway.clone()]);
                changes.entry(class.clone()).or_default().extend(changed);
            }
            !members.gateways.is_empty()
        });
    }
}
