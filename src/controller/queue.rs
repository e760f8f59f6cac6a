//! A queue in which namespaces take turns, so that one tenant's churn delays nobody else.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    hash::Hash,
    sync::Arc,
};

/// A start queues every object, and most of that room is not needed again.
const KEPT_ROOM: usize = 256;

/// An item is in it at most once.
#[derive(Debug)]
pub(super) struct FairQueue<T> {
    turns: VecDeque<Arc<str>>,
    lanes: HashMap<Arc<str>, VecDeque<T>>,
    /// A lane may still hold an item that was taken out of turn. This set is the truth.
    queued: HashSet<T>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { turns: VecDeque::new(), lanes: HashMap::new(), queued: HashSet::new() }
    }
}

impl<T: Clone + Eq + Hash> FairQueue<T> {
    pub(super) fn push(&mut self, namespace: Arc<str>, item: T) {
        if self.queued.insert(item.clone()) {
            let lane = self.lanes.entry(namespace.clone()).or_default();
            if lane.is_empty() {
                self.turns.push_back(namespace);
            }
            lane.push_back(item);
        }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        loop {
            let namespace = self.turns.pop_front()?;
            let lane = self.lanes.get_mut(&namespace)?;
            let item = lane.pop_front();
            if lane.is_empty() {
                self.lanes.remove(&namespace);
            } else {
                self.turns.push_back(namespace);
            }
            if self.turns.is_empty() {
                self.turns.shrink_to(KEPT_ROOM);
                self.lanes.shrink_to(KEPT_ROOM);
                self.queued.shrink_to(KEPT_ROOM);
            }
            if let Some(item) = item.filter(|item| self.queued.remove(item)) {
                return Some(item);
            }
        }
    }

    /// Takes an item out of turn. Returns whether it was queued.
    pub(super) fn take(&mut self, item: &T) -> bool {
        self.queued.remove(item)
    }

    pub(super) fn contains(&self, item: &T) -> bool {
        self.queued.contains(item)
    }

    pub(super) fn len(&self) -> usize {
        self.queued.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(items: &[&'static str]) -> FairQueue<&'static str> {
        let mut queue = FairQueue::default();
        items.iter().for_each(|item| queue.push(item[..1].into(), *item));
        queue
    }

    fn drain(mut queue: FairQueue<&'static str>) -> Vec<&'static str> {
        std::iter::from_fn(|| queue.pop()).collect()
    }

    #[test]
    fn a_quiet_namespace_waits_for_one_item_of_a_busy_one() {
        assert_eq!(drain(queue(&["a1", "a2", "a3", "a1", "b1"])), ["a1", "b1", "a2", "a3"]);
    }

    #[test]
    fn an_item_taken_out_of_turn_comes_back_only_if_pushed_again() {
        let mut queue = queue(&["a1", "a2", "a3"]);
        assert!(queue.take(&"a1") && queue.take(&"a2") && !queue.take(&"a2"));
        queue.push("a".into(), "a2");
        assert_eq!(drain(queue), ["a2", "a3"]);
    }
}
