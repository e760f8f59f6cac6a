//! Simulates a cluster in memory, to get each object's status and each Gateway's Envoy resources without one.
//!
//! It takes the place of the API server and the engine: it holds the objects, and drives a [`Translator`] by
//! its effects alone. Envoy is taken to accept at once whatever is built.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    time::{Duration, UNIX_EPOCH},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{
        Change, DecodeError, Kind, Object, ObjectRef, Presence, gateway::Gateway, hostname_claim::Claimable,
    },
    base::{
        fleet::FleetId,
        key::{ListenerPort, ObjectKey, PortMap},
    },
    controller::dns,
    translate::{
        ClaimAction, ClaimStep, ClaimWrite, Effects, Resolved, Settings, Translator,
        envoy::GatewayConfig,
        index::Claiming,
        index::DnsAnswer,
        parameters::FleetMode,
        status::{
            Delivery,
            programmed::{Facts, Placed},
        },
    },
};

/// The start of 2100. New objects are younger than any that came from a real cluster.
const FIRST_CREATION: u64 = 4_102_444_800;

/// The port that Envoy binds for each of a Gateway's, or why there is none.
pub(crate) type Ports = BTreeMap<ListenerPort, Result<u16, String>>;

pub struct Cluster {
    pub translator: Translator,
    pub objects: BTreeMap<ObjectRef, Value>,
    /// As an Envoy would hold them.
    pub configs: BTreeMap<ObjectKey, GatewayConfig>,
    /// The Secrets and ConfigMaps that translation has asked for, whether or not they are among the objects.
    pub followed: BTreeSet<ObjectRef>,
    /// What DNS says of a name. By default no name has an address, and none is at fault for that.
    pub look_up: fn(&str) -> DnsAnswer,
    placed: BTreeMap<ObjectKey, Ports>,
    queue: VecDeque<Task>,
    queued: HashSet<Task>,
    /// The names whose claims may need a write.
    claims: BTreeSet<Claimable>,
    /// The time for claims.
    clock: Timestamp,
    created: u64,
    now: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Task {
    Resolve(ObjectKey),
    Fetch(ObjectRef),
    LookUp(ObjectKey),
    Write(ObjectRef),
    Claims,
}

impl Cluster {
    /// `now` is the time of every condition that it writes.
    pub fn new(settings: Settings, now: String) -> Self {
        let look_up: fn(&str) -> DnsAnswer =
            if settings.local.is_some() { dns::look_up_once } else { |_| Ok(Vec::new()) };
        let mut translator = Translator::new(settings);
        translator.set_claiming(Claiming::Awaited);
        Self {
            translator,
            look_up,
            objects: BTreeMap::new(),
            configs: BTreeMap::new(),
            followed: BTreeSet::new(),
            placed: BTreeMap::new(),
            queue: VecDeque::new(),
            queued: HashSet::new(),
            claims: BTreeSet::new(),
            clock: Timestamp::from_second(FIRST_CREATION.cast_signed()).expect("2100 is in range"),
            created: 0,
            now,
        }
    }

    /// As `kubectl apply` would. A new object is younger than the last unless it says when it was created, and
    /// an old one keeps its identity and status.
    pub fn apply(&mut self, kind: Kind, mut object: Value) -> Result<Effects, DecodeError> {
        if let Some(old) = self.objects.get(&Object::decode(kind, &object)?.reference()) {
            let generation = old["metadata"]["generation"].as_i64().unwrap_or_default();
            object["metadata"]["generation"] = (generation + i64::from(old["spec"] != object["spec"])).into();
            for field in ["uid", "creationTimestamp"] {
                object["metadata"][field] = old["metadata"][field].clone();
            }
            object["status"] = old["status"].clone();
        } else {
            self.created += 1;
            object["metadata"]["generation"] = 1.into();
            object["metadata"]["uid"] = self.created.to_string().into();
            if object["metadata"]["creationTimestamp"].is_null() {
                let time = UNIX_EPOCH + Duration::from_secs(FIRST_CREATION + self.created);
                object["metadata"]["creationTimestamp"] =
                    humantime::format_rfc3339_seconds(time).to_string().into();
            }
        }
        self.store(kind, object)
    }

    /// Takes the object exactly as it is, as when it was read from a cluster.
    pub fn store(&mut self, kind: Kind, object: Value) -> Result<Effects, DecodeError> {
        let decoded = Object::decode(kind, &object)?;
        self.objects.insert(decoded.reference(), object);
        Ok(self.change(Change::Applied(Box::new(decoded))))
    }

    pub fn delete(&mut self, reference: &ObjectRef) -> Effects {
        self.objects.remove(reference);
        self.announce(reference)
    }

    /// Null for an object that is gone, as a claim that does not hold is.
    pub(crate) fn status(&self, reference: &ObjectRef) -> &Value {
        self.objects.get(reference).map_or(&Value::Null, |object| &object["status"])
    }

