//! Two leaders at once, with lagging watches, paused calls, lost caches and no quarantine, while tenants
//! fight over too few ports and change class, and operators move them. The promises are checked after every single call.

use std::{cell::RefCell, collections::BTreeMap, mem, rc::Rc};

use super::{
    api::{Api, Flaw, Gateway, Service},
    leader::{CLASSES, GRACE, Leader, NAMESPACE, Running, policy},
};
use crate::{
    base::{
        fleet::FleetId,
        key::{ListenerPort, ObjectKey},
        names,
    },
    ports::{Claim, ClaimState, Destination, Policy, Record, Stage},
};

const SEEDS: u64 = 400;

/// What most of the changes are.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Mix {
    Ports,
    /// A move has many steps, so it takes a longer run with fewer edits to get through some.
    Moves,
}

impl Mix {
    fn actions(self) -> usize {
        if self == Self::Ports { 600 } else { 2400 }
    }
}

/// How much a run has exercised.
#[derive(Debug, Default)]
struct Coverage {
    /// The actions after which some Service had a target.
    pointed: usize,
    /// The times that a Service went from one fleet's ports to another's.
    switched: usize,
    /// The times that a Gateway's address changed, with the old one still answering.
    readdressed: usize,
}

impl Coverage {
    fn add_moves(&mut self, (gateways, services): &Snapshot, now: &Api) {
        let pointed = || now.services.iter().filter(|(_, service)| !service.targets().is_empty());
        let has_switched = |(key, service): &(_, &Service)| {
            services
                .get(*key)
                .is_some_and(|before| before.fleet != service.fleet && !before.targets().is_empty())
        };
        self.switched += pointed().filter(has_switched).count();
        let stage = |gateway: &Gateway| Some(gateway.record.as_ref()?.other.as_ref()?.stage);
        let grace = Some(Stage::Until(now.now + GRACE));
        let starts =
            |(key, it): &(_, &Gateway)| stage(it) == grace && gateways.get(*key).and_then(stage) != grace;
        self.readdressed += now.gateways.iter().filter(starts).count();
    }
}

fn contested() -> Policy {
    Policy { range: 10_000..=10_002, ..policy() }
}

type Snapshot = (BTreeMap<ObjectKey, Gateway>, BTreeMap<ObjectKey, Service>);

/// A Gateway's claim on one of its fleets.
fn claim<'a>(
    gateways: &'a BTreeMap<ObjectKey, Gateway>,
    key: &ObjectKey,
    (listener, fleet): (&ListenerPort, &FleetId),
) -> Option<&'a Claim> {
    let mut claims = gateways.get(key)?.record.as_ref()?.all_claims();
    claims.find(|(of, claim)| *of == listener && claim.fleet == *fleet).map(|(_, claim)| claim)
}

/// Whether a request to this port of a Service reaches a listener.
fn answers(gateways: &BTreeMap<ObjectKey, Gateway>, service: &Service, listener: &ListenerPort) -> bool {
    let claim = claim(gateways, &service.gateway, (listener, &service.fleet));
    claim.is_some_and(|it| {
        it.state == ClaimState::Granted && service.targets().get(listener) == Some(&it.port)
    })
}

/// Whether clients may still use a Service's address: it is the current placement's, or its grace is not over.
fn is_in_use(key: &ObjectKey, service: &Service, record: &Record, now: u64) -> bool {
    let name =
        &names::service_names(&service.gateway, &record.class)[usize::from(record.class.contains("edge"))];
    let is_current =
        *key.name == **name && record.fleet().is_some_and(|it| *it.namespace(NAMESPACE) == *key.namespace);
    let stage = record.other.as_ref().map(|other| other.stage);
    is_current || stage.is_some_and(|stage| matches!(stage, Stage::Until(end) if now < end))
}

