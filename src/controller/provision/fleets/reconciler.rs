//! Keeps each fleet's objects as the leader has ordered them, and reports each fleet's state back.
//!
//! One loop owns all the state. A fleet has at most one batch of writes in flight, so a slow or failing
//! fleet delays no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    Context, EdgeOrder, Fleet, FleetState, Install, Order,
    eviction::Unseen,
    live::{Live, Nodes},
    plan::{self, Plan, Write},
    rollout, state,
    turns::{Stage, Turns},
    watches::{self, Change, Item, Source},
    writer::{Done, Failure, Writer},
};
use crate::{
    api::{Meta, gateway::Infrastructure},
    base::{backoff::Backoff, fleet::FleetId, retry_log::RetryLog},
    controller::work_queue::WorkQueue,
    replica::pki::Authority,
    translate::parameters::Parameters,
};

const WRITERS: usize = 16;
const BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(50), Duration::from_secs(15)).with_jitter();

struct Want {
    class: Arc<str>,
    parameters: Option<Arc<Parameters>>,
    gateway: Option<(Meta, Infrastructure)>,
    edge: Option<EdgeOrder>,
}

#[derive(Default)]
struct Entry {
    want: Option<Want>,
    live: Live,
    unseen: Unseen,
    /// Batches of writes since there was last nothing to write. It also slows a fight with a webhook that
    /// changes what Berth applies.
    attempts: u32,
    not_before: Option<Instant>,
    refusal: Option<String>,
    trouble: Option<RetryLog>,
    told: Option<FleetState>,
}

type Written = (Vec<Done>, Option<Failure>);

struct Reconciler {
    writer: Writer,
    authority: Option<Arc<Authority>>,
    states: mpsc::UnboundedSender<(FleetId, FleetState)>,
    fleets: BTreeMap<FleetId, Entry>,
    nodes: Nodes,
    unlisted: BTreeSet<Source>,
    is_complete: bool,
    turns: Turns,
    queue: WorkQueue<FleetId, Written>,
}

/// Runs until `orders` is closed. Dropping it ends its watches and writes.
pub async fn run(
    context: Context,
    mut orders: mpsc::UnboundedReceiver<Order>,
    states: mpsc::UnboundedSender<(FleetId, FleetState)>,
) {
    let Context { client, namespace, controller_name, settings, term, mut authority } = context;
    let install = Arc::new(Install { namespace, controller: controller_name, settings });
    let (_watches, mut changes) = watches::start(&client, &install);
    let turns = Turns::new(install.settings.roll_patience, Instant::now());
    let mut this = Reconciler {
        writer: Writer { client, install, term },
        authority: authority.borrow_and_update().clone(),
        states,
        fleets: BTreeMap::new(),
        nodes: Nodes::new(),
        unlisted: Source::all().collect(),
        is_complete: false,
        turns,
        queue: WorkQueue::fifo(WRITERS),
    };
    let mut renewed = Instant::now();
    loop {
        let renewal = this.authority.as_ref().map(|authority| renewed + authority.renewal_interval());
        let turn = this.turns.next_deadline();
        let has_work = this.unlisted.is_empty() && this.queue.has_room() && !this.queue.is_empty();
        tokio::select! {
            order = orders.recv() => match order {
                Some(order) => this.obey(order),
                None => return,
            },
            Some(change) = changes.recv() => this.observe(change),
            ended = this.queue.wait() => {
                if let Some((fleet, written)) = ended {
                    this.finish(&fleet, written);
                }
            }
            Ok(()) = authority.changed() => {
                this.authority = authority.borrow_and_update().clone();
                this.enqueue_all();
            }
            () = sleep_until(renewal.unwrap_or(renewed)), if renewal.is_some() => {
                renewed = Instant::now();
                this.enqueue_all();
            }
            () = sleep_until(turn.unwrap_or(renewed)), if turn.is_some() => {}
            () = tokio::task::yield_now(), if has_work => this.step(),
        }
        this.turns.set_time(Instant::now());
        if this.queue.is_empty()
            && let Some(fleet) = this.turns.next()
        {
            this.enqueue(&fleet);
        }
    }
}

impl Reconciler {
    /// The fleet's entry, which is about to change.
    fn enqueue(&mut self, fleet: &FleetId) -> &mut Entry {
        self.queue.add(fleet.clone());
        self.fleets.entry(fleet.clone()).or_default()
    }

