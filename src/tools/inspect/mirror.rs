//! Lists or watches one kind with the user's own rights, and keeps its trimmed objects and whether they can be
//! trusted.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    runtime::watcher::{self, Error},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Scope, objects::Item};
use crate::{
    api::Kind,
    base::{key::ObjectKey, names, supervisor::finite},
    controller::provision::fleets::Pod,
    k8s::client::{RawObject, Relist, Update, describe, has_code, is_installed, updates},
};

const WATCH_SECONDS: u32 = 20;
const RETRY: Duration = Duration::from_secs(2);
/// For a kind that is forbidden or not installed.
const RARE_RETRY: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Source {
    /// `None` for the fleets' pods.
    pub kind: Option<Kind>,
    /// `None` for all of them.
    pub namespace: Option<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum State {
    Listing,
    Current,
    NotInstalled,
    Forbidden,
    Failed(String),
}

pub(super) struct Held {
    pub state: State,
    pub items: BTreeMap<ObjectKey, Arc<Item>>,
}

pub(super) struct Mirror {
    pub source: Source,
    pub held: watch::Receiver<Held>,
    _task: AbortOnDropHandle<()>,
}

impl Source {
    pub(super) fn plural(&self) -> &'static str {
        self.kind.map_or("pods", Kind::plural)
    }

    pub(super) fn place(&self) -> String {
        self.namespace.as_ref().map_or("across the cluster".to_owned(), |name| format!("in namespace {name}"))
    }

    /// In order of preference.
    fn resources(&self) -> Vec<ApiResource> {
        let Some(kind) = self.kind else { return vec![ApiResource::erase::<core::Pod>(&())] };
        kind.versions().iter().map(|version| resource(kind, version)).collect()
    }
}

fn resource(kind: Kind, version: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(kind.group(), version, kind.name()),
        kind.plural(),
    )
}

/// Whether the user is forbidden to list the Gateways of the whole cluster.
pub(crate) async fn is_confined(client: &kube::Client) -> bool {
    let gateways =
        Api::<DynamicObject>::all_with(client.clone(), &resource(Kind::Gateway, Kind::Gateway.versions()[0]));
    gateways.list_metadata(&ListParams::default().limit(1)).await.is_err_and(|error| has_code(&error, 403))
}

impl Mirror {
    /// Unless it is to `follow` changes, it lists once.
    pub(super) fn start(client: kube::Client, scope: Arc<Scope>, source: Source, follow: bool) -> Self {
        let (sender, held) = watch::channel(Held { state: State::Listing, items: BTreeMap::new() });
        let task = Task { client, scope, source: source.clone(), follow, held: sender };
        let task = finite(format!("watches {}", source.plural()), task.run());
        Self { source, held, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    pub(super) async fn listed(&mut self) {
        // The task ends only after it has set another state.
        let _ = self.held.wait_for(|held| held.state != State::Listing).await;
    }
}

struct Task {
    client: kube::Client,
    scope: Arc<Scope>,
    source: Source,
    follow: bool,
    held: watch::Sender<Held>,
}

impl Task {
    async fn run(self) {
        loop {
            let mut state = State::NotInstalled;
            for resource in self.source.resources() {
                state = match self.mirror(&resource).await {
                    Err(Error::InitialListFailed(error)) if has_code(&error, 404) => continue,
                    Err(Error::InitialListFailed(error)) if has_code(&error, 403) => State::Forbidden,
                    Err(Error::InitialListFailed(error)) => State::Failed(describe(&error)),
                    // The next list says whether anything is wrong. One who may not watch is served by lists.
                    Ok(()) | Err(_) => State::Current,
                };
                break;
            }
            if let (State::NotInstalled, Some(kind)) = (&state, self.source.kind) {
                match is_installed(&self.client, kind.group(), kind.versions(), kind.plural()).await {
                    Ok(false) => {}
                    Ok(true) => state = State::Failed("they are installed, but the answer is 404".into()),
                    Err(error) => state = State::Failed(describe(&error)),
                }
            }
            let is_absent = matches!(state, State::NotInstalled | State::Forbidden);
            self.held.send_modify(|held| {
                held.items.retain(|_, _| !is_absent);
                held.state = state;
            });
            if !self.follow {
                return;
            }
            tokio::time::sleep(if is_absent { RARE_RETRY } else { RETRY }).await;
        }
    }

    async fn mirror(&self, resource: &ApiResource) -> watcher::Result<()> {
        let api: Api<RawObject> = match &self.source.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        };
        let config = watcher::Config::default().timeout(WATCH_SECONDS);
        let config = match (self.source.kind, &self.scope.gateway) {
            (None, _) => config.labels(names::FLEET_LABEL),
            (Some(Kind::Gateway), Some(name)) => config.fields(&format!("metadata.name={name}")),
            _ => config,
        };
        let mut updates = pin!(updates(api, config, Relist::after_error(RETRY), |object| self.read(&object)));
        while let Some(update) = updates.next().await {
            let update = update?;
            self.held.send_modify(|held| match update {
                Update::Listed(all) => {
                    *held = Held { state: State::Current, items: all.into_iter().collect() }
                }
                Update::Applied(object) => {
                    held.items.remove(&key_of(&object));
                    held.items.extend(self.read(&object));
                }
                Update::Deleted(object) => drop(held.items.remove(&key_of(&object))),
            });
            if !self.follow {
                break;
            }
        }
        Ok(())
    }

    fn read(&self, object: &RawObject) -> Option<(ObjectKey, Arc<Item>)> {
        let (key, object) = (key_of(object), object.json());
        let Scope { berth_namespace, controller, .. } = &*self.scope;
        let item = match self.source.kind {
            Some(kind) => Item::read(kind, &key, &object, controller),
            None => Pod::read(berth_namespace, controller, &object)
                .map(|(fleet, _, pod)| Item::Pod(fleet, pod))?,
        };
        Some((key, Arc::new(item)))
    }
}

fn key_of(object: &RawObject) -> ObjectKey {
    ObjectKey::new(object.namespace().unwrap_or_default(), object.name_any())
}
