//! A leader whose watches and calls move only when told to.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    pin::Pin,
    rc::Rc,
    task::{Context, Waker},
};

use super::api::{Api, Calls, Flaw, Gateway, Service};
use crate::{
    base::{fleet::FleetId, key::ObjectKey, names},
    ports::{
        Claimant, Destination, Ledger, ObservedGateway, ObservedService, Plan, Policy, Progress, Recorded,
        Request, Schedule, Step, Wants, perform, plan,
    },
    translate::parameters::Parameters,
};

pub(super) const CONTROLLER: &str = "ours";
pub(super) const NAMESPACE: &str = "berth-system";

/// They differ from `shared` as their names say.
pub(super) const CLASSES: [&str; 6] =
    ["shared", "other", "edge", "dedicated", "other-dedicated", "dedicated-edge"];
pub(super) const DRAIN: u64 = 2;
pub(super) const GRACE: u64 = 5;

pub(super) fn policy() -> Policy {
    Policy {
        dedicated: false,
        max_gateways: 250,
        gateways_per_namespace: 100,
        range: 10_000..=29_999,
        budget: Parameters::default().port_budget(),
        host_network: false,
        service: true,
        behind_edge: false,
    }
}

pub(super) struct Running(Pin<Box<dyn Future<Output = ()>>>);

impl Running {
    /// Lets one call take effect. Returns whether the step has ended.
    pub(crate) fn advance(&mut self) -> bool {
        self.0.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }
}

pub(super) struct Leader {
    pub api: Rc<RefCell<Api>>,
    pub ledger: Ledger,
    /// That of class `shared`. One that is not among [`CLASSES`] is another controller's.
    pub policy: Policy,
    pub envoys_accept: bool,
    pub grace_over: bool,
    pub without_memory: Vec<FleetId>,
    pub destinations: BTreeMap<ObjectKey, Destination>,
    pub emptying: Option<FleetId>,
    pub all_read_moves: bool,
    gateways: BTreeMap<ObjectKey, Gateway>,
    services: BTreeMap<ObjectKey, Service>,
    cursors: (usize, usize),
}

impl Leader {
    /// Starts from full lists, with no cache.
    pub(super) fn new(api: &Rc<RefCell<Api>>, policy: Policy) -> Self {
        let (gateways, services) = (api.borrow().gateways.clone(), api.borrow().services.clone());
        let mut leader = Self {
            api: api.clone(),
            ledger: Ledger::new(CONTROLLER.into(), Vec::new(), 0),
            policy,
            envoys_accept: true,
            grace_over: false,
            without_memory: Vec::new(),
            destinations: BTreeMap::new(),
            emptying: None,
            all_read_moves: true,
            gateways: BTreeMap::new(),
            services: BTreeMap::new(),
            cursors: (api.borrow().gateway_log.len(), api.borrow().service_log.len()),
        };
        gateways.into_iter().for_each(|(key, gateway)| leader.see_gateway(&key, Some(gateway)));
        services.into_iter().for_each(|(key, it)| leader.see_service(&it.gateway.clone(), &key, Some(it)));
        leader
    }

    fn see_gateway(&mut self, key: &ObjectKey, gateway: Option<Gateway>) {
        let observed = gateway.as_ref().map(|gateway| ObservedGateway {
            recorded: gateway.record.clone().map_or(Recorded::Nothing, Recorded::Ours),
            created: format!("{:09}", gateway.uid).into(),
        });
        self.ledger.see_gateway(key, observed, 0);
        self.gateways.remove(key);
        self.gateways.extend(gateway.map(|gateway| (key.clone(), gateway)));
    }

    fn see_service(&mut self, gateway: &ObjectKey, key: &ObjectKey, service: Option<Service>) {
        let observed = service.as_ref().map(|service| ObservedService {
            key: key.clone(),
            version: service.version.to_string().into(),
            created: format!("{:09}", service.uid).into(),
            class: service.class.clone(),
            fleet: service.fleet.clone(),
            targets: service.targets(),
            terminating: false,
        });
        self.ledger.see_service(gateway, key, observed);
        self.services.remove(key);
        self.services.extend(service.map(|service| (key.clone(), service)));
    }

    pub(super) fn watch_gateways(&mut self, events: usize) {
        let next: Vec<_> =
            self.api.borrow().gateway_log[self.cursors.0..].iter().take(events).cloned().collect();
        self.cursors.0 += next.len();
        next.into_iter().for_each(|(key, gateway)| self.see_gateway(&key, gateway));
    }

