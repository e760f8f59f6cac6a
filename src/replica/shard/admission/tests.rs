//! Tests of which Envoys a replica admits, turns away and hands back.

use std::rc::Rc;

use super::*;

const SETTINGS: Settings = Settings {
    refusal_memory: Duration::from_secs(10),
    owner_grace: Duration::from_millis(500),
    hand_back_rate: 50,
    max_envoys_per_fleet: 100,
};
const QUARANTINE_MS: u64 = 3_600_000;
const NOT_OWNER: Verdict = Verdict::TurnAway(Denial::NotOwner);

fn ring(pods: &str) -> Ring {
    Ring::new(pods.split_whitespace().map(Arc::from))
}

/// Envoys of one shared fleet that `owner` owns on the ring of `pods`.
fn envoys(pods: &str, owner: &'static str) -> impl Iterator<Item = NodeId> + use<> {
    let ring = ring(pods);
    let all = (0..).map(|index| format!("berth:0/envoy-{index}").parse().unwrap());
    all.filter(move |node| **ring.owner(node).unwrap() == *owner)
}

fn envoy(pods: &str, owner: &'static str) -> NodeId {
    envoys(pods, owner).next().unwrap()
}

/// Replica `a`, with times in milliseconds.
struct Replica {
    admission: Admission<Rc<()>>,
    handles: Rc<()>,
    start: Instant,
}

impl Replica {
    fn new(pods: &str) -> Self {
        let admission = Admission::new(SETTINGS, Duration::from_millis(QUARANTINE_MS), "a".into());
        let mut replica = Self { admission, handles: Rc::default(), start: Instant::now() };
        replica.set_ring(pods, 0);
        replica
    }

    fn at(&self, ms: u64) -> Instant {
        self.start + Duration::from_millis(ms)
    }

    fn set_ring(&mut self, pods: &str, ms: u64) {
        self.admission.update(SyncState::Current, Some(ring(pods)), self.at(ms));
    }

    fn connect(&mut self, node: &NodeId, owner_is_up: Option<bool>, ms: u64) -> Verdict {
        self.admission.decide(node, owner_is_up, self.handles.clone(), self.at(ms))
    }

    fn serves(&mut self, node: &NodeId, owner_is_up: Option<bool>, ms: u64) -> bool {
        matches!(self.connect(node, owner_is_up, ms), Verdict::Serve { only_if_empty: false, .. })
    }

    fn open_streams(&self) -> usize {
        Rc::strong_count(&self.handles) - 1
    }

    /// Carries out the next hand-back, and returns its time.
    fn hand_back(&mut self) -> Option<u64> {
        let at = self.admission.next_hand_back()?;
        assert_eq!(self.admission.hand_back(at - Duration::from_millis(1)), None);
        self.admission.hand_back(at).unwrap();
        Some((at - self.start).as_millis() as u64)
    }
}

#[test]
fn its_own_envoy_is_served_and_kept_and_anothers_is_turned_away() {
    let mut replica = Replica::new("a b");
    assert!(replica.serves(&envoy("a b", "a"), None, 0));
    assert_eq!(replica.connect(&envoy("a b", "b"), None, 0), NOT_OWNER);
    assert_eq!((replica.hand_back(), replica.open_streams()), (None, 1));
}

#[test]
fn an_early_second_visit_is_taken_in_only_if_the_owner_is_down() {
    let (mut replica, node) = (Replica::new("a b"), envoy("a b", "b"));
    replica.connect(&node, None, 0);
    assert_eq!(replica.connect(&node, None, 20), Verdict::CheckOwner("b".into()));
    assert_eq!(replica.connect(&node, Some(true), 21), NOT_OWNER);
    assert!(replica.serves(&node, Some(false), 60));
}

#[test]
fn an_envoy_that_cannot_find_an_owner_that_is_up_is_taken_in_after_the_grace() {
    let (mut replica, node) = (Replica::new("a b"), envoy("a b", "b"));
    replica.connect(&node, None, 0);
    assert_eq!(replica.connect(&node, Some(true), 499), NOT_OWNER);
    assert!(replica.serves(&node, None, 500));
}

