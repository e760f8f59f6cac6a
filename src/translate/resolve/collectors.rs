//! Resolves each collector in a Gateway's telemetry settings to a backend, with a fault for each that is
//! missing.
//!
//! A collector that is missing gets a backend with no endpoints. The listeners are then the same with it and without
//! it, so traffic does not notice it come or go.

use std::{collections::BTreeMap, sync::Arc};

use super::{Settings, backend::Backends, fault::Fault, policy_verdict::PolicyVerdict};
use crate::{
    api::{Kind, ObjectRef, reference::Reference},
    translate::{
        index::Reader,
        model::{self, Backend, BackendProtocol, Target},
        parameters::{Collector, Telemetry},
    },
};

const FIELD: &str = "its EnvoyProxy's spec.telemetry";

pub(super) fn backends(
    reader: &Reader,
    settings: &Settings,
    telemetry: &Telemetry,
    policies: &mut BTreeMap<ObjectRef, PolicyVerdict>,
) -> (Vec<Arc<Backend>>, Vec<Fault>) {
    let mut faults = Vec::new();
    let backend = |(collector, is_grpc): (&Collector, bool)| {
        let protocol = if is_grpc { BackendProtocol::Http2 } else { BackendProtocol::Http1 };
        let name = model::collector_name(collector, is_grpc).into();
        let plain = |target| Backend {
            name: Arc::default(),
            protocol,
            target,
            tls: None,
            relay: Default::default(),
            credential: None,
            traffic: None,
        };
        let backend = match collector {
            Collector::Host(host, port) => {
                plain(Target::Dns { host: host.clone(), port: *port, searches: true })
            }
            Collector::Service(key, port) => {
                // `parameters` has decided who may name it, so it is followed from its own namespace.
                let from = ObjectRef::new(Kind::EnvoyProxy, key.clone());
                let mut backends = Backends::new(reader, settings, &from, protocol, true);
                let reference = Reference {
                    name: key.name.to_string(),
                    port: Some((*port).into()),
                    ..Default::default()
                };
                let found = backends.resolve(&reference);
                backends.policies.iter().for_each(|(policy, verdict)| verdict.merge_into(policy, policies));
                faults.extend(backends.unresolved.into_iter().map(|fault| fault.at(FIELD)));
                found.unwrap_or_else(|fault| {
                    faults.push(fault.at(FIELD));
                    plain(Target::Pool(Vec::new()))
                })
            }
        };
        Arc::new(Backend { name, ..backend })
    };
    (telemetry.collectors().into_iter().map(backend).collect(), faults)
}
