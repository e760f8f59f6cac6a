//! Decides whether address rules on a listener would see the client's own address, given its Gateway's
//! Service.
//!
//! With `externalTrafficPolicy: Cluster`, kube-proxy replaces the source of a connection with a node's address.
//! A `LoadBalancer` Service whose parameters leave the choice open is turned `Local` for an address rule of the
//! Gateway's own namespace. That changes which nodes take traffic, so another namespace's rule cannot ask for it,
//! and nor is it done to a `NodePort`, whose clients may dial any node.

use std::cell::{Cell, OnceCell};

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use serde_json::Value;

use super::{
    Settings,
    fault::{Fault, Reason},
    listener::Listener,
};
use crate::{
    api::{View, gateway::Gateway, gateway_service::GatewayService},
    base::{key::ObjectKey, names},
    translate::{
        index::Reader,
        model::{Protocol, client::ClientAddress},
        parameters::{FleetMode, Outcome, ServiceGrant, Setting, draft_service, patch},
    },
};

/// It is written even when a quota keeps the policy from changing, which tells a refusal from a write to come.
const ANNOTATION: &str = "berth.dev/needs-client-address";
const LOCAL: &str = "Local";

pub(super) struct SourceAddress<'r, 'a> {
    reader: &'r Reader<'a>,
    settings: &'r Settings,
    gateway: View<'a, Gateway>,
    parameters: &'r Outcome,
    /// False under a class that the Gateway no longer names, where its Service stays as it is.
    can_change: bool,
    /// Each is worked out for the first address rule, so that no other Gateway depends on its Service.
    intended: OnceCell<Intended>,
    live: OnceCell<Option<Live>>,
    is_needed: Cell<bool>,
}

/// What the parameters say of the Service.
#[derive(Clone, Copy, PartialEq)]
enum Intended {
    /// There is none, or it is not reached through a node's port.
    Direct,
    Local,
    Cluster,
    Undecided,
}

struct Live {
    hides_clients: bool,
    was_asked: bool,
}

impl<'r, 'a> SourceAddress<'r, 'a> {
    pub(super) fn new(
        reader: &'r Reader<'a>,
        settings: &'r Settings,
        gateway: View<'a, Gateway>,
        parameters: &'r Outcome,
        can_change: bool,
    ) -> Self {
        let (intended, live, is_needed) = Default::default();
        Self { reader, settings, gateway, parameters, can_change, intended, live, is_needed }
    }

    /// Notes an address rule that policies of these namespaces wrote, on a listener that has only the connection's
    /// source to go by. Returns why it cannot be applied.
    pub(crate) fn require<'n>(&self, mut authors: impl Iterator<Item = &'n str>) -> Option<Fault> {
        if let Some(edge) = &self.parameters.edge {
            let cause = "clientCIDRs would judge a node's address and not the client's, since the edge's Service has \
                externalTrafficPolicy Cluster. Its class needs that to be Local, or edge.proxyProtocol";
            return edge
                .settings
                .hides_clients()
                .then(|| Fault::new(Reason::Invalid, cause).at("spec.authorization"));
        }
        let is_own = authors.any(|namespace| *namespace == *self.gateway.meta.key.namespace);
        let cause = match *self.intended.get_or_init(|| self.intend()) {
            Intended::Direct => return None,
            Intended::Cluster => "has externalTrafficPolicy Cluster",
            Intended::Undecided if !(is_own && self.can_change) => self.live().is_none_or(|live| live.hides_clients).then_some(
                "has externalTrafficPolicy Cluster, which only a policy in the Gateway's namespace changes",
            )?,
            Intended::Local | Intended::Undecided => {
                self.is_needed.set(true);
                self.live().filter(|live| live.was_asked && live.hides_clients)?;
                "could not be given externalTrafficPolicy Local, for the reason in the Gateway's status"
            }
        };
        let cause = format!(
            "clientCIDRs would judge a node's address and not the client's, since the Service of Gateway {} {cause}. \
            It needs envoyService.externalTrafficPolicy Local, or a ClientTrafficPolicy with proxyProtocol or, for \
            HTTP, clientIPDetection",
            self.gateway.meta.key
        );
        Some(Fault::new(Reason::Invalid, cause).at("spec.authorization"))
    }

    /// What the Service gets, for the rules that have been noted.
    pub(super) fn grant(&self) -> ServiceGrant {
        let mut grant = self.parameters.service.clone();
        if self.is_needed.get() {
            grant.corrections.insert(Setting::Field("externalTrafficPolicy"), LOCAL.into());
            grant.corrections.insert(Setting::Annotation(ANNOTATION.into()), "true".into());
        }
        grant
    }

    fn intend(&self) -> Intended {
        let parameters = self.parameters.in_force.clone().unwrap_or_default();
        if self.settings.local.is_some() || !parameters.has_service() {
            return Intended::Direct;
        }
        let mut service = draft_service(&parameters, &self.gateway.infrastructure);
        if let Some(patch) = &parameters.service().patch {
            patch::apply_to_service(&mut service, patch);
        }
        self.parameters
            .service
            .corrections
            .iter()
            .for_each(|(setting, value)| setting.write(&mut service, value));
        // The API server refuses a Service whose patch gives a field the wrong type, so it may be any.
        let Some(spec) = typed(service).and_then(|service| service.spec) else { return Intended::Cluster };
        match (spec.type_.as_deref(), spec.external_traffic_policy.as_deref()) {
            (_, Some(LOCAL)) => Intended::Local,
            (Some("LoadBalancer"), None) => Intended::Undecided,
            _ if hides_clients(&spec) => Intended::Cluster,
            _ => Intended::Direct,
        }
    }

    fn live(&self) -> Option<&Live> {
        let read = || {
            let (gateway, own) = (&self.gateway.meta.key, &self.settings.namespace);
            let is_shared = self.parameters.in_force.as_ref()?.mode == FleetMode::Shared;
            let key = ObjectKey::new(
                &**if is_shared { own } else { &gateway.namespace },
                names::service_name(gateway),
            );
            let service = self.reader.get::<GatewayService>(&key)?;
            let is_genuine = service.is_genuine(&key, &self.settings.controller_name, own);
            let Service { metadata, spec, .. } = typed(service.applied()).filter(|_| is_genuine)?;
            let was_asked = metadata.annotations.is_some_and(|all| all.contains_key(ANNOTATION));
            Some(Live { hides_clients: hides_clients(&spec?), was_asked })
        };
        self.live.get_or_init(read).as_ref()
    }
}

fn typed(service: Value) -> Option<Service> {
    serde_json::from_value(service).ok()
}

fn hides_clients(spec: &ServiceSpec) -> bool {
    let is_external = matches!(spec.type_.as_deref(), Some("LoadBalancer" | "NodePort"))
        || spec.external_ips.as_ref().is_some_and(|addresses| !addresses.is_empty());
    is_external && spec.external_traffic_policy.as_deref() != Some(LOCAL)
}

/// Whether something in front of Envoy tells the listener who the client is.
pub(super) fn is_told(listener: &Listener) -> bool {
    let detection = listener.client.as_ref().and_then(|client| client.http.address.as_ref());
    let detects = !matches!(detection, None | Some(ClientAddress::Hops { count: 0, .. }));
    let is_http = matches!(listener.protocol, Protocol::Http | Protocol::Https(_));
    // One that is closed judges nobody.
    listener.socket.proxy_protocol.is_some() || is_http && detects || listener.protocol == Protocol::Closed
}