fn check((gateways, services): &Snapshot, now: &Api) -> Result<(), String> {
    let mut holders = BTreeMap::new();
    for (key, gateway) in &now.gateways {
        for (listener, claim) in gateway.record.iter().flat_map(Record::all_claims) {
            if claim.state == ClaimState::Granted && holders.insert(claim.slot(*listener), key).is_some() {
                return Err(format!("{claim:?} is granted twice"));
            }
        }
        if gateway.record.as_ref().is_some_and(|record| record.to_string().parse().as_ref() != Ok(record)) {
            return Err(format!("{:?} does not read back", gateway.record));
        }
    }
    for service in now.services.values() {
        for (listener, port) in service.targets() {
            let own = claim(&now.gateways, &service.gateway, (&listener, &service.fleet));
            if !own.is_some_and(|own| own.port == port && own.state != ClaimState::Pending) {
                return Err(format!("crossing: {service:?} targets a port that is not its Gateway's"));
            }
        }
    }
    for (key, gateway) in gateways.iter().filter(|(key, _)| now.gateways.contains_key(key)) {
        let is_ours = CLASSES.contains(&&*gateway.class) && !gateway.deleting;
        let Some(record) = gateway.record.as_ref().filter(|_| is_ours) else { continue };
        for listener in &gateway.declared {
            let before = record.claims.get(listener).filter(|claim| claim.state == ClaimState::Granted);
            if before.is_some_and(|it| claim(&now.gateways, key, (listener, &it.fleet)) != before) {
                return Err(format!("moved: {key} lost {before:?}"));
            }
            for (name, service) in services.iter().filter(|(_, service)| service.gateway == *key) {
                let goes_on = now.services.get(name).is_some_and(|it| answers(&now.gateways, it, listener));
                if answers(gateways, service, listener)
                    && is_in_use(name, service, record, now.now)
                    && !goes_on
                {
                    return Err(format!(
                        "dropped: {service:?} no longer answers on {listener}, under {record}"
                    ));
                }
            }
        }
    }
    Ok(())
}

/// Each leader has its own watch of what is asked for, so the two may disagree.
fn operator_acts(leader: &mut Leader, key: &ObjectKey, random: &mut fastrand::Rng) {
    let fleet = FleetId::Shared { class: "shared".into(), index: random.u32(..2) };
    match random.u8(..8) {
        0 => leader.emptying = random.bool().then_some(fleet),
        1 => drop(leader.destinations.insert(key.clone(), Destination::Alone)),
        2 => drop(leader.destinations.remove(key)),
        _ => drop(leader.destinations.insert(key.clone(), Destination::Fleet(fleet))),
    }
}

fn tenant_acts(api: &mut Api, key: &ObjectKey, mix: Mix, random: &mut fastrand::Rng) {
    let listener = ListenerPort::tcp(random.u16(80..83));
    let copied = random.choice(api.gateways.values()).and_then(|other| other.annotation.clone());
    let exists = api.gateways.contains_key(key);
    api.edit(key, |gateway| match random.u8(..12) {
        _ if !exists => (gateway.declared, gateway.annotation) = (vec![listener], copied),
        _ if mix == Mix::Moves && random.u8(..4) > 0 => {
            gateway.class = random.choice(CLASSES).unwrap().into()
        }
        0..=2 => gateway.deleting = true,
        3 => gateway.annotation = copied,
        4 => gateway.class = random.choice(["shared", "shared", "dedicated", "theirs"]).unwrap().into(),
        5..=7 => gateway.declared = vec![listener],
        _ if gateway.declared.contains(&listener) => gateway.declared.reverse(),
        _ => gateway.declared.push(listener),
    });
}

