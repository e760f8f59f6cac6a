//! Runs the one loop that owns the state. It takes watch events, demands for fleets and reports. On every replica it
//! publishes Envoy resources, and on the leader it also writes to Kubernetes.
//!
//! It takes all that is queued, with no fixed delay, and publishes nothing before the first sync. Serving
//! never waits for leadership or for a write.

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, MissedTickBehavior, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{Context, dns::Resolver, inspector::Question, leader::Leader, serving::Serving, state::State};
use crate::{
    k8s::{Freshness, watch::Watches},
    ports::{Memo, cache::Cache},
    replica::{
        lease::Term,
        report::{Affected, Arrival, Tally},
    },
    xds::Demand,
};

/// How long the loop translates before it publishes and looks for new events.
const SLICE: Duration = Duration::from_millis(5);
const EVENTS_AT_ONCE: usize = 1024;

pub struct Inputs {
    pub watches: Watches,
    pub cache: (Cache, Vec<Memo>),
    pub demands: mpsc::UnboundedReceiver<Demand>,
    pub leadership: watch::Receiver<Option<Term>>,
    pub members: watch::Receiver<BTreeSet<Arc<str>>>,
    pub arrivals: mpsc::UnboundedReceiver<Arrival>,
    pub questions: mpsc::Receiver<Question>,
    pub shutdown: CancellationToken,
}

pub struct Outputs {
    pub freshness: watch::Sender<Freshness>,
    pub pulse: watch::Sender<Pulse>,
}

/// The loop's word to the probes.
#[derive(Debug, Clone)]
pub struct Pulse {
    pub at: Instant,
    /// What the first sync still waits for.
    pub unsynced: Option<String>,
}

struct Engine {
    context: Arc<Context>,
    state: State,
    serving: Serving,
    /// Fed in every term and between terms, since each member's reports come whole only once.
    tally: Tally,
    affected: Affected,
    leader: Option<Leader>,
}

pub async fn run(context: Context, inputs: Inputs, outputs: Outputs) {
    let Inputs {
        mut watches,
        cache,
        mut demands,
        mut leadership,
        mut members,
        mut arrivals,
        mut questions,
        shutdown,
    } = inputs;
    let context = Arc::new(context);
    let mut engine = Engine {
        state: State::new(context.translate.clone(), cache),
        serving: Serving::new(context.collections.clone()),
        tally: Tally::default(),
        affected: Affected::default(),
        leader: None,
        context,
    };
    let mut tick = tokio::time::interval(Duration::from_secs(1));
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut events = Vec::new();
    let (mut resolver, mut answers) = (Resolver::new(), Vec::new());
    loop {
        let busy = engine.state.has_work() || engine.leader.as_ref().is_some_and(Leader::has_work);
        let release = OptionFuture::from(engine.state.next_release().map(sleep_until));
        tokio::select! {
            () = shutdown.cancelled() => return,
            _ = tick.tick() => {
                engine.tick();
                outputs.pulse.send_replace(Pulse { at: Instant::now(), unsynced: engine.state.unsynced() });
            }
            _ = watches.events.recv_many(&mut events, EVENTS_AT_ONCE) => {
                events.drain(..).for_each(|event| engine.state.apply(event));
            }
            _ = resolver.answers.recv_many(&mut answers, EVENTS_AT_ONCE) => {
                for (name, answer) in answers.drain(..) {
                    let effects = engine.state.translator.answer(name, answer);
                    engine.state.absorb(effects);
                }
            }
            Some(demand) = demands.recv(), if engine.state.is_synced() => {
                engine.serving.demand(demand, &mut engine.state);
            }
            Some(arrival) = arrivals.recv() => {
                let queued = std::iter::from_fn(|| arrivals.try_recv().ok()).take(EVENTS_AT_ONCE);
                for arrival in [arrival].into_iter().chain(queued) {
                    engine.tally.apply(arrival, &mut engine.affected);
                }
            }
            Some(question) = questions.recv() => question.answer(&engine.state, &engine.serving),
            Ok(()) = members.changed() => {
                engine.tally.set_members(members.borrow_and_update().clone(), &mut engine.affected);
            }
            Ok(()) = leadership.changed() => engine.lead(leadership.borrow_and_update().clone()),
            wake = async { match &mut engine.leader { Some(leader) => leader.wait().await, None => pending().await } } => {
                if let Some(leader) = &mut engine.leader {
                    leader.wake(wake, &mut engine.state);
                }
            }
            Some(()) = release => {}
            () = tokio::task::yield_now(), if busy => {}
        }
        engine.advance(&watches);
        let is_starting = !engine.state.is_synced();
        engine.state.names.drain(..).for_each(|(name, wanted)| resolver.follow(name, wanted, is_starting));
        let freshness = engine.state.freshness();
        if outputs.freshness.send_if_modified(|told| std::mem::replace(told, freshness) != freshness) {
            tracing::info!(?freshness, "the watches changed state");
            outputs.pulse.send_replace(Pulse { at: Instant::now(), unsynced: engine.state.unsynced() });
        }
    }
}

impl Engine {
    fn lead(&mut self, term: Option<Term>) {
        if self.leader.take().is_some() {
            self.state.forget_term();
        }
        self.leader = term.map(|term| Leader::new(self.context.clone(), term, &self.state));
    }

    fn tick(&mut self) {
        self.state.expire(self.context.settings.quarantine);
        self.state.record_metrics();
        if let Some(leader) = &mut self.leader {
            leader.tick(&self.state);
        }
    }

    /// Moves what has changed along the pipeline. Envoy's configuration goes first.
    fn advance(&mut self, watches: &Watches) {
        let until = Instant::now() + SLICE;
        loop {
            let more = self.state.resolve_next();
            self.serving.follow(&mut self.state);
            if !more || Instant::now() >= until {
                break;
            }
        }
        self.serving.publish(&mut self.state);
        let (changes, affected) = (self.state.take_changes(), std::mem::take(&mut self.affected));
        if let Some(leader) = &mut self.leader {
            leader.note(changes, affected, &self.state);
            leader.work(&mut self.state, &self.tally, Instant::now() + SLICE);
        }
        self.state.take_interests().into_iter().for_each(|(object, wanted)| watches.follow(object, wanted));
    }
}
