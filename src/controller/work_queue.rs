//! A reconciler's work queue: the keys to look at now, those to look at later, and those being written.
//!
//! It holds only keys, so what to write is decided from the state at the moment when a key's turn comes.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    future::pending,
    hash::Hash,
    sync::Arc,
};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::queue::FairQueue;

/// A write for a key `K` ends with a `T`. Dropping the queue aborts its writes.
pub(super) struct WorkQueue<K, T> {
    ready: FairQueue<K>,
    lane_of: fn(&K) -> Arc<str>,
    delayed: BTreeSet<(Instant, K)>,
    delayed_until: HashMap<K, Instant>,
    writing: HashSet<K>,
    writes: JoinSet<(K, T)>,
    max_writes: usize,
}

impl<K: Clone + Ord + Hash + Send + 'static, T: Send + 'static> WorkQueue<K, T> {
    /// Keys come out in the order in which they were added.
    pub(super) fn fifo(max_writes: usize) -> Self {
        Self::fair(max_writes, |_| Arc::default())
    }

    /// Lanes take turns, and each lane's keys come out in the order in which they were added.
    pub(super) fn fair(max_writes: usize, lane_of: fn(&K) -> Arc<str>) -> Self {
        Self {
            ready: FairQueue::default(),
            lane_of,
            delayed: BTreeSet::new(),
            delayed_until: HashMap::new(),
            writing: HashSet::new(),
            writes: JoinSet::new(),
            max_writes,
        }
    }

    /// A key that is already queued keeps its place.
    pub(super) fn add(&mut self, key: K) {
        self.ready.push((self.lane_of)(&key), key);
    }

    /// Only a key's earliest time is kept, so each look at the key must ask again for any later one.
    pub(super) fn add_at(&mut self, key: &K, at: Instant) {
        if self.delayed_until.get(key).is_none_or(|set| at < *set) {
            if let Some(later) = self.delayed_until.insert(key.clone(), at) {
                self.delayed.remove(&(later, key.clone()));
            }
            self.delayed.insert((at, key.clone()));
        }
    }

    /// The key may have a write under way. See [`Self::is_writing`].
    pub(super) fn pop(&mut self) -> Option<K> {
        self.ready.pop()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    /// Whether another write may start.
    pub(super) fn has_room(&self) -> bool {
        self.writing.len() < self.max_writes
    }

    pub(super) fn is_writing(&self, key: &K) -> bool {
        self.writing.contains(key)
    }

    /// There must be room, and no other write of the key under way. The key is added again when the write ends.
    pub(super) fn start(&mut self, key: K, write: impl Future<Output = T> + Send + 'static) {
        debug_assert!(self.has_room() && !self.is_writing(&key));
        self.writing.insert(key.clone());
        self.writes.spawn(async move { (key, write.await) });
    }

    /// Waits until a write ends, and gives its result, or until delayed keys are due. It is cancel safe.
    pub(super) async fn wait(&mut self) -> Option<(K, T)> {
        let due = self.delayed.first().map(|(at, _)| *at);
        tokio::select! {
            Some(ended) = self.writes.join_next() => {
                let (key, result) = ended.expect("a write does not panic, and is aborted only with the queue");
                self.writing.remove(&key);
                self.add(key.clone());
                Some((key, result))
            }
            () = async { match due { Some(at) => sleep_until(at).await, None => pending().await } } => {
                self.add_due();
                None
            }
        }
    }

    fn add_due(&mut self) {
        while self.delayed.first().is_some_and(|(at, _)| *at <= Instant::now())
            && let Some((_, key)) = self.delayed.pop_first()
        {
            self.delayed_until.remove(&key);
            self.add(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    type Queue = WorkQueue<&'static str, ()>;

    fn drain(queue: &mut Queue) -> Vec<&'static str> {
        std::iter::from_fn(|| queue.pop()).collect()
    }

    #[test]
    fn a_key_is_queued_once_and_lanes_take_turns() {
        let by_letter = Queue::fair(1, |key| key[..1].into());
        for (mut queue, order) in [(Queue::fifo(1), ["a1", "a2", "b1"]), (by_letter, ["a1", "b1", "a2"])] {
            ["a1", "a2", "a1", "b1"].into_iter().for_each(|key| queue.add(key));
            assert_eq!(drain(&mut queue), order);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_delayed_key_comes_once_at_its_earliest_time() {
        let (mut queue, start) = (Queue::fifo(1), Instant::now());
        for (key, seconds) in [("a", 3), ("a", 1), ("a", 4), ("b", 2)] {
            queue.add_at(&key, start + SECOND * seconds);
        }
        for (key, seconds) in [("a", 1), ("b", 2)] {
            assert!(queue.is_empty());
            assert_eq!(queue.wait().await, None);
            assert_eq!((drain(&mut queue), start.elapsed()), (vec![key], SECOND * seconds));
        }
        assert!(timeout(SECOND * 10, queue.wait()).await.is_err());

        queue.add_at(&"a", Instant::now() + SECOND);
        assert_eq!(timeout(SECOND * 2, queue.wait()).await, Ok(None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_takes_room_until_it_ends_and_then_its_key_comes_back() {
        let mut queue = Queue::fifo(2);
        queue.start("slow", pending());
        queue.start("quick", sleep(SECOND));
        assert!(!queue.has_room() && queue.is_writing(&"quick") && queue.is_empty());
        assert_eq!(queue.wait().await, Some(("quick", ())));
        assert!(queue.has_room() && !queue.is_writing(&"quick") && queue.is_writing(&"slow"));
        assert_eq!(drain(&mut queue), ["quick"]);
    }
}