#[test]
fn a_refusal_is_forgotten_in_time_and_when_the_owner_changes() {
    let node = envoys("a b", "b").find(|node| **ring("a b c").owner(node).unwrap() == *"c").unwrap();
    let mut replica = Replica::new("a b");
    replica.connect(&node, None, 0);
    assert_eq!(replica.connect(&node, None, 10_000), NOT_OWNER);
    replica.set_ring("a b c", 11_000);
    assert_eq!(replica.connect(&node, None, 12_000), NOT_OWNER);
}

#[test]
fn an_envoy_that_keeps_coming_back_is_handed_back_less_and_less_often() {
    let (mut replica, node) = (Replica::new("a b"), envoy("a b", "b"));
    replica.connect(&node, None, 0);
    let mut now = 0;
    let stays = [(); 8].map(|()| {
        let taken_in = now + 600;
        assert!(replica.serves(&node, None, taken_in));
        now = replica.hand_back().unwrap();
        (now - taken_in) / 1000
    });
    assert_eq!(stays, [12, 24, 48, 96, 192, 384, 600, 600]);
}

#[test]
fn a_newcomers_streams_are_handed_over_at_the_set_pace() {
    let mut replica = Replica::new("a");
    for node in envoys("a b", "a").take(5).chain(envoys("a b", "b").take(3)) {
        assert!(replica.serves(&node, None, 0));
    }
    replica.set_ring("a b", 1000);
    assert_eq!([(); 4].map(|()| replica.hand_back()), [Some(3000), Some(3020), Some(3040), None]);
    assert_eq!(replica.open_streams(), 5);
}

#[test]
fn a_stream_that_was_taken_in_stays_once_its_dead_owner_leaves_the_ring() {
    let (mut replica, node) = (Replica::new("a b"), envoy("a b", "b"));
    replica.connect(&node, None, 0);
    assert!(replica.serves(&node, Some(false), 50));
    replica.set_ring("a", 5000);
    assert_eq!((replica.hand_back(), replica.open_streams()), (None, 1));
}

#[test]
fn an_unsynced_replica_serves_nobody() {
    let (mut replica, node) = (Replica::new("a"), envoy("a", "a"));
    replica.admission.update(SyncState::Unsynced, None, replica.at(0));
    for ms in [0, 1000, 2000] {
        assert_eq!(replica.connect(&node, Some(false), ms), Verdict::TurnAway(Denial::Unsynced));
    }
}

#[test]
fn a_stale_replica_lets_go_and_is_the_last_resort_of_empty_envoys_until_the_quarantine_ends() {
    let (mut replica, node) = (Replica::new("a"), envoy("a", "a"));
    assert!(replica.serves(&node, None, 0));
    replica.admission.update(SyncState::Stale { since: replica.at(0) }, None, replica.at(0));
    assert_eq!(replica.open_streams(), 0);
    let stale = Verdict::TurnAway(Denial::Stale);
    assert_eq!(replica.connect(&node, None, 10), stale);
    assert!(matches!(replica.connect(&node, None, 600), Verdict::Serve { only_if_empty: true, .. }));
    assert_eq!(replica.connect(&node, None, 700), stale);
    assert_eq!(replica.hand_back(), Some(12_600));
    replica.connect(&node, None, QUARANTINE_MS - 1000);
    assert_eq!(replica.connect(&node, None, QUARANTINE_MS), stale);
}

#[test]
fn invented_names_fill_only_their_own_fleets_share() {
    let mut replica = Replica::new("b");
    let verdicts: Vec<_> = envoys("b", "b").take(300).map(|node| replica.connect(&node, None, 0)).collect();
    assert!(verdicts[..100].iter().all(|verdict| *verdict == NOT_OWNER));
    assert!(verdicts[200..].iter().all(|verdict| *verdict == Verdict::TurnAway(Denial::TooMany)));
    assert_eq!(replica.open_streams(), 100);
    assert_eq!(replica.connect(&"team-a/web/envoy".parse().unwrap(), None, 0), NOT_OWNER);

    let Verdict::Serve { stream, .. } = verdicts[100] else { panic!("{:?}", verdicts[100]) };
    replica.admission.closed(stream);
    let newcomer = "berth:0/newcomer".parse().unwrap();
    assert_eq!(replica.connect(&newcomer, None, 10_000), NOT_OWNER, "the old refusals have made room");
}
