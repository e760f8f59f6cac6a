//! Decides whether this replica serves each Envoy that connects, and which streams to end, from the ring and
//! the replica's sync state.
//!
//! An Envoy that is turned away tries the next replica, so one that comes back has probably missed its owner.
//! But its order of replicas can change in mid-lap, and a replica that took in every second visit would build
//! dedicated fleets for nothing. So an early return counts only if the owner is down. A killed owner makes for
//! a quick lap and fails that check; a silent one passes it, but costs the Envoy a connect timeout.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Ring, Settings,
    refusals::{Entry, Refusals},
};
use crate::base::{
    digest::digest,
    fleet::{FleetId, NodeId},
};

/// After the ring changes, streams stay this long, so that all replicas agree on where they go.
const SETTLING: Duration = Duration::from_secs(2);
const LONGEST_STAY: Duration = Duration::from_mins(10);
/// A stale replica looks this often whether an Envoy that keeps coming back has lost its configuration.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SyncState {
    Unsynced,
    Current,
    Stale { since: Instant },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamId(u64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Report the stream's end with [`Admission::closed`].
    Serve {
        stream: StreamId,
        only_if_empty: bool,
    },
    TurnAway(Denial),
    /// Ask again, saying whether this owner is up.
    CheckOwner(Arc<str>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Denial {
    NotOwner,
    Unsynced,
    Stale,
    TooMany,
}

struct Stream<H> {
    node: NodeId,
    /// `None` once it has been told to end.
    handle: Option<H>,
    owner: Option<Arc<str>>,
    strikes: u32,
    due: Option<Instant>,
}

/// Ends a stream by dropping its handle, `H`.
pub(crate) struct Admission<H> {
    settings: Settings,
    quarantine: Duration,
    pod: Arc<str>,
    ring: Ring,
    sync_state: SyncState,
    refusals: Refusals,
    streams: HashMap<StreamId, Stream<H>>,
    per_fleet: HashMap<FleetId, usize>,
    hand_backs: BTreeSet<(Instant, StreamId)>,
    next_slot: Option<Instant>,
    serial: u64,
}

impl<H> Admission<H> {
    pub(crate) fn new(settings: Settings, quarantine: Duration, pod: Arc<str>) -> Self {
        Self {
            settings,
            quarantine,
            pod,
            ring: Ring::new([]),
            sync_state: SyncState::Unsynced,
            refusals: Refusals::new(settings.refusal_memory, settings.max_envoys_per_fleet),
            streams: HashMap::new(),
            per_fleet: HashMap::new(),
            hand_backs: BTreeSet::new(),
            next_slot: None,
            serial: 0,
        }
    }

    pub(crate) fn decide(
        &mut self,
        node: &NodeId,
        owner_is_up: Option<bool>,
        handle: H,
        now: Instant,
    ) -> Verdict {
        let stale = match self.sync_state {
            SyncState::Unsynced => return Verdict::TurnAway(Denial::Unsynced),
            // A port that it still serves may have gone to another Gateway by now.
            SyncState::Stale { since } if now >= since + self.quarantine => {
                return Verdict::TurnAway(Denial::Stale);
            }
            SyncState::Stale { .. } => true,
            SyncState::Current => false,
        };
        if self.per_fleet.get(&node.fleet).copied().unwrap_or(0) >= self.settings.max_envoys_per_fleet {
            return Verdict::TurnAway(Denial::TooMany);
        }
        let owner = self.owner(node);
        if owner.as_ref() == Some(&self.pod) {
            return self.admit(node, handle, owner, 0, now);
        }
        let fresh = self.entry(owner.as_ref(), 0, now);
        let known = self.refusals.get(node, now).filter(|entry| entry.owner == fresh.owner);
        let entry = known.unwrap_or(fresh);
        let take_in = known.is_some()
            && match (&owner, owner_is_up) {
                _ if now >= entry.grace_ends => true,
                (Some(owner), None) => return Verdict::CheckOwner(owner.clone()),
                (Some(_), Some(up)) => !up,
                (None, _) => false,
            };
        if take_in && stale {
            self.refusals.remember(node, Entry { grace_ends: now + LOOK_AGAIN, ..entry }, now);
        }
        // An Envoy that cannot be remembered could be turned away for ever.
        if take_in || !self.refusals.remember(node, entry, now) {
            return self.admit(node, handle, owner, entry.strikes, now);
        }
        Verdict::TurnAway(if stale { Denial::Stale } else { Denial::NotOwner })
    }

    pub(crate) fn closed(&mut self, id: StreamId) {
        let Some(stream) = self.streams.remove(&id) else { return };
        if let Some(due) = stream.due {
            self.hand_backs.remove(&(due, id));
        }
        match self.per_fleet.get_mut(&stream.node.fleet) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.per_fleet.remove(&stream.node.fleet)),
        }
    }

    /// `ring` is `None` if it has not changed. A replica that stops being current lets go of every stream.
    pub(crate) fn update(&mut self, sync_state: SyncState, ring: Option<Ring>, now: Instant) {
        let before = std::mem::replace(&mut self.sync_state, sync_state);
        if before == sync_state && ring.is_none() {
            return;
        }
        if let Some(ring) = ring {
            self.ring = ring;
        }
        let lets_go = before != sync_state && sync_state != SyncState::Current;
        let mut streams = std::mem::take(&mut self.streams);
        for stream in streams.values_mut() {
            let owner = self.owner(&stream.node);
            if lets_go {
                (stream.handle, stream.due) = (None, None);
            } else if stream.handle.is_some() && owner != stream.owner {
                stream.due = (owner.as_ref() != Some(&self.pod)).then(|| now + SETTLING);
                (stream.owner, stream.strikes) = (owner, 0);
            }
        }
        self.hand_backs = streams.iter().filter_map(|(id, stream)| Some((stream.due?, *id))).collect();
        self.streams = streams;
    }

    /// When [`Self::hand_back`] next has something to do.
    pub(crate) fn next_hand_back(&self) -> Option<Instant> {
        let (due, _) = self.hand_backs.first()?;
        Some(self.next_slot.map_or(*due, |slot| slot.max(*due)))
    }

    /// Ends one stream that belongs elsewhere, if it is time. That counts as turning its Envoy away, so the
    /// Envoy comes back here, with a strike, if it cannot reach its owner.
    pub(crate) fn hand_back(&mut self, now: Instant) -> Option<NodeId> {
        self.next_hand_back().filter(|at| *at <= now)?;
        let (_, id) = self.hand_backs.pop_first()?;
        self.next_slot = Some(now + Duration::from_secs(1) / self.settings.hand_back_rate);
        let stream = self.streams.get_mut(&id)?;
        (stream.handle, stream.due) = (None, None);
        let (node, owner, strikes) = (stream.node.clone(), stream.owner.clone(), stream.strikes);
        self.refusals.remember(&node, self.entry(owner.as_ref(), strikes.saturating_add(1), now), now);
        Some(node)
    }

    /// A stale replica's ring is as old as the rest of its view, so it knows of no owner.
    fn owner(&self, node: &NodeId) -> Option<Arc<str>> {
        self.ring.owner(node).filter(|_| self.sync_state == SyncState::Current).cloned()
    }

    fn entry(&self, owner: Option<&Arc<str>>, strikes: u32, now: Instant) -> Entry {
        let owner = digest(owner.map(|owner| owner.as_bytes()));
        Entry { owner, grace_ends: now + self.settings.owner_grace, strikes }
    }

    fn admit(
        &mut self,
        node: &NodeId,
        handle: H,
        owner: Option<Arc<str>>,
        strikes: u32,
        now: Instant,
    ) -> Verdict {
        self.serial += 1;
        let id = StreamId(self.serial);
        // The other replicas must have forgotten the Envoy by then, or the first that it met would take it in.
        let first_stay = self.settings.refusal_memory + SETTLING;
        let stay = first_stay.saturating_mul(2u32.saturating_pow(strikes)).min(LONGEST_STAY.max(first_stay));
        let due = (owner.as_ref() != Some(&self.pod)).then(|| now + stay);
        self.hand_backs.extend(due.map(|due| (due, id)));
        self.streams.insert(id, Stream { node: node.clone(), handle: Some(handle), owner, strikes, due });
        *self.per_fleet.entry(node.fleet.clone()).or_default() += 1;
        Verdict::Serve { stream: id, only_if_empty: self.sync_state != SyncState::Current }
    }
}

#[cfg(test)]
mod tests;
