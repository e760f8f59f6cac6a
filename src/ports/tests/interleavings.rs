//! Two leaders at once, with lagging watches, paused calls, lost caches and no quarantine, while tenants
//! fight over too few ports. The promises are checked after every single call.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use super::{
    api::{Api, Flaw, Gateway, Service},
    leader::{Leader, Running, policy},
};
use crate::{
    base::key::{ListenerPort, ObjectKey},
    ports::{Claim, ClaimState, Policy},
};

const ACTIONS: usize = 600;
const SEEDS: u64 = 400;

fn contested() -> Policy {
    Policy { range: 10_000..=10_002, ..policy() }
}

type Snapshot = (BTreeMap<ObjectKey, Gateway>, BTreeMap<ObjectKey, Service>);

fn claim<'a>(
    gateways: &'a BTreeMap<ObjectKey, Gateway>,
    key: &ObjectKey,
    listener: &ListenerPort,
) -> Option<&'a Claim> {
    gateways.get(key)?.record.as_ref()?.claims.get(listener)
}

fn check((gateways, services): &Snapshot, now: &Api) -> Result<(), String> {
    let mut holders = BTreeMap::new();
    for (key, gateway) in &now.gateways {
        for (listener, claim) in gateway.record.iter().flat_map(|record| &record.claims) {
            if claim.state == ClaimState::Granted && holders.insert(claim.slot(*listener), key).is_some() {
                return Err(format!("{claim:?} is granted twice"));
            }
        }
    }
    for service in now.services.values() {
        for (listener, port) in service.targets() {
            let own = claim(&now.gateways, &service.gateway, &listener);
            if !own.is_some_and(|own| {
                (&own.fleet, own.port) == (&service.fleet, port) && own.state != ClaimState::Pending
            }) {
                return Err(format!("crossing: {service:?} targets a port that is not its Gateway's"));
            }
        }
    }
    for (key, gateway) in gateways {
        let Some(record) =
            gateway.record.as_ref().filter(|it| *it.class == gateway.class && !gateway.deleting)
        else {
            continue;
        };
        let in_use = record
            .claims
            .iter()
            .filter(|(listener, it)| it.state == ClaimState::Granted && gateway.declared.contains(listener));
        for (listener, before) in in_use {
            let pointed = |all: &BTreeMap<ObjectKey, Service>| {
                all.values().any(|it| it.gateway == *key && it.targets().get(listener) == Some(&before.port))
            };
            let deleted = !now.gateways.contains_key(key);
            if !deleted
                && (claim(&now.gateways, key, listener) != Some(before)
                    || pointed(services) && !pointed(&now.services))
            {
                return Err(format!("moved: {key} lost {before:?}"));
            }
        }
    }
    Ok(())
}

fn tenant_acts(api: &mut Api, key: &ObjectKey, random: &mut fastrand::Rng) {
    let listener = ListenerPort::tcp(random.u16(80..83));
    let copied = random.choice(api.gateways.values()).and_then(|other| other.annotation.clone());
    let exists = api.gateways.contains_key(key);
    api.edit(key, |gateway| match random.u8(..12) {
        _ if !exists => (gateway.declared, gateway.annotation) = (vec![listener], copied),
        0..=2 => gateway.deleting = true,
        3 => gateway.annotation = copied,
        4 => gateway.class = random.choice(["shared", "shared", "dedicated", "theirs"]).unwrap().into(),
        5..=7 => gateway.declared = vec![listener],
        _ if gateway.declared.contains(&listener) => gateway.declared.reverse(),
        _ => gateway.declared.push(listener),
    });
}

fn run(seed: u64, flaw: Option<Flaw>) -> Result<usize, String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let api = Rc::new(RefCell::new(Api::default()));
    api.borrow_mut().flaw = flaw;
    let keys = ["a/web", "b/web", "c/web"].map(|key| key.parse::<ObjectKey>().unwrap());
    let mut leaders = [(); 2].map(|()| Leader::new(&api, contested()));
    // Each step with the time until which it is paused.
    let mut running: Vec<(Running, usize)> = Vec::new();
    let mut pointed = 0;
    for time in 0..ACTIONS {
        let before = (api.borrow().gateways.clone(), api.borrow().services.clone());
        let (leader, key) = (&mut leaders[random.usize(..2)], &keys[random.usize(..keys.len())]);
        match random.u8(..100) {
            0..=3 => tenant_acts(&mut api.borrow_mut(), key, &mut random),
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
        check(&before, &api.borrow()).map_err(|fault| format!("seed {seed}, action {time}: {fault}"))?;
        pointed += usize::from(api.borrow().services.values().any(|service| !service.targets().is_empty()));
    }
    let mut last = Leader::new(&api, policy());
    last.grace_over = true;
    last.settle();
    let api = api.borrow();
    for key in &keys {
        let gateway = api.gateways.get(key).filter(|gateway| gateway.class != "theirs");
        let mut declared = gateway.map(|gateway| gateway.declared.clone()).unwrap_or_default();
        declared.sort();
        let services = api.services.values().filter(|service| service.gateway == *key);
        let reachable: Vec<ListenerPort> =
            services.flat_map(|service| service.targets().into_keys()).collect();
        let is_stuck =
            api.gateways.get(key).is_some_and(|it| it.deleting || it.finalizer != gateway.is_some());
        if reachable != declared || is_stuck {
            return Err(format!("seed {seed}: {key} did not converge: {:?}", api.gateways.get(key)));
        }
    }
    Ok(pointed)
}

/// `BERTH_PORT_SEEDS` makes it a long run.
#[test]
fn any_interleaving_of_two_leaders_keeps_ports_unique_and_unmoved() {
    let seeds = std::env::var("BERTH_PORT_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let pointed: usize = (0..seeds).map(|seed| run(seed, None).unwrap()).sum();
    assert!(pointed > seeds as usize * ACTIONS / 10, "Services were pointed during only {pointed} actions");
}

#[test]
fn each_safeguard_left_out_breaks_a_promise() {
    for (flaw, promise) in
        [(Flaw::NoFence, "crossing"), (Flaw::CreatesPointed, "crossing"), (Flaw::NoLiveRead, "moved")]
    {
        let breaks = |seed| run(seed, Some(flaw)).is_err_and(|fault| fault.contains(promise));
        assert!((0..SEEDS).any(breaks), "{flaw:?} went unnoticed");
    }
}
