//! Finds how much of the Service that a Gateway wants fits within its namespace's limits.
//!
//! A Gateway's Service counts for the Gateway's namespace, wherever it lives. Only growth is judged, so a namespace
//! that is over a limit keeps what it has.

use std::{collections::BTreeMap, str::FromStr, sync::Arc};

use k8s_openapi::api::core::v1::{ServicePort, ServiceSpec};

use super::service::Template;
use crate::{
    api::{
        Body, Kind, Object, View, field,
        gateway_service::{GatewayService, listener_port},
        policy,
        quota::{QuotaResource, ResourceQuota, ServiceUsage},
        service::Service,
    },
    base::key::{ListenerPort, ObjectKey},
    ports::Exposure,
    translate::{Settings, index::Index, parameters::quantity},
};

/// By default a namespace may take one NodePort in this many.
const NODE_PORT_SHARE: u32 = 10;

/// The API server's `--service-node-port-range`, which no API reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodePortRange {
    size: u32,
}

impl FromStr for NodePortRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = |text: &str| text.parse::<u16>().ok();
        let width = text.split_once('-').and_then(|(first, last)| port(last)?.checked_sub(port(first)?));
        width.map(|width| Self { size: u32::from(width) + 1 }).ok_or("must be FIRST-LAST, as in 30000-32767")
    }
}

impl NodePortRange {
    /// The default of `limits.nodePortsPerNamespace`.
    pub fn share(self) -> u32 {
        (self.size / NODE_PORT_SHARE).max(1)
    }
}

#[derive(Debug, Clone)]
struct Limit {
    /// The ResourceQuota and its entry, or `None` for the namespace's share of the NodePorts.
    quota: Option<(ObjectKey, QuotaResource)>,
    most: u32,
}

impl Limit {
    fn measure(&self, usage: ServiceUsage) -> u32 {
        self.quota.as_ref().map_or(usage.node_ports + usage.health_checks, |(_, it)| it.within(usage))
    }

    /// It leaves out how much is used, or each change of that would rewrite every refused Gateway's status.
    fn refusal(&self) -> String {
        let most = self.most;
        let limit = match &self.quota {
            Some((quota, resource)) => {
                format!("ResourceQuota {quota}, which limits {} to {most}", resource.name())
            }
            None => format!("the {most} NodePorts that the class's limits.nodePortsPerNamespace allows"),
        };
        format!("the namespace's Services, with those of its Gateways, would exceed {limit}")
    }
}

/// The limits that a change of one Service comes under, and what the namespace's other Services take.
#[derive(Debug, Clone)]
pub(crate) struct Allowance {
    limits: Vec<Limit>,
    /// By the Service as it is.
    held: ServiceUsage,
    /// By the Services that the tenant made itself.
    own: ServiceUsage,
    /// By the namespace's other Gateways.
    gateways: ServiceUsage,
}

impl Allowance {
    fn objection(&self, wanted: ServiceUsage) -> Option<String> {
        let total = self.own + self.gateways + wanted;
        let is_broken = |limit: &&Limit| {
            limit.measure(wanted) > limit.measure(self.held) && limit.measure(total) > limit.most
        };
        self.limits.iter().find(is_broken).map(Limit::refusal)
    }
}

/// A write that takes more of something that is limited.
#[derive(Debug, Clone)]
pub(crate) struct Growth {
    pub account: Account,
    allowance: Allowance,
    wanted: ServiceUsage,
}

impl Growth {
    /// Whether it still fits, if this is what the namespace's other Gateways take.
    pub(crate) fn fits_beside(self, gateways: ServiceUsage) -> bool {
        Allowance { gateways, ..self.allowance }.objection(self.wanted).is_none()
    }
}

/// What a Gateway asks for and does not get, and why.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Shortage {
    /// Why its Service cannot be created, or cannot change as its parameters say.
    pub service: Option<String>,
    pub ports: BTreeMap<ListenerPort, String>,
}

/// The namespace in which more may fit after this change of an object, if there is one.
pub(crate) fn makes_room(before: Option<&Object>, after: Option<&Object>) -> Option<Arc<str>> {
    let before = before?;
    let usage = |object: &Object| match &object.body {
        Body::Service(service) => Some((object.meta.key.namespace.clone(), service.usage)),
        Body::GatewayService(service) => Some((service.gateway.namespace.clone(), service.usage)),
        _ => None,
    };
    if before.kind == Kind::ResourceQuota {
        return after.is_none_or(|it| it.body != before.body).then(|| before.meta.key.namespace.clone());
    }
    usage(before).filter(|held| after.and_then(usage).as_ref() != Some(held)).map(|(namespace, _)| namespace)
}

/// One Gateway's Service, among those of its namespace.
#[derive(Debug, Clone)]
pub(crate) struct Account {
    pub gateway: ObjectKey,
    pub service: ObjectKey,
    pub settings: Settings,
}

impl Account {
    fn is_genuine(&self, service: View<'_, GatewayService>) -> bool {
        service.is_genuine(&service.meta.key, &self.settings.controller_name, &self.settings.namespace)
    }

