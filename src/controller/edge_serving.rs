//! Builds and publishes the resources of the edges whose Envoys this replica serves.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use crate::{
    base::key::ObjectKey,
    translate::{
        edges::{EdgeChanges, Edges},
        envoy::edge::{EdgeBuilder, table_key},
    },
    xds::{FleetSink, Update},
};

struct Served {
    sink: FleetSink,
    builder: EdgeBuilder,
    /// `None` while all is published.
    changed: Option<BTreeSet<ObjectKey>>,
}

/// By the class that has the edge.
#[derive(Default)]
pub(super) struct EdgeServing(HashMap<Arc<str>, Served>);

impl EdgeServing {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn start(&mut self, class: Arc<str>, sink: FleetSink, edges: &Edges) {
        let changed = Some(edges.gateways(&class).cloned().collect());
        self.0.insert(class, Served { sink, builder: EdgeBuilder::default(), changed });
    }

    pub(super) fn stop(&mut self, class: &str) {
        self.0.remove(class);
    }

    pub(super) fn note(&mut self, changes: EdgeChanges) {
        for (class, gateways) in changes {
            if let Some(served) = self.0.get_mut(&class) {
                served.changed.get_or_insert_default().extend(gateways);
            }
        }
    }

    pub(super) fn publish(&mut self, edges: &Edges) {
        for (class, served) in self.0.iter_mut().filter(|(class, _)| !edges.lacks_key(class)) {
            let Some(changed) = mem::take(&mut served.changed) else { continue };
            let table = edges.table(class);
            let gateways = match table {
                Some(table) => served.builder.build(table, &changed),
                None => {
                    served.builder.forget();
                    changed.into_iter().chain([table_key()]).map(|key| (key, None)).collect()
                }
            };
            let host_network = table.map(|table| table.settings.fleet.host_network);
            served.sink.publish(Update { gateways, host_network, ..Update::default() });
        }
    }
}
