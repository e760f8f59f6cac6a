//! The watch of a kind of which only the objects in use are held, such as Secrets.
//!
//! Nothing is listed. A watch of the metadata says when an object changes, and a wanted one is then fetched,
//! so memory does not grow with the objects that nothing refers to.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{
    Event,
    collection::{Retry, Sighted, Watch, WatchError, trim},
};
use crate::{
    api::{Change, ObjectRef},
    key::ObjectKey,
};

const FETCHES_AT_ONCE: usize = 16;
const FETCH_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

pub(super) async fn run(watch: Watch, mut interest: mpsc::UnboundedReceiver<(ObjectKey, bool)>) {
    let mut retry = Retry::new(watch.kind);
    let mut wanted = HashSet::new();
    loop {
        let error = match watch.collections.list(watch.kind).await {
            Ok((_, version)) => follow(&watch, version, &mut interest, &mut wanted, &mut retry).await,
            Err(error) => error,
        };
        retry.after(&watch, error).await;
    }
}

/// Every fetch is made after `version`, so no change falls between a fetch and the watch.
async fn follow(
    watch: &Watch,
    version: String,
    interest: &mut mpsc::UnboundedReceiver<(ObjectKey, bool)>,
    wanted: &mut HashSet<ObjectKey>,
    retry: &mut Retry,
) -> WatchError {
    let (notify, mut changed) = mpsc::channel(64);
    let notify = &notify;
    let mut following = std::pin::pin!(watch.follow(version, |Sighted { object, .. }| async move {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let _ = notify.send(ObjectKey::new(text("namespace"), text("name"))).await;
    }));
    let mut due: BTreeSet<ObjectKey> = wanted.iter().cloned().collect();
    // One fetch of an object at a time, or an older answer could overtake a newer one.
    let (mut fetching, mut fetches) = (HashSet::new(), FuturesUnordered::new());
    let mut caught_up = false;
    loop {
        while fetching.len() < FETCHES_AT_ONCE {
            let Some(key) = due.iter().find(|key| !fetching.contains(*key)).cloned() else { break };
            due.remove(&key);
            fetching.insert(key.clone());
            fetches.push(async move { (fetch(watch, &key).await, key) });
        }
        if !caught_up && fetching.is_empty() {
            caught_up = true;
            retry.listed();
            watch.send(Event::Current(watch.kind)).await;
        }
        tokio::select! {
            error = &mut following => return error,
            Some(key) = changed.recv() => due.extend(wanted.get(&key).cloned()),
            Some((key, is_wanted)) = interest.recv() => if is_wanted {
                wanted.insert(key.clone());
                due.insert(key);
            } else {
                wanted.remove(&key);
                due.remove(&key);
            },
            Some((fetched, key)) = fetches.next() => {
                fetching.remove(&key);
                match fetched {
                    Ok(object) => watch.send(Event::Changed(change_of(watch, key, object.as_ref()))).await,
                    Err(error) => return error,
                }
            }
        }
    }
}

/// A fetch that fails for good makes the replica stale and repeats every other, so a busy API server is
/// given a moment first.
async fn fetch(watch: &Watch, key: &ObjectKey) -> Result<Option<Value>, WatchError> {
    for pause in FETCH_PAUSES {
        match watch.collections.get(watch.kind, key).await {
            Err(WatchError::Call(kube::Error::Api(status))) if status.code == 429 || status.code >= 500 => {
                tokio::time::sleep(pause).await;
            }
            answer => return answer,
        }
    }
    watch.collections.get(watch.kind, key).await
}

fn change_of(watch: &Watch, key: ObjectKey, object: Option<&Value>) -> Change {
    match object.and_then(|object| trim(watch.kind, object)) {
        Some(object) => Change::Applied(Box::new(object)),
        None => Change::Deleted(ObjectRef::new(watch.kind, key)),
    }
}