fn run(seed: u64, mix: Mix, flaw: Option<Flaw>, coverage: &mut Coverage) -> Result<(), String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let api = Rc::new(RefCell::new(Api::default()));
    api.borrow_mut().flaw = flaw;
    let keys = ["a/web", "b/web", "c/web"].map(|key| key.parse::<ObjectKey>().unwrap());
    let mut leaders = [(); 2].map(|()| Leader::new(&api, contested()));
    // Each step with the time until which it is paused.
    let mut running: Vec<(Running, usize)> = Vec::new();
    let (mut before, mut writes) = (Snapshot::default(), 0);
    let keys = &keys[..if mix == Mix::Ports { 3 } else { 2 }];
    for time in 0..mix.actions() {
        let (leader, key) = (&mut leaders[random.usize(..2)], &keys[random.usize(..keys.len())]);
        match random.u8(..100) {
            1 if mix == Mix::Moves => operator_acts(leader, key, &mut random),
            2..=3 if mix == Mix::Moves => api.borrow_mut().now += 1,
            0..=3 => tenant_acts(&mut api.borrow_mut(), key, mix, &mut random),
            4 if mix == Mix::Moves && random.u8(..4) > 0 => {}
            4 => *leader = Leader::new(&api, contested()),
            5..=20 => leader.watch_gateways(random.usize(1..6)),
            21..=29 => leader.watch_services(random.usize(1..4)),
            30..=54 => {
                leader.ledger.expire(u64::MAX);
                (leader.grace_over, leader.envoys_accept) = (random.bool(), random.u8(..4) > 0);
                running
                    .extend(leader.begin(key).map(|mut step| (step.advance(), step).1).map(|step| (step, 0)));
            }
            _ => {
                if let Some(index) =
                    random.choice((0..running.len()).filter(|it| running[*it].1 <= time).collect::<Vec<_>>())
                {
                    if running[index].0.advance() {
                        running.remove(index);
                    } else if random.u8(..4) == 0 {
                        running[index].1 = time + random.usize(..200);
                    }
                }
            }
        }
        let api = api.borrow();
        coverage.pointed += usize::from(api.services.values().any(|service| !service.targets().is_empty()));
        if mem::replace(&mut writes, api.gateway_log.len() + api.service_log.len()) != writes {
            check(&before, &api).map_err(|fault| format!("seed {seed}, action {time}: {fault}"))?;
            coverage.add_moves(&before, &api);
            before = (api.gateways.clone(), api.services.clone());
        }
    }
    // A change of edge on one dedicated fleet waits for the tenant to go by way of a shared class.
    let is_waiting = |gateway: &Gateway| gateway.class.contains("dedicated");
    let waiting: Vec<_> = api
        .borrow()
        .gateways
        .iter()
        .filter(|(_, it)| mix == Mix::Moves && is_waiting(it))
        .map(|(key, _)| key.clone())
        .collect();
    waiting.iter().for_each(|key| api.borrow_mut().edit(key, |gateway| gateway.class = "shared".into()));
    let mut last = Leader::new(&api, policy());
    last.grace_over = true;
    // A Gateway may have to finish one move before it makes its last.
    for _ in 0..3 {
        last.settle();
        api.borrow_mut().now += GRACE;
    }
    let api = api.borrow();
    for key in keys {
        let gateway = api.gateways.get(key).filter(|gateway| gateway.class != "theirs");
        let mut declared = gateway.map(|gateway| gateway.declared.clone()).unwrap_or_default();
        declared.sort();
        let services = api.services.values().filter(|service| service.gateway == *key);
        let reachable: Vec<ListenerPort> =
            services.flat_map(|service| service.targets().into_keys()).collect();
        let is_stuck =
            api.gateways.get(key).is_some_and(|it| it.deleting || it.finalizer != gateway.is_some());
        let record =
            gateway.and_then(|gateway| gateway.record.as_ref().map(|record| (record, &gateway.class)));
        let is_astray =
            record.is_some_and(|(record, class)| record.other.is_some() || *record.class != **class);
        if reachable != declared || is_stuck || is_astray {
            return Err(format!("seed {seed}: {key} did not converge: {:?}", api.gateways.get(key)));
        }
    }
    Ok(())
}

/// `BERTH_PORT_SEEDS` makes it a long run.
fn run_seeds(mix: Mix, default: u64) -> (usize, Coverage) {
    let seeds = std::env::var("BERTH_PORT_SEEDS").map_or(default, |seeds| seeds.parse().unwrap());
    let mut coverage = Coverage::default();
    (0..seeds).for_each(|seed| run(seed, mix, None, &mut coverage).unwrap());
    (seeds as usize, coverage)
}