    fn enqueue_all(&mut self) {
        self.fleets.keys().for_each(|fleet| self.queue.add(fleet.clone()));
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Want { fleet, class, parameters, gateway, edge } => {
                let entry = self.enqueue(&fleet);
                // New parameters may be the fix for whatever failed.
                if entry.want.as_ref().is_none_or(|want| want.parameters != parameters) {
                    (entry.attempts, entry.not_before) = (0, None);
                }
                entry.want = Some(Want { class, parameters, gateway, edge });
            }
            Order::Unwant(fleet) => {
                let entry = self.enqueue(&fleet);
                (entry.want, entry.told, entry.not_before) = (None, None, None);
            }
            Order::Complete => {
                self.is_complete = true;
                self.enqueue_all();
            }
            Order::Seen(fleet, seen) => self.enqueue(&fleet).unseen.seen = seen,
        }
    }

    fn observe(&mut self, change: Change) {
        match change {
            Change::Applied(item) => self.insert(item),
            Change::Deleted(Item::Part(fleet, part, gone)) => {
                self.enqueue(&fleet)
                    .live
                    .parts
                    .retain(|held_part, held| *held_part != part || held.is_newer_than(&gone));
            }
            Change::Deleted(Item::Pod(fleet, name, _)) => drop(self.enqueue(&fleet).live.pods.remove(&name)),
            Change::Deleted(Item::Node(name, _)) => drop(self.nodes.remove(&name)),
            Change::Unmarked(part, held) => {
                let was_held =
                    |entry: &Entry| entry.live.parts.get(&part).is_some_and(|known| known.uid == held.uid);
                if let Some(fleet) =
                    self.fleets.iter().find(|(_, entry)| was_held(entry)).map(|(fleet, _)| fleet.clone())
                {
                    self.enqueue(&fleet).live.hold(part, held);
                }
            }
            Change::Listed(source, items) => {
                match source {
                    Source::Part(part) => {
                        self.fleets.values_mut().for_each(|entry| drop(entry.live.parts.remove(&part)))
                    }
                    Source::Pods => self.fleets.values_mut().for_each(|entry| entry.live.pods.clear()),
                    Source::Nodes => self.nodes.clear(),
                }
                items.into_iter().for_each(|item| self.insert(item));
                self.enqueue_all();
                // Before any fleet is planned, learn which of them an earlier leader left rolling.
                if self.unlisted.remove(&source) && self.unlisted.is_empty() {
                    self.turns.set_time(Instant::now());
                    for (fleet, entry) in &self.fleets {
                        self.turns.note(fleet, rollout::progress(&entry.live));
                    }
                }
            }
        }
    }

    fn insert(&mut self, item: Item) {
        match item {
            Item::Part(fleet, part, held) => self.enqueue(&fleet).live.hold(part, held),
            Item::Pod(fleet, name, pod) => {
                if self.fleets.get(&fleet).and_then(|entry| entry.live.pods.get(&name)) != Some(&pod) {
                    self.enqueue(&fleet).live.pods.insert(name, pod);
                }
            }
            Item::Node(name, addresses) => {
                if self.nodes.insert(name, addresses.clone()).is_some_and(|before| before != addresses) {
                    self.enqueue_all();
                }
            }
        }
    }

    fn finish(&mut self, fleet: &FleetId, (done, failure): Written) {
        let entry = self.enqueue(fleet);
        for done in done {
            match done {
                Done::Applied(part, held) => entry.live.hold(part, held),
                Done::Deleted(part, uid) => {
                    entry.live.parts.retain(|held_part, held| *held_part != part || held.uid != uid)
                }
                Done::Evicted => entry.unseen.evicted(),
            }
        }
        if let Some(Failure::Refused(cause) | Failure::Unavailable(cause)) = &failure {
            entry
                .trouble
                .get_or_insert_with(|| RetryLog::new(format!("provision fleet {fleet}")))
                .failed(cause);
        }
        match failure {
            Some(Failure::Refused(cause)) => entry.refusal = Some(cause),
            Some(Failure::Found(part, held)) => entry.live.hold(part, held),
            Some(Failure::Unavailable(_) | Failure::Overtaken) => {}
            None => entry.refusal = None,
        }
        entry.not_before = Some(Instant::now() + BACKOFF.pause(entry.attempts));
        entry.attempts += 1;
    }

    /// Plans the next fleet, starts its writes, and reports its state.
    fn step(&mut self) {
        self.turns.set_time(Instant::now());
        let Some(id) = self.queue.pop() else { return };
        let mut entry = self.fleets.remove(&id).unwrap_or_default();
        let mut problem = None;
        if !self.queue.is_writing(&id) {
            let plan = self.plan(&id, &mut entry);
            problem = plan.problem.clone();
            self.carry_out(&id, &mut entry, plan);
        }
        if entry.want.is_some() {
            let failure = entry.refusal.as_deref().or(problem.as_deref());
            let state = state::of(&entry.live, &self.nodes, failure);
            if entry.told.as_ref() != Some(&state) {
                // The receiver is gone only when the term is over.
                let _ = self.states.send((id.clone(), state.clone()));
                entry.told = Some(state);
            }
        }
        let is_gone = entry.live.parts.is_empty() && entry.live.pods.is_empty();
        if entry.want.is_some() || self.queue.is_writing(&id) || !is_gone || !self.is_complete {
            self.fleets.insert(id, entry);
        }
    }

    fn plan(&mut self, id: &FleetId, entry: &mut Entry) -> Plan {
        let install = &*self.writer.install;
        let (want, parameters) = match &entry.want {
            Some(want @ Want { parameters: Some(parameters), .. }) => (want, parameters),
            None if self.is_complete => return plan::removal(&entry.live),
            _ => return Plan::default(),
        };
        if parameters.is_external && want.edge.is_none() {
            return plan::removal(&entry.live);
        }
        // The garbage collector may be deleting what the Gateway owns.
        if want.gateway.as_ref().is_some_and(|(meta, _)| meta.deleting) {
            return Plan::default();
        }
        let fleet = Fleet {
            install,
            id,
            class: &want.class,
            parameters,
            gateway: want.gateway.as_ref(),
            edge: want.edge.as_ref(),
        };
        let mut plan =
            plan::upkeep(&fleet, &entry.live, self.authority.as_deref(), &self.turns, SystemTime::now());
        let now = Instant::now();
        match entry.unseen.first_due(&entry.live, install.settings.evict_after, now) {
            Some((_, due)) if due > now => self.queue.add_at(id, due),
            Some((pod, _)) => plan.writes.push(Write::Evict { uid: entry.live.pods[&pod].uid.clone(), pod }),
            None => {}
        }
        plan
    }

    fn carry_out(&mut self, id: &FleetId, entry: &mut Entry, plan: Plan) {
        let mut progress = rollout::progress(&entry.live);
        let tries = plan.tries.map(|image| (image, Stage::Trying));
        if let Some(image) = plan.awaits {
            let ahead = self.turns.ahead_of(id, &image).map(ToString::to_string);
            if self.turns.wait(id, image.clone()) {
                tracing::info!(fleet = %id, image, ahead, "waiting until the fleet ahead is Ready with the new image");
            }
        }
        // A fleet whose writes are refused gives up its turn between attempts.
        if entry.refusal.is_none() {
            progress = tries.clone().or(progress);
        }
        if plan.writes.is_empty() {
            (entry.attempts, entry.not_before, entry.refusal) = (0, None, None);
            entry.trouble.take().iter_mut().for_each(RetryLog::succeeded);
        } else if let Some(at) = entry.not_before.filter(|at| *at > Instant::now()) {
            self.queue.add_at(id, at);
        } else {
            progress = tries.or(progress);
            let (writer, id) = (self.writer.clone(), id.clone());
            let gateway = entry.want.as_ref().and_then(|want| Some(want.gateway.as_ref()?.0.clone()));
            let told = entry.refusal.clone();
            self.queue.start(id.clone(), async move {
                let (done, failure) = writer.write(&id, plan.writes).await;
                if let (Some(gateway), Some(Failure::Refused(cause))) = (gateway, &failure)
                    && told.as_ref() != Some(cause)
                {
                    writer.warn(&gateway, cause).await;
                }
                (done, failure)
            });
        }
        self.turns.note(id, progress);
    }
}
