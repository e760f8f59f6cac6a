//! A Gateway with all that bears on it in; its port plan, its addresses and how far it is programmed out.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    fleets::Fleets,
    programmed::{self, Facts, ServiceFault, Verdict},
};
use crate::{
    api::{
        Kind, View, class::GatewayClass, condition::Condition, gateway::Gateway,
        gateway_service::GatewayService,
    },
    base::{
        fleet::FleetId,
        key::{ListenerPort, ObjectKey},
        names,
    },
    controller::{
        provision::{
            addresses,
            fleets::FleetState,
            quota::{Account, Growth, Shortage},
            service::{self, Template},
        },
        state::State,
    },
    ports::{self, Claimant, Exposure, Placement, PlacementError, Plan, Policy, Request, Wants},
    replica::report::{AckSummary, Readiness, Tally},
    translate::{
        Resolved,
        parameters::{FleetMode, Parameters},
        status::PortState,
    },
};

/// A larger Gateway joins a fleet that has this much left, or each of a namespace's could start a fleet of its own.
const MOST_MEMORY_SOUGHT: u64 = 64 << 20;

pub(super) struct Subject<'a> {
    pub key: &'a ObjectKey,
    pub state: &'a State,
    pub gateway: Option<View<'a, Gateway>>,
    resolved: Option<&'a Resolved>,
    pub parameters: Option<&'a Arc<Parameters>>,
    placement: Option<Placement>,
    fleet: Option<&'a FleetState>,
    acks: Option<AckSummary>,
    pub shortage: Shortage,
}

impl<'a> Subject<'a> {
    pub(super) fn new(key: &'a ObjectKey, state: &'a State, tally: &Tally, fleets: &'a Fleets) -> Self {
        let resolved = state.translator.resolved(key);
        let parameters = resolved.and_then(|resolved| resolved.parameters.in_force.as_ref());
        let placement = state.ledger.placement(key);
        let fleet = placement.as_ref().and_then(|placement| fleets.state(&placement.fleet));
        let readiness = match parameters {
            Some(parameters) if !parameters.is_external => {
                fleet.map(|fleet| Readiness::Pods(&fleet.ready_pods))
            }
            Some(_) => Some(Readiness::Reported),
            None => None,
        };
        let acks =
            (placement.as_ref().zip(resolved).zip(readiness)).map(|((placement, resolved), readiness)| {
                tally.acks(&placement.fleet, key, resolved.stamp, readiness)
            });
        let gateway = state.translator.index().get(key);
        Self {
            key,
            state,
            gateway,
            resolved,
            parameters,
            placement,
            fleet,
            acks,
            shortage: Shortage::default(),
        }
    }

    pub(super) fn plan(&self, grace_over: bool) -> Plan {
        let (index, settings) = (self.state.translator.index(), &self.state.settings);
        let meta = index.object(Kind::Gateway, self.key).map(|gateway| &gateway.meta);
        let class = self.gateway.and_then(|gateway| index.get::<GatewayClass>(&gateway.class()));
        let policy = self.parameters.map(|parameters| Policy {
            dedicated: parameters.mode == FleetMode::Dedicated,
            max_gateways: parameters.max_gateways,
            gateways_per_namespace: parameters.limits.gateways_per_namespace,
            range: parameters.port_range.clone(),
            budget: parameters.port_budget(),
            host_network: parameters.host_network,
            service: parameters.has_service(),
        });
        let translator = &self.state.translator;
        let needed = translator.memory_of(self.key).min(MOST_MEMORY_SOUGHT);
        let fits = |fleet: &FleetId| translator.memory_left(fleet).is_none_or(|left| left >= needed);
        let claimant = match (meta, class, self.resolved) {
            (None, ..) => Claimant::Absent { grace_over },
            (_, Some(class), _) if *class.controller_name != *settings.controller_name => Claimant::Theirs,
            (_, Some(_), Some(resolved)) => Claimant::Ours(Wants {
                declared: &resolved.declared,
                policy: policy.as_ref(),
                fits: &fits,
                placeable: resolved.accepted && self.unsupported_address().is_none(),
            }),
            _ => Claimant::Unknown,
        };
        let request = Request {
            key: self.key,
            namespace: &settings.namespace,
            class: self.gateway.map(|gateway| gateway.spec.gateway_class_name.as_str()),
            claimant,
            deleting: meta.is_some_and(|meta| meta.deleting),
            finalizer: meta
                .is_some_and(|meta| meta.finalizers.iter().any(|held| held == names::GATEWAY_FINALIZER)),
            annotation: meta.and_then(|meta| meta.ports_annotation.as_deref()),
            accepted: self.acks.as_ref().map_or(&[], |acks| &acks.ports),
        };
        ports::plan(&self.state.ledger, &request)
    }

