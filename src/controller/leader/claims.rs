//! Makes, keeps and releases HostnameClaims. They have a queue of their own, so that none waits behind statuses.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::api::Preconditions;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{
    WRITES_AT_ONCE,
    attempts::{self, Aspect, Attempts, Gate},
    writes::{WriteError, Writer},
};
use crate::{
    api::{Kind, ObjectRef, hostname_claim::Claimable},
    base::{digest::digest, key::ObjectKey},
    controller::{state::State, work_queue::WorkQueue},
    ports::Outcome,
    translate::{ClaimAction, ClaimStep, ClaimWrite},
};

/// Before another look at a name that waits for the watch to show another's claim.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);

/// A name, after the namespace whose turn it takes.
type Key = (Arc<str>, Claimable);

/// The basis of a write, and its result.
type Written = (u64, Result<Outcome, WriteError>);

pub(super) struct Claims {
    queue: WorkQueue<Key, Written>,
    attempts: Attempts,
    /// The new claims that the watch has not shown yet, each with its namespace.
    unseen: HashMap<Claimable, Arc<str>>,
}

impl Claims {
    pub(super) fn new(state: &State) -> Self {
        let queue = WorkQueue::fair(WRITES_AT_ONCE, |(namespace, _): &Key| namespace.clone());
        let mut claims = Self { queue, attempts: Attempts::default(), unseen: HashMap::new() };
        claims.note(state.translator.claim_targets(), state);
        claims
    }

    pub(super) fn note(&mut self, names: impl IntoIterator<Item = Claimable>, state: &State) {
        for claimed in names {
            let holder = state.translator.index().claims().at(&claimed).first();
            if holder.is_some() {
                self.unseen.remove(&claimed);
            }
            let asker = || Some(state.translator.first_want(&claimed)?.namespace.clone());
            let namespace = holder.and_then(|it| it.ownership.namespace.clone()).or_else(asker);
            self.queue.add((namespace.unwrap_or_default(), claimed));
        }
    }

    pub(super) fn has_work(&self) -> bool {
        self.queue.has_room() && !self.queue.is_empty()
    }

    /// Ends when a write has, or a name is due. It is cancel safe.
    pub(super) async fn wait(&mut self) {
        let Some(((_, claimed), (basis, result))) = self.queue.wait().await else { return };
        let repeats = self.attempts.finish(&subject(&claimed), Aspect::Claim, basis, &result);
        if !attempts::changed_object(&result) {
            self.unseen.remove(&claimed);
        }
        let Err(error) = result else { return };
        error.fault().count();
        if !error.is_outdated() && repeats.is_power_of_two() {
            warn!(scope = %claimed.scope, name = %claimed.name, %error, "cannot write a HostnameClaim; still trying");
        }
    }

    pub(super) fn work(&mut self, state: &mut State, writer: &Writer, until: Instant) {
        while self.has_work() && Instant::now() < until {
            if let Some(key) = self.queue.pop().filter(|key| !self.queue.is_writing(key)) {
                self.attend(key, state, writer);
            }
        }
    }

    fn attend(&mut self, key: Key, state: &mut State, writer: &Writer) {
        let (claimed, now) = (&key.1, Timestamp::now());
        // A port's claim is rewritten to what its Gateway wants, which must rest on the claim as it is.
        if claimed.is_port() {
            state.translator.gateways_wanting(claimed).to_vec().iter().for_each(|it| state.settle(it));
        }
        let write = match state.translator.claim_step(claimed, now, self.unseen.iter()) {
            Some(ClaimStep::Write(write)) => write,
            step => {
                self.attempts.clear(&subject(claimed), Aspect::Claim);
                self.unseen.remove(claimed);
                if let Some(ClaimStep::Wait(end)) = step {
                    let left = Duration::try_from(end.duration_since(now)).unwrap_or_default();
                    self.queue
                        .add_at(&key, Instant::now() + left.clamp(SHORTEST_WAIT, Duration::from_hours(1)));
                }
                return;
            }
        };
        let ClaimWrite { target, action } = write;
        let seen = state.translator.index().object(target.kind, &target.key);
        let basis = digest([&*target.key.name, seen.map_or("", |it| &it.meta.resource_version)]);
        if let Gate::AwaitWatch(until) | Gate::BackOff(until) =
            self.attempts.gate(&subject(claimed), Aspect::Claim, basis)
        {
            return self.queue.add_at(&key, until);
        }
        if let ClaimAction::Create(_, Some(namespace)) = &action {
            self.unseen.insert(claimed.clone(), namespace.clone());
        }
        debug!(object = %target, ?action, "writing");
        let writer = writer.clone();
        self.queue
            .start(key, async move { (basis, send(&writer, &target, action).await.map(|()| Outcome::Done)) });
    }
}

async fn send(writer: &Writer, target: &ObjectRef, action: ClaimAction) -> Result<(), WriteError> {
    match action {
        ClaimAction::Create(object, _) => writer.create(target, &object).await,
        ClaimAction::Patch(patch) => writer.patch(target, &patch).await,
        ClaimAction::Delete(version) => {
            let unchanged = Preconditions { uid: None, resource_version: Some(version.into()) };
            writer.delete(target, Some(unchanged)).await.map(drop)
        }
    }
}

/// Stands for all the claims on a name.
fn subject(claimed: &Claimable) -> ObjectRef {
    ObjectRef::new(Kind::HostnameClaim, ObjectKey::cluster_scoped(claimed.object_name()))
}