    /// What the namespace's other Gateways take, of these Services.
    pub(crate) fn other_gateways<'a>(
        &self,
        services: impl Iterator<Item = View<'a, GatewayService>>,
    ) -> ServiceUsage {
        let others = services.filter(|it| it.gateway.namespace == self.gateway.namespace);
        others.filter(|it| it.meta.key != self.service && self.is_genuine(*it)).map(|it| it.usage).sum()
    }

    /// `None` if `wanted` takes no more than `held` of anything that is limited.
    fn allowance(
        &self,
        index: &Index,
        node_ports: u32,
        held: ServiceUsage,
        wanted: ServiceUsage,
    ) -> Option<Allowance> {
        let namespace = policy::namespace(&self.gateway);
        let of_quotas = index.linked::<ResourceQuota>(&namespace).flat_map(|quota| {
            quota.spec.hard.iter().filter_map(move |(resource, most)| {
                Some(Limit {
                    quota: Some((quota.meta.key.clone(), *resource)),
                    most: quantity(&most.0)? as u32,
                })
            })
        });
        let limits: Vec<Limit> = of_quotas.chain([Limit { quota: None, most: node_ports }]).collect();
        let is_a_gateways = |key| index.get(key).is_some_and(|service| self.is_genuine(service));
        let own = index.linked::<Service>(&namespace).filter(|service| !is_a_gateways(&service.meta.key));
        limits.iter().any(|limit| limit.measure(wanted) > limit.measure(held)).then(|| Allowance {
            limits,
            held,
            own: own.map(|service| service.usage).sum(),
            gateways: self.other_gateways(index.linked(&namespace)),
        })
    }

    /// Takes out of `exposure` and `template` what does not fit. New ports are admitted in the order of `declared`.
    pub(crate) fn fit(
        self,
        index: &Index,
        node_ports: u32,
        declared: &[ListenerPort],
        exposure: &mut Exposure,
        template: &mut Template,
    ) -> (Shortage, Option<Growth>) {
        let live = index.get::<GatewayService>(&self.service);
        let held = live.map(|live| live.usage).unwrap_or_default();
        let live_spec: Option<ServiceSpec> = live.and_then(|live| field(&live.applied(), "spec").ok());
        let mut draft = Draft::new(template, exposure, live_spec.as_ref());
        let mut shortage = Shortage::default();
        let Some(allowance) = self.allowance(index, node_ports, held, draft.usage(&exposure.listed)) else {
            return (shortage, None);
        };
        let (mut admitted, mut new): (Vec<_>, Vec<_>) =
            exposure.listed.iter().partition(|listener| find_port(live_spec.as_ref(), **listener).is_some());
        if let Some(live) = &live_spec
            && let Some(cause) = allowance.objection(draft.usage(&admitted))
        {
            shortage.service = Some(format!("its Service cannot change as its parameters ask: {cause}"));
            template.keep_usage_of(live.clone());
            draft = Draft::new(template, exposure, Some(live));
        }
        new.sort_by_cached_key(|listener| declared.iter().position(|it| it == listener));
        for listener in new {
            admitted.push(listener);
            if let Some(cause) = allowance.objection(draft.usage(&admitted)) {
                admitted.pop();
                shortage.ports.insert(listener, cause);
            }
        }
        if admitted.is_empty() {
            let cause = shortage.ports.values().next();
            shortage.service =
                cause.map(|cause| format!("it has no port on a Service: {cause}")).or(shortage.service);
        }
        exposure.listed.retain(|listener| admitted.contains(listener));
        let wanted = draft.usage(&admitted);
        let grows = allowance.limits.iter().any(|limit| limit.measure(wanted) > limit.measure(held));
        (shortage, grows.then_some(Growth { account: self, allowance, wanted }))
    }
}

fn find_port(spec: Option<&ServiceSpec>, listener: ListenerPort) -> Option<&ServicePort> {
    spec?
        .ports
        .iter()
        .flatten()
        .find(|port| port.port == i32::from(listener.number) && listener_port(port) == Some(listener))
}

/// A Service as it would be stored with every port.
struct Draft {
    spec: ServiceSpec,
    ports: BTreeMap<ListenerPort, ServicePort>,
}

impl Draft {
    fn new(template: &Template, exposure: &Exposure, live: Option<&ServiceSpec>) -> Self {
        let closed = exposure.listed.iter().map(|listener| (*listener, None)).collect();
        let manifest = template.render(exposure, &closed, false);
        let mut spec: ServiceSpec = field(manifest.json(), "spec").unwrap_or_default();
        let stored = |mut port: ServicePort| {
            let listener = listener_port(&port)?;
            // A port keeps its NodePort when the Service stops allocating them.
            port.node_port = port
                .node_port
                .filter(|it| *it != 0)
                .or(find_port(live, listener).and_then(|it| it.node_port));
            Some((listener, port))
        };
        let ports = spec.ports.take().into_iter().flatten().filter_map(stored).collect();
        Self { spec, ports }
    }

    /// With only these ports, or with none the placeholder.
    fn usage(&self, listeners: &[ListenerPort]) -> ServiceUsage {
        let placeholder = listeners.is_empty().then(ServicePort::default);
        let ports = listeners.iter().filter_map(|listener| self.ports.get(listener));
        ServiceUsage::with_ports(&self.spec, ports.chain(&placeholder))
    }
}