    /// Until this is called, a Gateway has nominal ports, which may be another's too.
    pub fn place(&mut self, gateway: &ObjectKey, ports: Ports) {
        self.placed.insert(gateway.clone(), ports);
        self.enqueue(Task::Resolve(gateway.clone()));
    }

    /// Until this is called, a Gateway is judged as if it were alone in its fleet.
    pub fn join(&mut self, gateway: &ObjectKey, fleet: &FleetId) {
        let effects = self.translator.place(gateway, Some(fleet));
        self.absorb(&effects);
    }

    /// Puts the Gateways that a namespace has of one shared class in a fleet together, as many as a fleet takes, so
    /// that they share its budget. No status is written before that, or their routes would count as served.
    pub(super) fn join_by_namespace(&mut self) {
        let is_write = |task: &Task| matches!(task, Task::Write(_));
        let mut writes = VecDeque::new();
        while let Some(task) = self.queue.front() {
            if is_write(task) {
                writes.extend(self.queue.pop_front());
            } else {
                self.step(|_| 0);
            }
        }
        let mut groups: BTreeMap<_, Vec<ObjectKey>> = BTreeMap::new();
        for (key, resolved) in self.gateways() {
            let shared = resolved.parameters.in_force.as_ref().filter(|it| it.mode == FleetMode::Shared);
            let Some((parameters, gateway)) = shared.zip(self.translator.index().get::<Gateway>(key)) else {
                continue;
            };
            let group = (gateway.class().name, key.namespace.clone(), parameters.max_gateways.max(1));
            groups.entry(group).or_default().push(key.clone());
        }
        let fleets = groups
            .iter()
            .flat_map(|((class, _, size), keys)| keys.chunks(*size).map(move |keys| (class, keys)));
        for (index, (class, keys)) in (0..).zip(fleets.filter(|(_, keys)| keys.len() > 1)) {
            keys.iter().for_each(|key| self.join(key, &FleetId::Shared { class: class.clone(), index }));
        }
        self.queue.extend(writes);
    }

    /// Does all that is pending.
    pub fn settle(&mut self) {
        while self.step(|_| 0) {}
    }

    /// The Gateways that are this controller's, by key.
    pub fn gateways(&self) -> impl Iterator<Item = (&ObjectKey, &Resolved)> {
        self.configs.keys().filter_map(|key| Some((key, self.translator.resolved(key)?)))
    }

    /// Does one of the pending tasks, which `choose` picks given their number.
    pub fn step(&mut self, choose: impl FnOnce(usize) -> usize) -> bool {
        let position = if self.queue.is_empty() { 0 } else { choose(self.queue.len()) };
        let Some(task) = self.queue.remove(position) else { return false };
        self.queued.remove(&task);
        match task {
            Task::Resolve(gateway) => drop(self.resolve(&gateway)),
            Task::Fetch(object) => drop(self.announce(&object)),
            Task::Claims => self.write_claims(),
            Task::LookUp(name) => {
                let answer = (self.look_up)(&name.name);
                let effects = self.translator.answer(name, answer);
                self.absorb(&effects);
            }
            Task::Write(target) => {
                let patch = self.translator.status_patch(&target, &self.now);
                if let (Some(patch), Some(object)) = (patch, self.objects.get_mut(&target)) {
                    json_patch::merge(object, &json!({"status": patch["status"]}));
                    self.announce(&target);
                }
            }
        }
        true
    }

    /// Lets time pass for the claims that are in quarantine.
    pub fn pass(&mut self, time: Duration) {
        self.clock = self.clock.checked_add(time).unwrap_or(Timestamp::MAX);
        let claims = Vec::from_iter(self.translator.claim_targets());
        self.absorb(&Effects { claims, ..Effects::default() });
    }

    /// Does the leader's part once all has been resolved, so that of objects made together the oldest comes first.
    fn write_claims(&mut self) {
        if self.queue.iter().any(|task| matches!(task, Task::Resolve(_) | Task::Fetch(_))) {
            return self.enqueue(Task::Claims);
        }
        let mut due = Vec::from_iter(std::mem::take(&mut self.claims));
        due.sort_by_cached_key(|it| self.translator.first_want(it).map(|want| want.created.clone()));
        for claimed in due {
            let step = self.translator.claim_step(&claimed, self.clock, std::iter::empty());
            let Some(ClaimStep::Write(ClaimWrite { target, action })) = step else { continue };
            match (action, self.objects.get_mut(&target)) {
                (ClaimAction::Create(object, _), None) => drop(self.apply(target.kind, object)),
                (ClaimAction::Patch(patch), Some(object)) => {
                    json_patch::merge(object, &patch);
                    self.announce(&target);
                }
                (ClaimAction::Delete(_), _) => drop(self.delete(&target)),
                (ClaimAction::Create(..), Some(_)) | (ClaimAction::Patch(_), None) => {}
            }
        }
    }

