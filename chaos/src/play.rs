//! Drives the part of a run that is the same in the bed and on a cluster. Tenants edit while a nemesis causes
//! the scenario's faults in turn, and each fault is recorded in the history with its recovery times.

use std::{cell::RefCell, time::Duration};

use anyhow::Result;
use berth_testbed::{Record, gateway, json};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    check::recovery::has_target,
    fault::Fault,
    history::{Recorder, Recovery, Span},
    observer::{LEADER_LEASE, Observer, View},
    scenario::{Scenario, Step},
    tenant::{CANARY, HTTP, VICTIMS},
    workload::Workload,
};

pub(crate) trait Nemesis {
    /// Picks a victim, calls [`Strike::begin`], injects the fault, holds it and heals it.
    async fn strike(&self, play: &Play<'_>, strike: &Strike<'_>) -> Result<()>;
    /// Returns when Berth has a leader again, and every Envoy a stream.
    async fn recovered(&self, play: &Play<'_>) -> Result<()>;
    /// Returns when the canary's route puts this mark in its answers everywhere.
    async fn marked(&self, play: &Play<'_>, mark: u32) -> Result<()>;
}

/// Sets one of a fault's recovery times to the present.
type Note<'a> = &'a dyn Fn(fn(&mut Recovery) -> &mut Option<f64>);

pub(crate) struct Play<'a> {
    pub workload: &'a Workload,
    pub observer: Observer,
    pub recorder: Recorder,
    /// Berth's namespace.
    pub berth: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Choosing,
    Probing,
    Probed,
}

/// A fault while it is being carried out.
pub(crate) struct Strike<'a> {
    pub step: &'a Step,
    recorder: &'a Recorder,
    rng: RefCell<fastrand::Rng>,
    span: RefCell<Span>,
    phase: watch::Sender<Phase>,
}

impl Strike<'_> {
    pub(crate) fn rng(&self) -> fastrand::Rng {
        self.rng.borrow_mut().fork()
    }

    /// Starts the clock. Call it just before the fault is injected.
    pub(crate) fn begin(&self, victim: impl ToString) {
        let mut span = self.span.borrow_mut();
        (span.began, span.victim) = (self.recorder.now(), victim.to_string());
    }

    pub(crate) fn describe(&self, victim: String) {
        self.span.borrow_mut().victim = victim;
    }

    /// For a fault that had to be replaced by another.
    pub(crate) fn becomes(&self, fault: Fault) {
        self.span.borrow_mut().fault = fault;
    }

    pub(crate) fn serving(&self, envoys: usize) {
        self.span.borrow_mut().envoys = Some(envoys);
    }

    pub(crate) fn tampers_with<'a>(&self, tenants: impl IntoIterator<Item = &'a str>) {
        self.span.borrow_mut().tampered = tenants.into_iter().map(str::to_owned).collect();
    }

    /// Makes the two changes by which recovery is timed. Call it once the fault is in place.
    pub(crate) fn probe(&self) {
        self.phase.send_modify(|phase| *phase = Phase::Probing.max(*phase));
    }

    /// [`Strike::probe`], and waits for as long as the fault is planned to last.
    pub(crate) async fn hold(&self) {
        self.probe();
        sleep(Duration::from_secs_f64(self.step.hold)).await;
    }

    /// [`Strike::hold`], and waits until both changes have taken effect, so that healing cannot help them.
    pub(crate) async fn hold_until_recovered(&self) {
        self.hold().await;
        self.reached(Phase::Probed).await;
    }

    async fn reached(&self, wanted: Phase) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase >= wanted).await;
    }
}

