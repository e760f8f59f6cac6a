//! Answers the inspection endpoint's questions with copies of the loop's state.
//!
//! The loop only copies pointers, or builds one Gateway. Comparing, printing and encoding are the asker's work.

use tokio::sync::{mpsc, oneshot};

use super::{serving::Serving, state::State};
use crate::{
    base::{fleet::FleetId, key::ObjectKey},
    ports::{Released, Slot},
    translate::envoy::Resource,
};

pub struct Question(Box<Answer>);

type Answer = dyn FnOnce(&State, &Serving) + Send;

impl Question {
    pub(super) fn answer(self, state: &State, serving: &Serving) {
        self.0(state, serving);
    }
}

pub struct Configuration {
    pub fleet: FleetId,
    /// Whether this replica holds these resources for an Envoy, or built them only to answer.
    pub served: bool,
    pub resources: Vec<Resource>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoConfiguration {
    #[error("there is no such Gateway, or it is not this controller's")]
    Unknown,
    #[error("it has not been given a port, and `berth status` says why")]
    Unplaced,
    #[error("it has not been translated yet")]
    Untranslated,
}

/// Each answer is `None` before the first sync, and after shutdown.
#[derive(Clone)]
pub struct Inspector(mpsc::Sender<Question>);

impl Inspector {
    pub fn new() -> (Self, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(1);
        (Self(sender), questions)
    }

    async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State, &Serving) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let question = Question(Box::new(move |state, serving| {
            if state.is_synced() && !reply.is_closed() {
                let _ = reply.send(read(state, serving));
            }
        }));
        self.0.send(question).await.ok()?;
        answer.await.ok()
    }

    /// The Gateways that have a listener here or an entry at any edge, each with its fleet and the stamp that Envoys should
    /// repeat.
    pub(crate) async fn stamps(&self) -> Option<Vec<(FleetId, ObjectKey, u64)>> {
        self.ask(|state, serving| {
            let built =
                serving.placements().iter().flat_map(|(key, all)| all.iter().map(move |it| (key, it)));
            let stamps = built.filter_map(|(key, placement)| {
                let resolved = state.translator.resolved_on(key, &placement.fleet)?;
                let listens = resolved.served.iter().any(|port| placement.ports.contains_key(port));
                listens.then(|| (placement.fleet.clone(), key.clone(), resolved.stamp))
            });
            let at_edges = state.edges.tables().flat_map(|(class, table)| {
                let fleet = FleetId::Edge(class.clone());
                table
                    .entries()
                    .filter_map(move |(key, _)| Some((fleet.clone(), key.clone(), table.stamp(key)?)))
            });
            stamps.chain(at_edges).collect()
        })
        .await
    }

    pub async fn quarantined(&self) -> Option<Vec<(Slot, Released)>> {
        self.ask(|state, _| {
            state.ledger.quarantined().map(|(slot, released)| (slot.clone(), released.clone())).collect()
        })
        .await
    }

    /// Any replica can answer, since each would build the same bytes.
    pub(crate) async fn configuration(
        &self,
        key: ObjectKey,
    ) -> Option<Result<Configuration, NoConfiguration>> {
        self.ask(move |state, serving| {
            let current = state.ledger.placement(&key);
            let mut built = serving.placements().get(&key).into_iter().flatten();
            let served = built.find(|built| current.as_ref().is_none_or(|it| it.fleet == built.fleet));
            let placement = match (served, state.translator.resolved(&key)) {
                (Some(placement), _) => placement.clone(),
                (None, Some(_)) => current.ok_or(NoConfiguration::Unplaced)?,
                (None, None) => return Err(NoConfiguration::Unknown),
            };
            let config = state
                .translator
                .peek(&key, &placement.fleet, &placement.ports)
                .ok_or(NoConfiguration::Untranslated)?;
            Ok(Configuration {
                fleet: placement.fleet,
                served: served.is_some(),
                resources: config.resources,
            })
        })
        .await
    }
}
