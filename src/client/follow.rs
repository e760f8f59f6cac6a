//! A watch of a few of Berth's own objects. In: what to watch. Out: all of them, after every change.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{Trouble, describe};

const WATCH_SECONDS: u32 = 10;
const RETRY: Duration = Duration::from_millis(500);

/// By name. `None` until the first list.
pub(crate) type Objects<K> = Option<BTreeMap<String, Arc<K>>>;

/// Runs until the receiver is dropped. A watch that is silent for `silence` starts over with a list.
pub(crate) fn follow<K>(
    api: Api<K>,
    selection: watcher::Config,
    silence: Duration,
    mut trouble: Trouble,
) -> watch::Receiver<Objects<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (objects, receiver) = watch::channel(None);
    tokio::spawn(async move {
        while !objects.is_closed() {
            let events = watcher::watcher(api.clone(), selection.clone().timeout(WATCH_SECONDS));
            if let Err(error) = mirror(events, &objects, silence, &mut trouble).await {
                // A version that the API server no longer has is routine, and calls only for a new list.
                if !matches!(&error, watcher::Error::WatchError(status) if status.code == 410) {
                    trouble.failed(describe(&error));
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    });
    receiver
}

/// Returns on silence, or when nobody is listening.
async fn mirror<K: Resource>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    objects: &watch::Sender<Objects<K>>,
    silence: Duration,
    trouble: &mut Trouble,
) -> watcher::Result<()> {
    let (mut events, mut listed) = (pin!(events), BTreeMap::new());
    // A list has the client's own deadline.
    let mut patience = Duration::MAX;
    while !objects.is_closed() {
        let Ok(Some(event)) = tokio::time::timeout(patience, events.next()).await else { break };
        match event? {
            Event::Init => listed.clear(),
            Event::InitApply(object) => drop(listed.insert(object.name_any(), object.into())),
            Event::InitDone => {
                objects.send_replace(Some(std::mem::take(&mut listed)));
                patience = silence;
            }
            Event::Apply(object) => {
                trouble.succeeded();
                objects.send_modify(|all| {
                    drop(all.get_or_insert_default().insert(object.name_any(), object.into()))
                });
            }
            Event::Delete(object) => {
                objects.send_modify(|all| drop(all.get_or_insert_default().remove(&object.name_any())));
            }
        }
    }
    // Not after the list already, for one may be allowed to list and not to watch.
    trouble.succeeded();
    Ok(())
}