impl Play<'_> {
    pub(crate) async fn run(
        &self,
        nemesis: &impl Nemesis,
        scenario: &Scenario,
        seed: u64,
        duration: Duration,
    ) {
        let stop = CancellationToken::new();
        let faults = async {
            let _stop = stop.clone().drop_guard();
            for (count, step) in scenario.steps(seed).enumerate() {
                if count >= scenario.round.len() && self.recorder.elapsed() >= duration {
                    break;
                }
                sleep(Duration::from_secs_f64(step.pause)).await;
                self.step(nemesis, &step).await?;
            }
            Ok(())
        };
        let (faults, edits) = tokio::join!(faults, self.workload.run(seed, &self.recorder, &stop));
        [faults, edits].into_iter().filter_map(Result::err).for_each(|error| self.recorder.stuck(&error));
    }

    async fn step(&self, nemesis: &impl Nemesis, step: &Step) -> Result<()> {
        let now = || self.recorder.now();
        let span = Span {
            fault: step.fault,
            victim: String::new(),
            envoys: None,
            tampered: Vec::new(),
            began: now(),
            healed: 0.0,
            ended: 0.0,
            recovery: Recovery::default(),
        };
        let (rng, phase) =
            (fastrand::Rng::with_seed(step.seed.into()).into(), watch::Sender::new(Phase::Choosing));
        let strike = Strike { step, recorder: &self.recorder, rng, span: span.into(), phase };
        let fault = async {
            let struck = nemesis.strike(self, &strike).await;
            strike.span.borrow_mut().healed = now();
            strike.probe();
            struck
        };
        let probes = async {
            strike.reached(Phase::Probing).await;
            // Some faults take long to set up. Only for one with a target is that counted.
            let since = if has_target(step.fault) { strike.span.borrow().began } else { now() };
            let note = |time: fn(&mut Recovery) -> &mut Option<f64>| {
                *time(&mut strike.span.borrow_mut().recovery) =
                    Some(((now() - since) * 1000.0).round() / 1000.0);
            };
            let probed = tokio::join!(self.change_route(nemesis, &note), self.add_gateway(step.seed, &note));
            strike.phase.send_replace(Phase::Probed);
            probed.0.and(probed.1)
        };
        let (struck, probed) = tokio::join!(fault, probes);
        let recovered = nemesis.recovered(self).await;
        self.recorder.fault(Span { ended: now(), ..strike.span.into_inner() });
        struck.and(probed).and(recovered).map_err(|error| error.context(step.fault))
    }

    async fn change_route(&self, nemesis: &impl Nemesis, note: Note<'_>) -> Result<()> {
        let wish = self.workload.edit(CANARY, |wish| wish.mark += 1).await?;
        nemesis.marked(self, wish.mark).await?;
        note(|recovery| &mut recovery.route);
        Ok(())
    }

    async fn add_gateway(&self, number: u32, note: Note<'_>) -> Result<()> {
        let (canary, name) = (self.workload.tenant(CANARY), format!("newcomer-{number}"));
        let key = format!("{}/{name}", canary.namespace());
        self.workload.apply(&gateway(&key, &canary.class, &[HTTP])).await?;
        let granted = |view: &View| view.gateways.get(&name).is_some_and(|it| !it.granted.is_empty());
        let pointed = |view: &View| view.services.get(&name).is_some_and(|it| !it.targets.is_empty());
        let placed = async {
            self.observer.until("a new Gateway to get its port", granted).await?;
            note(|recovery| &mut recovery.port);
            self.observer.until("a new Gateway's Service to be pointed", pointed).await?;
            note(|recovery| &mut recovery.address);
            anyhow::Ok(())
        };
        placed.await.and(self.workload.delete("Gateway", &key).await)
    }

    pub(crate) async fn delete_lease(&self, strike: &Strike<'_>) -> Result<()> {
        strike.begin(LEADER_LEASE);
        self.workload.delete("Lease", &format!("{}/{LEADER_LEASE}", self.berth)).await?;
        strike.hold_until_recovered().await;
        Ok(())
    }

    /// The two victims, and a newcomer, each claim to have another's ports.
    pub(crate) async fn forge_annotations(&self, strike: &Strike<'_>) -> Result<()> {
        let (objects, tenants) = (&self.workload.objects, VICTIMS.map(|name| self.workload.tenant(name)));
        let mut records = Vec::new();
        for tenant in tenants {
            records.push(
                objects.try_get("Gateway", &tenant.key()).await?["metadata"]["annotations"]
                    [Record::ANNOTATION]
                    .take(),
            );
        }
        strike.tampers_with(VICTIMS);
        strike.begin(VICTIMS.join(", "));
        for (tenant, record) in tenants.iter().zip(records.iter().rev()) {
            let forgery = json!({"metadata": {"annotations": {Record::ANNOTATION: record}}});
            objects.try_patch("Gateway", &tenant.key(), forgery).await?;
        }
        let key = format!("{}/forger", self.workload.tenant(CANARY).namespace());
        let mut forger = gateway(&key, &tenants[0].class, &[HTTP]);
        forger["metadata"]["annotations"] = json!({Record::ANNOTATION: records[0]});
        self.workload.apply(&forger).await?;
        strike.hold_until_recovered().await;
        self.observer
            .until("the forger to be placed", |view| {
                view.gateways.get("forger").is_some_and(|it| it.programmed)
            })
            .await?;
        self.workload.delete("Gateway", &key).await?;
        self.repaired().await
    }

    pub(crate) async fn wipe_status(&self, strike: &Strike<'_>) -> Result<()> {
        strike.tampers_with(VICTIMS);
        strike.begin(VICTIMS.join(", "));
        for key in VICTIMS.map(|name| self.workload.tenant(name).key()) {
            for kind in ["Gateway", "HTTPRoute"] {
                self.workload.objects.try_patch_status(kind, &key, no_status(kind)).await?;
            }
        }
        strike.hold_until_recovered().await;
        self.repaired().await
    }

    /// Waits until the victims have their records, and are programmed.
    pub(crate) async fn repaired(&self) -> Result<()> {
        for name in VICTIMS {
            let key = self.workload.tenant(name).key();
            self.workload.objects.try_record(&key).await?;
            let is_whole = |view: &View| view.gateways.get(name).is_some_and(|it| it.programmed);
            self.observer.until(&format!("{name} to be programmed"), is_whole).await?;
        }
        Ok(())
    }
}

/// The merge patch that wipes a status of this kind.
pub(crate) fn no_status(kind: &str) -> serde_json::Value {
    match kind {
        "HTTPRoute" => json!({"parents": []}),
        "Gateway" => json!({"conditions": [], "listeners": [], "addresses": []}),
        _ => json!({"conditions": [], "supportedFeatures": null}),
    }
}
