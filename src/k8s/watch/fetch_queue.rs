//! The order in which on-demand objects are fetched. Namespaces take turns, and none can take all the connections.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use crate::base::key::ObjectKey;

const AT_ONCE: usize = 32;
const AT_ONCE_PER_NAMESPACE: usize = 4;

#[derive(Default)]
pub(super) struct FetchQueue {
    /// The namespaces that have something waiting.
    turns: VecDeque<Arc<str>>,
    waiting: HashMap<Arc<str>, VecDeque<ObjectKey>>,
    queued: HashSet<ObjectKey>,
    fetching: Vec<ObjectKey>,
}

impl FetchQueue {
    pub(super) fn push(&mut self, key: ObjectKey) {
        if self.queued.insert(key.clone()) {
            let waiting = self.waiting.entry(key.namespace.clone()).or_default();
            self.turns.extend(waiting.is_empty().then(|| key.namespace.clone()));
            waiting.push_back(key);
        }
    }

    /// The next to fetch, which counts as under way until [`FetchQueue::finish`].
    ///
    /// An object has one fetch at a time, or an older answer could overtake a newer one.
    pub(super) fn start(&mut self) -> Option<ObjectKey> {
        if self.fetching.len() >= AT_ONCE {
            return None;
        }
        let (turn, position) = self.turns.iter().enumerate().find_map(|(turn, namespace)| {
            let under_way = self.fetching.iter().filter(|key| key.namespace == *namespace).count();
            let position = self.waiting[namespace].iter().position(|key| !self.fetching.contains(key))?;
            (under_way < AT_ONCE_PER_NAMESPACE).then_some((turn, position))
        })?;
        let namespace = self.turns.remove(turn)?;
        let waiting = self.waiting.get_mut(&namespace)?;
        let key = waiting.remove(position)?;
        if waiting.is_empty() {
            self.waiting.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        self.queued.remove(&key);
        self.fetching.push(key.clone());
        Some(key)
    }

    pub(super) fn finish(&mut self, key: &ObjectKey) {
        self.fetching.retain(|fetching| fetching != key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(queue: &mut FetchQueue) -> Vec<String> {
        std::iter::from_fn(|| queue.start()).map(|key| key.to_string()).collect()
    }

    #[test]
    fn a_namespace_whose_fetches_hang_delays_no_other() {
        let mut queue = FetchQueue::default();
        (0..1000).for_each(|number| queue.push(ObjectKey::new("a", number.to_string())));
        queue.push(ObjectKey::new("z", "0"));
        assert_eq!(started(&mut queue), ["a/0", "z/0", "a/1", "a/2", "a/3"]);
        queue.push(ObjectKey::new("y", "0"));
        assert_eq!(started(&mut queue), ["y/0"]);
        queue.finish(&ObjectKey::new("a", "1"));
        assert_eq!(started(&mut queue), ["a/4"]);
    }

    #[test]
    fn an_object_that_changes_during_its_fetch_is_fetched_once_more_afterwards() {
        let (mut queue, key) = (FetchQueue::default(), ObjectKey::new("a", "0"));
        queue.push(key.clone());
        assert_eq!(started(&mut queue), ["a/0"]);
        (0..2).for_each(|_| queue.push(key.clone()));
        assert!(started(&mut queue).is_empty());
        for expected in [vec!["a/0"], vec![]] {
            queue.finish(&key);
            assert_eq!(started(&mut queue), expected);
        }
    }

    #[test]
    fn many_namespaces_together_are_capped() {
        let mut queue = FetchQueue::default();
        (0..1000).for_each(|number| queue.push(ObjectKey::new(number.to_string(), "0")));
        assert_eq!(started(&mut queue).len(), AT_ONCE);
    }
}
