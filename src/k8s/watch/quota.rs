//! Limits the memory that one namespace's large Secrets, or its large ConfigMaps, take in a replica.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::Value;

use crate::base::key::ObjectKey;

/// Smaller objects are not counted, so that a namespace may keep the certificates of a whole cluster.
const LARGE: usize = 32 << 10;
const PER_NAMESPACE: usize = 64 << 20;
/// What an entry takes apart from its text.
const ENTRY_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error(
    "would take the namespace's objects of this kind that are in use and larger than {} KiB past {} MiB",
    LARGE >> 10,
    PER_NAMESPACE >> 20
)]
pub(super) struct Exceeded;

/// Sizes by object.
#[derive(Default)]
struct Usage {
    held: BTreeMap<ObjectKey, usize>,
    refused: BTreeMap<ObjectKey, usize>,
}

impl Usage {
    fn room(&self) -> usize {
        PER_NAMESPACE - self.held.values().sum::<usize>()
    }
}

#[derive(Default)]
pub(super) struct Quota(HashMap<Arc<str>, Usage>);

/// Of a Secret's or a ConfigMap's data, as the API server sends it.
pub(super) fn size(object: &Value) -> usize {
    let entries = ["data", "binaryData"].into_iter().filter_map(|field| object[field].as_object()).flatten();
    entries.map(|(key, value)| ENTRY_BYTES + key.len() + value.as_str().map_or(0, str::len)).sum()
}

impl Quota {
    /// Notes an object's present size. What is held is never refused in favour of another.
    pub(super) fn set(&mut self, key: &ObjectKey, size: usize) -> Result<(), Exceeded> {
        self.release(key);
        if size <= LARGE {
            return Ok(());
        }
        let usage = self.0.entry(key.namespace.clone()).or_default();
        if size > usage.room() {
            usage.refused.insert(key.clone(), size);
            return Err(Exceeded);
        }
        usage.held.insert(key.clone(), size);
        Ok(())
    }

    pub(super) fn release(&mut self, key: &ObjectKey) {
        let Some(usage) = self.0.get_mut(&key.namespace) else { return };
        usage.held.remove(key);
        usage.refused.remove(key);
        if usage.held.is_empty() && usage.refused.is_empty() {
            self.0.remove(&key.namespace);
        }
    }

    /// An object that was refused, and for which there is room now.
    pub(crate) fn fitting(&self, namespace: &str) -> Option<ObjectKey> {
        let usage = self.0.get(namespace)?;
        let room = usage.room();
        usage.refused.iter().find(|(_, size)| **size <= room).map(|(key, _)| key.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_large_object_that_does_not_fit_its_own_namespace_is_refused_until_there_is_room() {
        let mut quota = Quota::default();
        let [old, new, small] = ["old", "new", "small"].map(|name| ObjectKey::new("a", name));
        assert!(quota.set(&old, PER_NAMESPACE).is_ok() && quota.set(&new, LARGE + 1).is_err());
        assert!(quota.set(&small, LARGE).is_ok() && quota.set(&old, PER_NAMESPACE).is_ok());
        assert!(quota.set(&ObjectKey::new("b", "new"), PER_NAMESPACE).is_ok());
        assert_eq!(quota.fitting("a"), None);
        quota.release(&old);
        assert_eq!(quota.fitting("a"), Some(new));
    }
}