    pub(super) fn watch_services(&mut self, events: usize) {
        let next: Vec<_> =
            self.api.borrow().service_log[self.cursors.1..].iter().take(events).cloned().collect();
        self.cursors.1 += next.len();
        next.into_iter().for_each(|(gateway, key, service)| self.see_service(&gateway, &key, service));
    }

    pub(super) fn plan(&self, key: &ObjectKey) -> Plan {
        let gateway = self.gateways.get(key);
        let class = gateway.map_or("", |gateway| &gateway.class);
        let policy = Policy {
            dedicated: class.contains("dedicated"),
            behind_edge: class.contains("edge"),
            ..self.policy.clone()
        };
        let is_emptying = |fleet: &FleetId| self.emptying.as_ref() == Some(fleet);
        let applies = |it: &&Destination| !matches!(it, Destination::Fleet(fleet) if fleet.shared_class() != Some(class));
        let destination = self.destinations.get(key).filter(applies).cloned().unwrap_or_default();
        let fits = |fleet: &FleetId| !self.without_memory.contains(fleet);
        let claimant = match gateway {
            None => Claimant::Absent { grace_over: self.grace_over },
            Some(_) if !CLASSES.contains(&class) => Claimant::Theirs,
            Some(gateway) => Claimant::Ours(Wants {
                declared: &gateway.declared,
                policy: Some(&policy),
                placeable: true,
                fits: &fits,
                destination: &destination,
                is_emptying: &is_emptying,
            }),
        };
        let accepting = self.ledger.placements(key).into_iter().filter(|_| self.envoys_accept);
        let progress: Vec<_> = accepting
            .map(|placement| Progress {
                accepted: placement
                    .ports
                    .iter()
                    .map(|(listener, port)| (listener.transport, *port))
                    .collect(),
                is_ready: true,
                answers: self
                    .ledger
                    .services(key)
                    .iter()
                    .any(|it| it.fleet == placement.fleet && it.targets == placement.ports),
                fleet: placement.fleet,
            })
            .collect();
        let request = Request {
            key,
            namespace: NAMESPACE,
            class: gateway.map(|gateway| gateway.class.as_str()),
            claimant,
            deleting: gateway.is_some_and(|gateway| gateway.deleting),
            finalizer: gateway.is_some_and(|gateway| gateway.finalizer),
            annotation: gateway.and_then(|gateway| gateway.annotation.as_deref()),
            progress: &progress,
            schedule: Schedule {
                now: self.api.borrow().now,
                drain: DRAIN,
                grace: GRACE,
                is_readable: self.all_read_moves,
                has_turn: true,
            },
        };
        plan(&self.ledger, &request)
    }

    pub(crate) fn begin(&self, key: &ObjectKey) -> Option<Running> {
        let mut step = self.plan(key).step?;
        if let Step::Retire { record, .. } = &step
            && self.api.borrow().flaw == Some(Flaw::NoRetireStep)
        {
            step = Step::Record { record: Some(record.clone()), checks: Vec::new() };
        }
        if let Step::Expose(exposure) = &step
            && let Some(service) = self.services.get(&exposure.service)
            && (&service.fleet, &service.class) == (&exposure.fleet, &exposure.class)
            && service.ports
                == exposure.targets(Some(&names::fleet_label(&service.fleet)), &service.targets())
        {
            return None;
        }
        let calls =
            Calls { api: self.api.clone(), key: key.clone(), planned: self.gateways.get(key).cloned() };
        Some(Running(Box::pin(async move { drop(perform(&step, &calls).await) })))
    }

    pub(super) fn catch_up(&mut self) {
        self.watch_gateways(usize::MAX);
        self.watch_services(usize::MAX);
    }

    /// Works alone until nothing is left to do.
    pub(super) fn settle(&mut self) {
        for _ in 0..100 {
            self.catch_up();
            let keys: Vec<ObjectKey> = self.ledger.gateways().cloned().collect();
            let mut idle = true;
            for key in keys {
                if let Some(mut running) = self.begin(&key) {
                    while !running.advance() {}
                    idle = false;
                    self.catch_up();
                }
            }
            if idle {
                return;
            }
        }
        panic!("the leader never came to rest: {:#?}", self.api.borrow().gateways);
    }
}