    /// The same as [`Cluster::step`], among the tasks that a replica does before it may write a status.
    pub fn step_before_writing(&mut self, choose: impl FnOnce(usize) -> usize) -> bool {
        let reads = self.queue.iter().enumerate().filter(|(_, task)| !matches!(task, Task::Write(_)));
        let positions: Vec<usize> = reads.map(|(position, _)| position).collect();
        !positions.is_empty() && self.step(|_| positions[choose(positions.len())])
    }

    /// Resolves and builds the Gateway now, whatever else is pending.
    pub fn resolve(&mut self, gateway: &ObjectKey) -> Effects {
        let effects = self.translator.resolve(gateway, None);
        self.absorb(&effects);
        let Some(resolved) = self.translator.resolved(gateway) else {
            self.translator.unbuild(gateway);
            self.configs.remove(gateway);
            return effects;
        };
        if !resolved.waiting {
            let nominal = |port: &ListenerPort| (*port, Ok(10_000 + port.number % 10_000));
            let placed = self.placed.get(gateway).cloned();
            let ports = placed.unwrap_or_else(|| resolved.declared.iter().map(nominal).collect());
            let delivery = delivery(gateway, resolved, &ports);
            let bound: PortMap = ports.into_iter().filter_map(|(port, to)| Some((port, to.ok()?))).collect();
            self.configs.insert(gateway.clone(), self.translator.build(gateway, &bound));
            self.deliver(gateway, delivery);
        }
        effects
    }

    pub fn deliver(&mut self, gateway: &ObjectKey, delivery: Delivery) {
        let effects = self.translator.deliver(gateway, delivery);
        self.absorb(&effects);
    }

    fn announce(&mut self, reference: &ObjectRef) -> Effects {
        if reference.kind.presence() == Presence::OnDemand && !self.followed.contains(reference) {
            return Effects::default();
        }
        let held = self.objects.get(reference).and_then(|object| Object::decode(reference.kind, object).ok());
        self.change(match held {
            Some(object) => Change::Applied(Box::new(object)),
            None => Change::Deleted(reference.clone()),
        })
    }

    fn change(&mut self, change: Change) -> Effects {
        let effects = self.translator.apply(change);
        self.absorb(&effects);
        effects
    }

    fn absorb(&mut self, effects: &Effects) {
        for (gateway, endpoints) in &effects.endpoints {
            let mut held = self.configs.get_mut(gateway).into_iter().flat_map(|config| &mut config.resources);
            let held = held.find(|held| held.kind == endpoints.kind && held.name == endpoints.name);
            *held.expect("only endpoints that were built are refreshed") = endpoints.clone();
        }
        let released = effects.release.iter().all(|object| self.followed.remove(object));
        let fetched = effects.fetch.iter().all(|object| self.followed.insert(object.clone()));
        assert!(released && fetched, "an object is fetched once, and only then released");
        self.claims.extend(effects.claims.iter().cloned());
        let claims = (!effects.claims.is_empty()).then_some(Task::Claims);
        let gateways = effects.gateways.iter().cloned().map(Task::Resolve);
        let fetches = effects.fetch.iter().cloned().map(Task::Fetch);
        let names = effects.names.iter().filter(|(_, is_wanted)| *is_wanted);
        let fetches = fetches.chain(names.map(|(name, _)| Task::LookUp(name.clone())));
        for task in
            gateways.chain(fetches).chain(claims).chain(effects.statuses.iter().cloned().map(Task::Write))
        {
            self.enqueue(task);
        }
    }

    fn enqueue(&mut self, task: Task) {
        if self.queued.insert(task.clone()) {
            self.queue.push_back(task);
        }
    }
}

/// What the leader would deliver if the Gateway's Service and Envoys worked at once.
fn delivery(gateway: &ObjectKey, resolved: &Resolved, ports: &Ports) -> Delivery {
    // A Gateway that is not accepted is given no ports.
    let ports = || ports.iter().filter(|_| resolved.accepted);
    let unavailable: BTreeMap<_, _> =
        ports().filter_map(|(port, to)| Some((*port, to.clone().err()?))).collect();
    let fleet = FleetId::Dedicated(gateway.clone());
    let placed = Placed {
        no_address: resolved.parameters.service.address_refusal(),
        ..Placed::healthy(&fleet, ports().filter(|(_, to)| to.is_ok()).map(|(port, _)| *port))
    };
    let facts = Facts {
        declared: &resolved.declared,
        served: &resolved.served,
        is_accepted: resolved.accepted,
        is_deleting: false,
        no_room: unavailable.values().next().cloned(),
        unavailable,
        placed: Some(placed).filter(|placed| !placed.ports.is_empty()),
    };
    let verdict = facts.verdict();
    Delivery { programmed: verdict.condition(), ports: facts.port_states(&verdict), ..Delivery::default() }
}
