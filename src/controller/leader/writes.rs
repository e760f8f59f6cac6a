//! The leader's calls to the API server. Each write is counted here.

use std::sync::Arc;

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use kube::{
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::{
    api::{Kind, Meta, ObjectRef},
    base::{key::ObjectKey, names},
    controller::Context,
    k8s::{
        client::{WriteFault, describe},
        watch::{Collections, WatchError},
    },
    ports::Outcome,
    telemetry::metrics::count_write,
    translate::parameters::Keep,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    #[error("{}", describe(.0))]
    Call(#[from] kube::Error),
    #[error(transparent)]
    Read(#[from] WatchError),
    #[error("Service {0} exists and Berth did not create it; delete it, or give the Gateway another name")]
    Occupied(ObjectKey),
    #[error("the write panicked, which is a bug in Berth")]
    Panicked,
}

impl WriteError {
    pub(super) fn fault(&self) -> WriteFault {
        match self {
            Self::Call(error) => WriteFault::of(error),
            Self::Occupied(_) => WriteFault::Refused,
            Self::Read(_) | Self::Panicked => WriteFault::Unavailable,
        }
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.fault() == WriteFault::Outdated
    }

    /// What to tell the Gateway's owner.
    pub(super) fn explanation(&self) -> String {
        match self {
            Self::Call(kube::Error::Api(status))
                if status.message.contains("failed to allocate a nodePort") =>
            {
                format!(
                    "{}; the cluster has run out of NodePorts: set envoyService.allocateLoadBalancerNodePorts to \
                     false in the EnvoyProxy, or widen the API server's --service-node-port-range",
                    status.message
                )
            }
            Self::Call(kube::Error::Api(status)) => status.message.clone(),
            _ => self.to_string(),
        }
    }
}

/// A warning for an object's owner, as a Kubernetes Event.
pub(super) struct Warning {
    pub uid: Box<str>,
    pub reason: &'static str,
    pub note: String,
}

/// The most that an Event's note holds, in bytes.
const NOTE_LENGTH: usize = 1024;

#[derive(Clone)]
pub(super) struct Writer {
    pub collections: Collections,
    recorder: Arc<Recorder>,
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

impl Writer {
    pub(super) fn new(context: &Context) -> Self {
        let controller = context.translate.controller_name.to_string();
        let reporter = Reporter { controller, instance: Some(context.identity.chars().take(128).collect()) };
        let recorder = Arc::new(Recorder::new(context.collections.client.clone(), reporter));
        Self { collections: context.collections.clone(), recorder }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        target: &ObjectRef,
        build: impl FnOnce(Request, &str) -> Built,
    ) -> Result<T, WriteError> {
        let request = build(self.collections.request(target.kind, &target.key.namespace), &target.key.name);
        count_write(target.kind.name());
        Ok(self.collections.client.request(request.map_err(kube::Error::BuildRequest)?).await?)
    }

    fn as_berth() -> PatchParams {
        PatchParams { field_manager: Some(names::FIELD_MANAGER.to_owned()), ..PatchParams::default() }
    }

    pub(super) async fn patch(&self, target: &ObjectRef, patch: &Value) -> Result<(), WriteError> {
        self.send::<IgnoredAny>(target, |all, name| all.patch(name, &Self::as_berth(), &Patch::Merge(patch)))
            .await
            .map(drop)
    }

    pub(super) async fn patch_status(&self, target: &ObjectRef, patch: &Value) -> Result<(), WriteError> {
        let build = |all: Request, name: &str| {
            all.patch_subresource("status", name, &Self::as_berth(), &Patch::Merge(patch))
        };
        self.send::<IgnoredAny>(target, build).await.map(drop)
    }

    pub(super) async fn apply(&self, target: &ObjectRef, object: &Value) -> Result<Value, WriteError> {
        self.send(target, |all, name| all.patch(name, &Self::as_berth().force(), &Patch::Apply(object))).await
    }

    pub(super) async fn replace(&self, target: &ObjectRef, object: &Value) -> Result<Value, WriteError> {
        let parameters = PostParams { field_manager: Some(names::FIELD_MANAGER.to_owned()), dry_run: false };
        self.send(target, |all, name| all.replace(name, &parameters, object.to_string().into_bytes())).await
    }

    pub(super) async fn delete(
        &self,
        target: &ObjectRef,
        preconditions: Option<Preconditions>,
    ) -> Result<Value, WriteError> {
        self.send(target, |all, name| {
            all.delete(name, &DeleteParams { preconditions, ..DeleteParams::default() })
        })
        .await
    }

    pub(super) async fn status(
        self,
        target: ObjectRef,
        patch: Value,
        warning: Option<Warning>,
    ) -> Result<Outcome, WriteError> {
        self.patch_status(&target, &patch).await?;
        if let Some(warning) = warning {
            self.warn(&target, warning).await?;
        }
        Ok(Outcome::Done)
    }

    async fn warn(
        &self,
        target: &ObjectRef,
        Warning { uid, reason, mut note }: Warning,
    ) -> Result<(), WriteError> {
        note.truncate(note.floor_char_boundary(NOTE_LENGTH));
        let regarding = ObjectReference {
            api_version: Some(format!("{}/{}", target.kind.group(), target.kind.versions()[0])),
            kind: Some(target.kind.name().to_owned()),
            namespace: Some(target.key.namespace.to_string()),
            name: Some(target.key.name.to_string()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        };
        let action = "Program".to_owned();
        let event = Event {
            type_: EventType::Warning,
            reason: reason.into(),
            note: Some(note),
            action,
            secondary: None,
        };
        count_write("Event");
        Ok(self.recorder.publish(&event, &regarding).await?)
    }

    pub(crate) async fn keep(self, keep: Keep) -> Result<Outcome, WriteError> {
        match keep {
            Keep::Apply(kept) => {
                let text = |field: &Option<String>| field.clone().unwrap_or_default();
                let key = ObjectKey::new(text(&kept.metadata.namespace), text(&kept.metadata.name));
                self.apply(&ObjectRef::new(Kind::KeptParameters, key), &json!(kept)).await?
            }
            Keep::Delete(key) => self.delete(&ObjectRef::new(Kind::KeptParameters, key), None).await?,
        };
        Ok(Outcome::Done)
    }
}

/// A merge patch that adds or removes a finalizer, and fails if the object has changed.
pub(super) fn metadata_patch(meta: &Meta, finalizer: &str, present: bool) -> Value {
    let others = meta.finalizers.iter().map(String::as_str).filter(|held| *held != finalizer);
    let finalizers: Vec<&str> = others.chain(present.then_some(finalizer)).collect();
    json!({"metadata": {"resourceVersion": meta.resource_version, "finalizers": finalizers}})
}

/// The time as a condition carries it.
pub(super) fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
