//! Watches a few of Berth's own objects, and gives all of them after every change.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Api, Resource, ResourceExt, runtime::watcher};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{Relist, Update, log_errors, updates};
use crate::base::{retry_log::RetryLog, supervisor};

const WATCH_SECONDS: u32 = 10;
const RETRY: Duration = Duration::from_millis(500);

/// By name. `None` until the first list.
pub(crate) type Objects<K> = Option<BTreeMap<String, Arc<K>>>;

/// Runs until the receiver is dropped. A watch that is silent for `silence` starts over with a list.
pub(crate) fn follow<K>(
    api: Api<K>,
    selection: watcher::Config,
    silence: Duration,
    trouble: RetryLog,
) -> watch::Receiver<Objects<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (objects, receiver) = watch::channel(None);
    let task = format!("watches {}", api.resource_url());
    let relist = Relist { after_error: RETRY, after_silence: silence };
    let named = |object: K| Some((object.name_any(), Arc::new(object)));
    let updates = log_errors(updates(api, selection.timeout(WATCH_SECONDS), relist, named), trouble);
    tokio::spawn(supervisor::finite(task, async move {
        let mut updates = pin!(updates.take_until(objects.closed()));
        while let Some(update) = updates.next().await {
            objects.send_modify(|all: &mut Objects<K>| {
                let all = all.get_or_insert_default();
                match update {
                    Update::Listed(listed) => *all = listed.into_iter().collect(),
                    Update::Applied(object) => all.extend(named(object)),
                    Update::Deleted(object) => drop(all.remove(&object.name_any())),
                }
            });
        }
    }));
    receiver
}
