//! Watches the fleets' objects, their pods and the nodes, and passes on each change, trimmed.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::{Api, api::ApiResource, runtime::watcher};
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    Install, Part,
    live::{self, Held, Pod},
};
use crate::{
    base::{fleet::FleetId, names, retry_log::RetryLog, supervisor::finite},
    k8s::client::{RawObject, Relist, Update, log_errors, updates},
};

/// kube gives up on a watch that is silent for a little longer than this.
const WATCH_SECONDS: u32 = 20;
const RELIST: Relist = Relist::after_error(Duration::from_secs(1));

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Part(Part),
    Pods,
    Nodes,
}

pub(super) enum Item {
    Part(FleetId, Part, Held),
    Pod(FleetId, Arc<str>, Pod),
    Node(Box<str>, Vec<String>),
}

pub(super) enum Change {
    Listed(Source, Vec<Item>),
    Applied(Item),
    Deleted(Item),
    /// A labelled object that does not say that it is ours, though it may have until now.
    Unmarked(Part, Held),
}

impl Source {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        Part::ALL.into_iter().map(Self::Part).chain([Self::Pods, Self::Nodes])
    }

    fn resource(self) -> ApiResource {
        match self {
            Self::Part(part) => part.resource(),
            Self::Pods => ApiResource::erase::<core::Pod>(&()),
            Self::Nodes => ApiResource::erase::<core::Node>(&()),
        }
    }

    fn read(self, install: &Install, object: Value) -> Option<Item> {
        let Install { namespace, controller, .. } = install;
        match self {
            Self::Part(part) => {
                Some(Item::Part(live::owner_of(namespace, controller, &object)?, part, Held::new(object)))
            }
            Self::Pods => Pod::read(namespace, controller, &object)
                .map(|(fleet, name, pod)| Item::Pod(fleet, name, pod)),
            Self::Nodes => {
                let (name, addresses) = live::read_node(&object);
                Some(Item::Node(name, addresses))
            }
        }
    }
}

/// The watches end when the set is dropped.
pub(super) fn start(client: &kube::Client, install: &Arc<Install>) -> (JoinSet<()>, mpsc::Receiver<Change>) {
    let (sender, changes) = mpsc::channel(256);
    let tasks = Source::all().map(|source| {
        let task = format!("watches the fleets' {}", source.resource().plural);
        finite(task, follow(client.clone(), install.clone(), source, sender.clone()))
    });
    (tasks.collect(), changes)
}

async fn follow(client: kube::Client, install: Arc<Install>, source: Source, changes: mpsc::Sender<Change>) {
    let resource = source.resource();
    let mut config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(100);
    match source {
        Source::Part(part) => config = config.labels(part.label()),
        Source::Pods => config = config.labels(names::FLEET_LABEL),
        Source::Nodes => {}
    }
    let read = |object: RawObject| source.read(&install, object.json());
    let trouble = RetryLog::new(format!("watch the fleets' {}", resource.plural));
    let mut updates =
        pin!(log_errors(updates(Api::all_with(client, &resource), config, RELIST, read), trouble));
    while let Some(update) = updates.next().await {
        let change = match (update, source) {
            (Update::Listed(items), _) => Some(Change::Listed(source, items)),
            (Update::Applied(object), Source::Part(part)) => {
                Some(part_changed(&install, part, object.json()))
            }
            (Update::Applied(object), _) => read(object).map(Change::Applied),
            (Update::Deleted(object), _) => read(object).map(Change::Deleted),
        };
        if let Some(change) = change
            && changes.send(change).await.is_err()
        {
            return;
        }
    }
}

fn part_changed(install: &Install, part: Part, object: Value) -> Change {
    match live::owner_of(&install.namespace, &install.controller, &object) {
        Some(fleet) => Change::Applied(Item::Part(fleet, part, Held::new(object))),
        None => Change::Unmarked(part, Held::new(object)),
    }
}
