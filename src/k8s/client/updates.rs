//! The list and watch of a selection of objects, as an endless stream of updates.

use std::{borrow::Cow, fmt::Debug, time::Duration};

use futures::{Stream, StreamExt, future::ready, stream};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

use super::describe;
use crate::base::retry_log::RetryLog;

pub(crate) enum Update<K, T> {
    /// All the objects at one instant, in place of whatever was known.
    Listed(Vec<T>),
    Applied(K),
    Deleted(K),
}

/// When a watch starts over with a list.
#[derive(Clone, Copy)]
pub(crate) struct Relist {
    pub after_error: Duration,
    pub after_silence: Duration,
}

impl Relist {
    /// For objects that may rightly stay unchanged for ever.
    pub(crate) const fn after_error(after_error: Duration) -> Self {
        Self { after_error, after_silence: Duration::MAX }
    }
}

/// Each object of a list goes through `trim` as it arrives, so the whole is held only in that form.
pub(crate) fn updates<K, T>(
    api: Api<K>,
    selection: watcher::Config,
    relist: Relist,
    trim: impl Fn(K) -> Option<T> + Send,
) -> impl Stream<Item = watcher::Result<Update<K, T>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Send,
{
    let start = move || watcher::watcher(api.clone(), selection.clone()).boxed();
    stream::unfold((start(), start, trim, false), move |(mut events, start, trim, mut failed)| async move {
        let mut listed = None;
        let update = loop {
            if std::mem::take(&mut failed) {
                tokio::time::sleep(relist.after_error).await;
                events = start();
            }
            // A list has the client's own deadline.
            let patience = if listed.is_some() { Duration::MAX } else { relist.after_silence };
            let Ok(Some(event)) = tokio::time::timeout(patience, events.next()).await else {
                events = start();
                continue;
            };
            failed = event.is_err();
            match event {
                Ok(Event::Init) => listed = Some(Vec::new()),
                Ok(Event::InitApply(object)) => listed.get_or_insert_default().extend(trim(object)),
                Ok(Event::InitDone) => break Ok(Update::Listed(listed.unwrap_or_default())),
                Ok(Event::Apply(object)) => break Ok(Update::Applied(object)),
                Ok(Event::Delete(object)) => break Ok(Update::Deleted(object)),
                // A version that the API server no longer has is routine, and calls only for a new list.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => break Err(error),
            }
        };
        Some((update, (events, start, trim, failed)))
    })
}

/// Logs the errors, and passes on the rest.
pub(crate) fn log_errors<T>(
    updates: impl Stream<Item = watcher::Result<T>>,
    mut trouble: RetryLog,
) -> impl Stream<Item = T> {
    let mut was_ok = false;
    updates.filter_map(move |update| {
        match &update {
            Err(error) => trouble.failed(describe(error)),
            // Not after one list already, for one may be allowed to list and not to watch.
            Ok(_) if was_ok => trouble.succeeded(),
            Ok(_) => {}
        }
        was_ok = update.is_ok();
        ready(update.ok())
    })
}

/// An object of any kind, kept as text. Parsed, a page of them could take a hundred times the memory.
#[derive(Clone)]
pub(crate) struct RawObject {
    /// Only what names the object and its version.
    metadata: ObjectMeta,
    text: String,
}

impl RawObject {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect("it was written from a value that had been parsed")
    }
}

/// Leaves out the text, which may be a Secret's.
impl Debug for RawObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.metadata.fmt(f)
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let [namespace, name, resource_version] = ["namespace", "name", "resourceVersion"]
            .map(|field| object["metadata"][field].as_str().map(str::to_owned));
        let metadata = ObjectMeta { namespace, name, resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, text: object.to_string() })
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