#[test]
fn any_interleaving_of_two_leaders_keeps_ports_unique_and_unmoved() {
    let (seeds, coverage) = run_seeds(Mix::Ports, SEEDS);
    assert!(coverage.pointed > seeds * Mix::Ports.actions() / 10, "{coverage:?}");
}

#[test]
fn any_interleaving_of_moves_and_their_reversals_drops_no_request_and_comes_to_rest() {
    let (seeds, coverage) = run_seeds(Mix::Moves, SEEDS / 4);
    assert!(coverage.switched > seeds / 5 && coverage.readdressed > seeds / 2, "{coverage:?}");
}

/// Changes what is asked of a Gateway, and then changes it back.
type Whim = fn(&mut Leader, &ObjectKey, bool);

const NEW_LISTENER: Whim = |leader, key, is_on| {
    let ports = if is_on { 80..82 } else { 80..81 };
    leader.api.borrow_mut().edit(key, |it| it.declared = ports.map(ListenerPort::tcp).collect());
};
const NEW_FLEET: Whim = |leader, key, is_on| {
    let fleet = FleetId::Shared { class: "shared".into(), index: is_on.into() };
    leader.destinations.insert(key.clone(), Destination::Fleet(fleet));
};
const NEW_ADDRESS: Whim = |leader, key, is_on| {
    leader.api.borrow_mut().edit(key, |it| it.class = if is_on { "edge" } else { "shared" }.into());
};

/// Pauses each step of a change just before it would write a Service, and resumes it after each step of the reversal.
/// Chance seldom finds these few orders.
fn pause_everywhere(whim: Whim, flaw: Option<Flaw>) -> Result<(), String> {
    const STEPS: usize = 12;
    let key = "a/web".parse().unwrap();
    for (before, after) in (0..STEPS).flat_map(|before| (0..STEPS).map(move |after| (before, after))) {
        let mut leader = Leader::with(policy());
        leader.listen("a/web", [80]);
        let api = leader.api.clone();
        api.borrow_mut().flaw = flaw;
        // Returns the step unless it has ended.
        let advance = |step: Option<Running>, calls: usize| -> Result<Option<Running>, String> {
            let Some(mut step) = step else { return Ok(None) };
            for _ in 0..calls {
                let last = (api.borrow().gateways.clone(), api.borrow().services.clone());
                let has_ended = step.advance();
                check(&last, &api.borrow())?;
                if has_ended {
                    return Ok(None);
                }
            }
            Ok(Some(step))
        };
        let mut paused = None;
        whim(&mut leader, &key, true);
        for step in 0..before + after + STEPS {
            leader.catch_up();
            if step == before {
                paused = advance(leader.begin(&key), 3)?;
                whim(&mut leader, &key, false);
            } else {
                advance(leader.begin(&key), usize::MAX)?;
            }
            if step == before + after {
                advance(paused.take(), usize::MAX)?;
            }
            api.borrow_mut().now += 1;
        }
    }
    Ok(())
}

#[test]
fn a_write_that_is_paused_while_its_change_is_reversed_does_no_harm() {
    for whim in [NEW_LISTENER, NEW_FLEET, NEW_ADDRESS] {
        pause_everywhere(whim, None).unwrap();
    }
}

#[test]
fn each_safeguard_left_out_breaks_a_promise() {
    for (flaw, promise) in [(Flaw::CreatesPointed, "crossing"), (Flaw::NoLiveRead, "dropped")] {
        let run = |seed| run(seed, Mix::Ports, Some(flaw), &mut Coverage::default());
        assert!(
            (0..SEEDS).any(|seed| run(seed).is_err_and(|fault| fault.contains(promise))),
            "{flaw:?} went unnoticed"
        );
    }
    for (whim, flaw, promise) in
        [(NEW_LISTENER, Flaw::NoFence, "crossing"), (NEW_FLEET, Flaw::NoRetireStep, "dropped")]
    {
        let outcome = pause_everywhere(whim, Some(flaw));
        assert!(outcome.as_ref().is_err_and(|fault| fault.contains(promise)), "{flaw:?}: {outcome:?}");
    }
}
