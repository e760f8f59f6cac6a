//! One fleet's writes in; what the API server made of each out.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    runtime::events::{Event, EventType, Recorder},
};
use serde_json::{Value, json};

use super::{
    Install, Part,
    live::{self, Held},
    object_name,
    plan::Write,
};
use crate::{
    api::{Kind, Meta},
    base::{fleet::FleetId, names},
    controller::provision::manifest::Manifest,
    k8s::client::{WriteFault, describe, has_code},
    replica::lease::Term,
    telemetry::metrics::{count_write, count_write_failure},
};

/// The most that an Event's note holds, in bytes.
const NOTE_LENGTH: usize = 1024;

#[derive(Clone)]
pub(super) struct Writer {
    pub client: kube::Client,
    pub install: Arc<Install>,
    pub term: Term,
}

pub(super) enum Done {
    Applied(Part, Held),
    Deleted(Part, Box<str>),
    Evicted,
}

pub(super) enum Failure {
    /// The decision was made on what is no longer so, or may not be carried out now. It is nobody's fault.
    Overtaken,
    /// The object that was to be created is there, and is Berth's.
    Found(Part, Held),
    /// The API server did not answer, or asked for patience. The write may have happened.
    Unavailable(String),
    Refused(String),
}

impl Writer {
    /// Stops at the first failure, since each write may need the ones before it.
    pub(super) async fn write(&self, fleet: &FleetId, writes: Vec<Write>) -> (Vec<Done>, Option<Failure>) {
        let mut done = Vec::new();
        for write in writes {
            let result = match write {
                Write::Apply { part, manifest, version } => self.apply(fleet, part, &manifest, version).await,
                Write::Delete { part, uid } => self.delete(fleet, part, uid).await,
                Write::Evict { pod, uid } => self.evict(fleet, &pod, &uid).await,
            };
            match result {
                Ok(result) => done.push(result),
                Err(failure) => return (done, Some(failure)),
            }
        }
        (done, None)
    }

    /// Tells a dedicated fleet's owner, who cannot read Berth's log, and whose Gateway may be serving on.
    pub(crate) async fn warn(&self, gateway: &Meta, cause: &str) {
        let regarding = ObjectReference {
            api_version: Some(format!("{}/v1", Kind::Gateway.group())),
            kind: Some(Kind::Gateway.name().to_owned()),
            namespace: Some(gateway.key.namespace.to_string()),
            name: Some(gateway.key.name.to_string()),
            uid: Some(gateway.uid.to_string()),
            ..Default::default()
        };
        let event = Event {
            type_: EventType::Warning,
            reason: "ProvisioningFailed".to_owned(),
            note: Some(cause[..cause.floor_char_boundary(NOTE_LENGTH)].to_owned()),
            action: "Provision".to_owned(),
            secondary: None,
        };
        let recorder = Recorder::new(self.client.clone(), "berth".into());
        if self.begin("Event").is_ok()
            && let Err(error) = recorder.publish(&event, &regarding).await
        {
            tracing::debug!(gateway = %gateway.key, cause = describe(&error), "cannot create an Event");
        }
    }

    fn place(&self, fleet: &FleetId, part: Part) -> (Api<DynamicObject>, String, String) {
        let (resource, namespace) = (part.resource(), fleet.namespace(&self.install.namespace));
        let name = object_name(&self.install.controller, fleet);
        let what = format!("{} {namespace}/{name}", resource.kind);
        (Api::namespaced_with(self.client.clone(), namespace, &resource), name, what)
    }

    /// To be called last before a write is sent.
    fn begin(&self, kind: &'static str) -> Result<(), Failure> {
        if !self.term.holds() {
            return Err(Failure::Overtaken);
        }
        count_write(kind);
        Ok(())
    }

    async fn apply(
        &self,
        fleet: &FleetId,
        part: Part,
        manifest: &Manifest,
        version: Option<Box<str>>,
    ) -> Result<Done, Failure> {
        let (api, name, what) = self.place(fleet, part);
        // The watch shows only labelled objects, so the name may be taken all the same.
        if version.is_none()
            && let Some(found) = api.get_opt(&name).await.map_err(|error| failure("read", &what, &error))?
        {
            let found = json!(found);
            let is_ours = live::applied_fields(&found).is_some()
                || live::owner_of(&self.install.namespace, &self.install.controller, &found).is_some();
            return if is_ours {
                Err(Failure::Found(part, Held::new(found)))
            } else {
                Err(Failure::Refused(format!("{what} exists, and Berth did not create it")))
            };
        }
        let mut body = manifest.json().clone();
        if let Some(version) = version {
            body["metadata"]["resourceVersion"] = Value::String(version.into());
        }
        self.begin(part.kind())?;
        let applied =
            api.patch(&name, &PatchParams::apply(names::FIELD_MANAGER).force(), &Patch::Apply(body)).await;
        let applied = applied.map_err(|error| failure("apply", &what, &error))?;
        tracing::info!(%fleet, "applied {what}");
        Ok(Done::Applied(part, Held::new(json!(applied))))
    }

    async fn delete(&self, fleet: &FleetId, part: Part, uid: Box<str>) -> Result<Done, Failure> {
        let (api, name, what) = self.place(fleet, part);
        let only = Preconditions { uid: Some(uid.to_string()), resource_version: None };
        self.begin(part.kind())?;
        match api.delete(&name, &DeleteParams::background().preconditions(only)).await {
            Err(error) if !has_code(&error, 404) => return Err(failure("delete", &what, &error)),
            _ => tracing::info!(%fleet, "deleted {what}"),
        }
        Ok(Done::Deleted(part, uid))
    }

    async fn evict(&self, fleet: &FleetId, pod: &str, uid: &str) -> Result<Done, Failure> {
        let namespace = fleet.namespace(&self.install.namespace);
        let pods: Api<Pod> = Api::namespaced(self.client.clone(), namespace);
        // kube's own `evict` misspells `deleteOptions`, and so would drop the precondition.
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        self.begin("Pod")?;
        match pods.create_subresource::<_, Value>("eviction", pod, &PostParams::default(), &eviction).await {
            Err(error) if !has_code(&error, 404) => {
                Err(failure("evict", &format!("pod {namespace}/{pod}"), &error))
            }
            _ => {
                tracing::warn!(%fleet, pod, "evicted an Envoy that has lost its connection to Berth");
                Ok(Done::Evicted)
            }
        }
    }
}

fn failure(verb: &str, what: &str, error: &kube::Error) -> Failure {
    let message = format!("cannot {verb} {what}: {}", describe(error));
    let failure = match WriteFault::of(error) {
        WriteFault::Outdated => Failure::Overtaken,
        WriteFault::Refused => Failure::Refused(message),
        WriteFault::Unavailable => Failure::Unavailable(message),
    };
    if !matches!(failure, Failure::Overtaken) {
        count_write_failure(matches!(failure, Failure::Refused(_)));
    }
    failure
}
