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
struct Gatekeeper {
    admission: Admission<Rc<()>>,
    handles: Rc<()>,
    start: Instant,
}

impl Gatekeeper {
    fn new(pods: &str) -> Self {
        let admission = Admission::new(SETTINGS, Duration::from_millis(QUARANTINE_MS), "a".into());
        let mut gatekeeper = Self { admission, handles: Rc::default(), start: Instant::now() };
        gatekeeper.set_ring(pods, 0);
        gatekeeper
    }

    fn at(&self, ms: u64) -> Instant {
        self.start + Duration::from_millis(ms)
    }

    fn set_ring(&mut self, pods: &str, ms: u64) {
        self.admission.update(SyncState::Current, Some(ring(pods)), self.at(ms));
    }

    fn knock(&mut self, node: &NodeId, owner_is_up: Option<bool>, ms: u64) -> Verdict {
        self.admission.knock(node, owner_is_up, self.handles.clone(), self.at(ms))
    }

    fn serves(&mut self, node: &NodeId, owner_is_up: Option<bool>, ms: u64) -> bool {
        matches!(self.knock(node, owner_is_up, ms), Verdict::Serve { only_if_empty: false, .. })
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
    let mut gatekeeper = Gatekeeper::new("a b");
    assert!(gatekeeper.serves(&envoy("a b", "a"), None, 0));
    assert_eq!(gatekeeper.knock(&envoy("a b", "b"), None, 0), NOT_OWNER);
    assert_eq!((gatekeeper.hand_back(), gatekeeper.open_streams()), (None, 1));
}

#[test]
fn an_early_second_visit_is_taken_in_only_if_the_owner_is_down() {
    let (mut gatekeeper, node) = (Gatekeeper::new("a b"), envoy("a b", "b"));
    gatekeeper.knock(&node, None, 0);
    assert_eq!(gatekeeper.knock(&node, None, 20), Verdict::CheckOwner("b".into()));
    assert_eq!(gatekeeper.knock(&node, Some(true), 21), NOT_OWNER);
    assert!(gatekeeper.serves(&node, Some(false), 60));
}

#[test]
fn an_envoy_that_cannot_find_an_owner_that_is_up_is_taken_in_after_the_grace() {
    let (mut gatekeeper, node) = (Gatekeeper::new("a b"), envoy("a b", "b"));
    gatekeeper.knock(&node, None, 0);
    assert_eq!(gatekeeper.knock(&node, Some(true), 499), NOT_OWNER);
    assert!(gatekeeper.serves(&node, None, 500));
}

#[test]
fn a_refusal_is_forgotten_in_time_and_when_the_owner_changes() {
    let node = envoys("a b", "b").find(|node| **ring("a b c").owner(node).unwrap() == *"c").unwrap();
    let mut gatekeeper = Gatekeeper::new("a b");
    gatekeeper.knock(&node, None, 0);
    assert_eq!(gatekeeper.knock(&node, None, 10_000), NOT_OWNER);
    gatekeeper.set_ring("a b c", 11_000);
    assert_eq!(gatekeeper.knock(&node, None, 12_000), NOT_OWNER);
}

#[test]
fn an_envoy_that_keeps_coming_back_is_handed_back_less_and_less_often() {
    let (mut gatekeeper, node) = (Gatekeeper::new("a b"), envoy("a b", "b"));
    gatekeeper.knock(&node, None, 0);
    let mut now = 0;
    let stays = [(); 8].map(|()| {
        let taken_in = now + 600;
        assert!(gatekeeper.serves(&node, None, taken_in));
        now = gatekeeper.hand_back().unwrap();
        (now - taken_in) / 1000
    });
    assert_eq!(stays, [12, 24, 48, 96, 192, 384, 600, 600]);
}

#[test]
fn a_newcomers_streams_are_handed_over_at_the_set_pace() {
    let mut gatekeeper = Gatekeeper::new("a");
    for node in envoys("a b", "a").take(5).chain(envoys("a b", "b").take(3)) {
        assert!(gatekeeper.serves(&node, None, 0));
    }
    gatekeeper.set_ring("a b", 1000);
    assert_eq!([(); 4].map(|()| gatekeeper.hand_back()), [Some(3000), Some(3020), Some(3040), None]);
    assert_eq!(gatekeeper.open_streams(), 5);
}

#[test]
fn a_stream_that_was_taken_in_stays_once_its_dead_owner_leaves_the_ring() {
    let (mut gatekeeper, node) = (Gatekeeper::new("a b"), envoy("a b", "b"));
    gatekeeper.knock(&node, None, 0);
    assert!(gatekeeper.serves(&node, Some(false), 50));
    gatekeeper.set_ring("a", 5000);
    assert_eq!((gatekeeper.hand_back(), gatekeeper.open_streams()), (None, 1));
}

#[test]
fn an_unsynced_replica_serves_nobody() {
    let (mut gatekeeper, node) = (Gatekeeper::new("a"), envoy("a", "a"));
    gatekeeper.admission.update(SyncState::Unsynced, None, gatekeeper.at(0));
    for ms in [0, 1000, 2000] {
        assert_eq!(gatekeeper.knock(&node, Some(false), ms), Verdict::TurnAway(Denial::Unsynced));
    }
}

#[test]
fn a_stale_replica_lets_go_and_is_the_last_resort_of_empty_envoys_until_the_quarantine_ends() {
    let (mut gatekeeper, node) = (Gatekeeper::new("a"), envoy("a", "a"));
    assert!(gatekeeper.serves(&node, None, 0));
    gatekeeper.admission.update(SyncState::Stale { since: gatekeeper.at(0) }, None, gatekeeper.at(0));
    assert_eq!(gatekeeper.open_streams(), 0);
    let stale = Verdict::TurnAway(Denial::Stale);
    assert_eq!(gatekeeper.knock(&node, None, 10), stale);
    assert!(matches!(gatekeeper.knock(&node, None, 600), Verdict::Serve { only_if_empty: true, .. }));
    assert_eq!(gatekeeper.knock(&node, None, 700), stale);
    assert_eq!(gatekeeper.hand_back(), Some(12_600));
    gatekeeper.knock(&node, None, QUARANTINE_MS - 1000);
    assert_eq!(gatekeeper.knock(&node, None, QUARANTINE_MS), stale);
}

#[test]
fn invented_names_fill_only_their_own_fleets_share() {
    let mut gatekeeper = Gatekeeper::new("b");
    let verdicts: Vec<_> = envoys("b", "b").take(300).map(|node| gatekeeper.knock(&node, None, 0)).collect();
    assert!(verdicts[..100].iter().all(|verdict| *verdict == NOT_OWNER));
    assert!(verdicts[200..].iter().all(|verdict| *verdict == Verdict::TurnAway(Denial::TooMany)));
    assert_eq!(gatekeeper.open_streams(), 100);
    assert_eq!(gatekeeper.knock(&"team-a/web/envoy".parse().unwrap(), None, 0), NOT_OWNER);

    let Verdict::Serve { stream, .. } = verdicts[100] else { panic!("{:?}", verdicts[100]) };
    gatekeeper.admission.closed(stream);
    let newcomer = "berth:0/newcomer".parse().unwrap();
    assert_eq!(gatekeeper.knock(&newcomer, None, 10_000), NOT_OWNER, "the old refusals have made room");
}