    fn service(&self) -> Option<View<'a, GatewayService>> {
        let fleet = &self.placement.as_ref().map(|placement| &placement.fleet);
        let services = self.state.ledger.services(self.key);
        let service = services.iter().find(|service| fleet.is_none_or(|fleet| *fleet == service.fleet))?;
        self.state.translator.index().get(&service.key)
    }

    pub(super) fn template(&self) -> Option<Template> {
        let grant = &self.resolved?.parameters.service;
        Some(Template::new(&self.state.settings.controller_name, self.gateway?, self.parameters?, grant))
    }

    /// Cuts the Service down to what its namespace has room for. Returns its content, if it needs a write.
    pub(super) fn admit_service(
        &mut self,
        exposure: &mut Exposure,
        template: &mut Template,
        default_node_ports: u32,
    ) -> Option<(String, Option<Growth>)> {
        self.service_difference(exposure, template)?;
        let (index, resolved) = (self.state.translator.index(), self.resolved?);
        let is_new = index.get::<GatewayService>(&exposure.service).is_none();
        if is_new && resolved.parameters.service.is_partial {
            self.shortage.service =
                Some("its Service is not created while one of its settings is refused".into());
            return None;
        }
        let written = self.parameters?.spec.limits.as_ref().and_then(|it| it.node_ports_per_namespace);
        let node_ports = written.map_or(default_node_ports, i32::unsigned_abs);
        let (gateway, service) = (self.key.clone(), exposure.service.clone());
        let account = Account { gateway, service, settings: self.state.settings.clone() };
        let growth;
        (self.shortage, growth) = account.fit(index, node_ports, &resolved.declared, exposure, template);
        if is_new && exposure.listed.is_empty() {
            return None;
        }
        Some((self.service_difference(exposure, template)?, growth))
    }

    /// The Service as it should be, in some form that compares, unless that is how it is.
    fn service_difference(&self, exposure: &Exposure, template: &Template) -> Option<String> {
        let service = self.service().filter(|service| service.meta.key == exposure.service);
        let forwarding = service.map(|service| service.forwarding.clone()).unwrap_or_default();
        let targets = exposure.targets(forwarding.selects.as_deref(), &forwarding.targets);
        let manifest = template.render(exposure, &targets, forwarding.selects.is_some());
        let is_current =
            service.is_some_and(|live| service::is_current(&live.applied(), &manifest, &targets));
        (!is_current).then(|| manifest.json().to_string())
    }

    fn has_service(&self) -> bool {
        self.parameters.map_or_else(|| self.service().is_some(), |parameters| parameters.has_service())
    }

    fn is_on_nodes(&self) -> bool {
        let has_pods = self.parameters.is_some_and(|parameters| !parameters.is_external);
        let is_direct =
            !self.has_service() && self.parameters.is_some_and(|parameters| parameters.host_network);
        has_pods && (is_direct || self.service().is_some_and(|service| service.is_node_port))
    }

    pub(super) fn addresses(&self, status: &Value) -> Vec<String> {
        let published = status["addresses"].as_array().into_iter().flatten();
        let published: Vec<String> =
            published.filter_map(|it| it["value"].as_str().map(str::to_owned)).collect();
        let is_placed = self.placement.as_ref().is_some_and(|placement| !placement.ports.is_empty());
        let available = match (self.service(), self.fleet, self.gateway) {
            _ if self.resolved.is_none() => return Vec::new(),
            _ if self.parameters.is_none() && is_placed => return published,
            (_, Some(fleet), _) if self.is_on_nodes() && is_placed => fleet.node_addresses.clone(),
            _ if self.is_on_nodes() && is_placed => return published,
            (Some(service), ..) if !self.is_on_nodes() => service.addresses.clone(),
            // Berth routes nothing to these Envoys, so it can only repeat where their operator says they are.
            (None, _, Some(gateway)) if is_placed && !self.has_service() => {
                let grant = self.resolved.map(|resolved| &resolved.parameters.service);
                let is_usable =
                    |text: &String| text.parse().is_ok_and(|ip| grant.is_some_and(|it| !it.refuses(ip)));
                gateway.addresses.iter().map(|address| address.value.clone()).filter(is_usable).collect()
            }
            _ => Vec::new(),
        };
        addresses::stable_choice(&available, &published)
    }

    fn is_pointed(&self, listener: &ListenerPort) -> bool {
        let Some(port) = self.placement.as_ref().and_then(|placement| placement.ports.get(listener)) else {
            return false;
        };
        !self.has_service()
            || self.service().is_some_and(|service| service.forwarding.targets.get(listener) == Some(port))
    }

    fn unsupported_address(&self) -> Option<Condition> {
        self.resolved.and(self.gateway).and_then(|gateway| addresses::unsupported(&gateway.addresses))
    }

    pub(super) fn refusal(&self, plan: &Plan) -> Option<Condition> {
        let over_limit =
            plan.unplaced.as_ref().filter(|refusal| matches!(refusal, PlacementError::NamespaceFull(_)));
        let over_limit =
            over_limit.map(|refusal| Condition::new("Accepted", false, "LimitExceeded", refusal.to_string()));
        self.unsupported_address().or(over_limit)
    }

    pub(crate) fn overload(&self) -> Option<Condition> {
        super::overload::condition(self.acks.as_ref()?)
    }

    pub(super) fn verdict(
        &self,
        plan: &Plan,
        held: &[String],
        service_fault: Option<&ServiceFault>,
    ) -> Verdict {
        let (Some(gateway), Some(resolved)) = (self.gateway, self.resolved) else { return Verdict::Unknown };
        let refused = |reason, message: &str| Verdict::Refused(reason, message.to_owned());
        let Some(placement) = self.placement.as_ref().filter(|placement| !placement.ports.is_empty()) else {
            return match plan.unplaced.as_ref().or(plan.unavailable.values().next()) {
                _ if gateway.meta.deleting => refused("Pending", "the Gateway is being deleted"),
                Some(refusal) => refused("NoResources", &refusal.to_string()),
                None if !resolved.accepted || self.refusal(plan).is_some() => {
                    refused("Invalid", "the Gateway is not accepted")
                }
                None => Verdict::Waiting("Pending", "waiting for its ports to be granted".to_owned()),
            };
        };
        let Some(parameters) = self.parameters else { return Verdict::Unknown };
        if let Some(cause) = &self.shortage.service {
            return refused("NoResources", cause);
        }
        let has_port =
            |it: &&ListenerPort| !plan.unavailable.contains_key(it) && !self.shortage.ports.contains_key(it);
        let mut served = resolved.served.iter().filter(has_port).peekable();
        if served.peek().is_none() {
            return refused("Invalid", "none of its listeners can be served; their conditions say why");
        }
        let unassigned = || ("AddressNotAssigned", self.why_no_address(parameters).to_owned());
        programmed::judge(Facts {
            fleet: &placement.fleet,
            fleet_problem: self.fleet.and_then(|fleet| fleet.problem.as_deref()),
            acks: self.acks.as_ref(),
            service_fault,
            no_address: (resolved.parameters.service.address_refusal())
                .or_else(|| addresses::shortfall(&gateway.addresses, held))
                .or_else(|| held.is_empty().then(unassigned)),
            address_needs_envoy: self.is_on_nodes(),
            pointed: served.all(|listener| self.is_pointed(listener)),
        })
    }

    fn why_no_address(&self, parameters: &Parameters) -> &'static str {
        match self.service() {
            _ if self.is_on_nodes() => "no node that runs a Ready Envoy has an address",
            Some(_) => "waiting for a load balancer to give its Service an address",
            None if parameters.has_service() => "waiting for its Service to be created",
            None => "its Service is disabled; name the address that leads to its Envoys in spec.addresses",
        }
    }

    pub(super) fn port_states(&self, plan: &Plan, verdict: &Verdict) -> BTreeMap<ListenerPort, PortState> {
        let state = |listener: &ListenerPort| {
            let refusal = plan.unavailable.get(listener).map(PlacementError::to_string);
            if let Some(refusal) = refusal.as_ref().or(self.shortage.ports.get(listener)) {
                return PortState::Unavailable(format!("port {listener}: {refusal}"));
            }
            let port = self.placement.as_ref().and_then(|placement| placement.ports.get(listener));
            let port = port.map(|port| (listener.transport, *port));
            match port.zip(self.acks.as_ref()) {
                Some((port, acks)) if !acks.rejections.is_empty() && !acks.ports.contains(&port) => {
                    PortState::Rejected(programmed::describe(&acks.rejections))
                }
                Some((port, acks)) if acks.ports.contains(&port) && self.is_pointed(listener) => {
                    if acks.confirmed || !acks.rejections.is_empty() {
                        PortState::Programmed
                    } else if *verdict == Verdict::Unknown {
                        PortState::Unknown
                    } else {
                        PortState::Pending
                    }
                }
                Some((_, acks)) if acks.partial => PortState::Unknown,
                _ if *verdict == Verdict::Unknown => PortState::Unknown,
                _ => PortState::Pending,
            }
        };
        let declared = self.resolved.iter().flat_map(|resolved| &resolved.declared);
        declared.map(|listener| (*listener, state(listener))).collect()
    }
}
