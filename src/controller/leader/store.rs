//! The reads and writes of a port step, made against the API server.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, api::Preconditions};
use serde_json::{Value, json};

use super::writes::{self, WriteError, Writer};
use crate::{
    api::{
        Kind, Meta, ObjectRef,
        condition::{self, Condition},
        gateway_service::Forwarding,
        listener_set::ListenerSet,
    },
    base::{key::ObjectKey, names},
    controller::provision::service::{self, Template},
    k8s::{client::has_code, watch::WatchError},
    ports::{ClaimState, Exposure, LiveService, Record, Store, Targets},
};

/// No stored object has this version, so an apply that carries it creates the object or fails. A plain
/// create would leave its fields with another manager, and later applies could not remove them.
const NO_SUCH_VERSION: &str = "1";

/// A Gateway as it was when its step was planned.
pub(super) struct Planned {
    pub meta: Meta,
    pub status: Value,
    /// The rest of its status, if that differs, to go in the same write as the record.
    pub status_patch: Option<Value>,
    pub listener_sets: Option<BTreeMap<ObjectKey, i64>>,
    pub template: Option<Template>,
}

pub(super) struct ApiStore {
    pub writer: Writer,
    pub controller: std::sync::Arc<str>,
    pub key: ObjectKey,
    /// `None` if there was no such Gateway.
    pub planned: Option<Planned>,
}

pub(super) fn record_condition(record: &Record) -> Condition {
    let (status, reason) = match (record.has(ClaimState::Pending), record.has(ClaimState::Granted)) {
        (true, _) => (false, "Pending"),
        (false, true) => (true, "Assigned"),
        (false, false) => (false, "Released"),
    };
    Condition::new(names::PORTS_CONDITION, status, reason, record.to_string())
}

fn record_text(status: &Value) -> Option<&Value> {
    condition::find(&status["conditions"], names::PORTS_CONDITION).map(|condition| &condition["message"])
}

fn service_ref(key: &ObjectKey) -> ObjectRef {
    ObjectRef::new(Kind::GatewayService, key.clone())
}

fn key_of(service: &Value) -> ObjectRef {
    let text = |field: &str| service["metadata"][field].as_str().unwrap_or_default();
    service_ref(&ObjectKey::new(text("namespace"), text("name")))
}

impl ApiStore {
    fn gateway(&self) -> (ObjectRef, &Planned) {
        let planned = self.planned.as_ref().expect("only a Gateway that exists is planned a write");
        (ObjectRef::new(Kind::Gateway, self.key.clone()), planned)
    }

    fn template(&self) -> &Template {
        self.gateway().1.template.as_ref().expect("a Service is exposed only under known parameters")
    }

    /// Ours by its annotations or, if somebody has stripped those, by the record of who applied it.
    async fn is_ours(&self, service: &Value) -> Result<bool, WriteError> {
        if let Some(controller) = service["metadata"]["annotations"][names::CONTROLLER_ANNOTATION].as_str() {
            return Ok(*controller == *self.controller);
        }
        // The usual read leaves `managedFields` out.
        let (key, client) = (key_of(service).key, self.writer.collections.client.clone());
        let whole = Api::<Service>::namespaced(client, &key.namespace).get_metadata(&key.name).await?;
        Ok(whole.metadata.managed_fields.iter().flatten().any(|entry| {
            entry.manager.as_deref() == Some(names::FIELD_MANAGER)
                && entry.operation.as_deref() == Some("Apply")
        }))
    }

    /// The UID makes it fail if the Service has been deleted, where the version alone would create it anew.
    async fn apply_over(&self, live: &Value, manifest: &Value) -> Result<Value, WriteError> {
        let mut manifest = manifest.clone();
        for field in ["uid", "resourceVersion"] {
            manifest["metadata"][field] = live["metadata"][field].clone();
        }
        self.writer.apply(&key_of(live), &manifest).await
    }
}

impl Store for ApiStore {
    type Service = Value;
    type Error = WriteError;

    async fn is_as_planned(&self) -> Result<bool, WriteError> {
        Ok(match (self.writer.collections.get(Kind::Gateway, &self.key).await?, &self.planned) {
            (Some(live), Some(planned)) => {
                live["metadata"]["uid"] == *planned.meta.uid
                    && live["metadata"]["generation"] == planned.meta.generation
                    && record_text(&live["status"]) == record_text(&planned.status)
            }
            (live, planned) => live.is_none() && planned.is_none(),
        })
    }

    async fn listener_sets_are_as_planned(&self) -> Result<bool, WriteError> {
        let Some(planned) = &self.gateway().1.listener_sets else { return Ok(true) };
        let all = match self.writer.collections.list(Kind::ListenerSet).await {
            Err(WatchError::NotInstalled(_)) => Vec::new(),
            listed => listed?.0,
        };
        let sets = all.iter().filter_map(|set| set.view::<ListenerSet>());
        let ours = sets.filter(|set| set.gateway(set.meta).as_ref() == Some(&self.key));
        Ok(ours.map(|set| (set.meta.key.clone(), set.meta.generation)).collect::<BTreeMap<_, _>>()
            == *planned)
    }

    async fn write_record(&self, record: Option<&Record>) -> Result<(), WriteError> {
        let (target, Planned { meta, status, status_patch, .. }) = self.gateway();
        let mut patch = status_patch.clone().unwrap_or_default();
        let others = patch["status"]["conditions"].as_array().or(status["conditions"].as_array());
        let others =
            others.into_iter().flatten().filter(|other| other["type"] != names::PORTS_CONDITION).cloned();
        let record = record
            .map(|it| record_condition(it).to_json(meta.generation, &status["conditions"], &writes::now()));
        patch["status"]["conditions"] = others.chain(record).collect();
        patch["metadata"]["resourceVersion"] = json!(meta.resource_version);
        self.writer.patch_status(&target, &patch).await
    }

    async fn write_marks(&self, record: Option<&Record>) -> Result<(), WriteError> {
        let (target, planned) = self.gateway();
        let mut patch = writes::metadata_patch(&planned.meta, names::GATEWAY_FINALIZER, record.is_some());
        patch["metadata"]["annotations"][names::PORTS_ANNOTATION] = json!(record.map(Record::to_string));
        self.writer.patch(&target, &patch).await
    }

    async fn read_service(&self, key: &ObjectKey) -> Result<Option<LiveService<Value>>, WriteError> {
        let Some(object) = self.writer.collections.get(Kind::GatewayService, key).await? else {
            return Ok(None);
        };
        Ok(self.is_ours(&object).await?.then(|| {
            let Forwarding { selects, targets } = Forwarding::of(&object);
            let version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
            let terminating = object["metadata"]["deletionTimestamp"].is_string();
            LiveService { version, selects, targets, terminating, object }
        }))
    }

    async fn create_service(&self, exposure: &Exposure) -> Result<(), WriteError> {
        let closed = exposure.listed.iter().map(|listener| (*listener, None)).collect();
        let mut manifest = self.template().render(exposure, &closed, false).json().clone();
        manifest["metadata"]["resourceVersion"] = NO_SUCH_VERSION.into();
        match self.writer.apply(&service_ref(&exposure.service), &manifest).await {
            Err(WriteError::Call(error)) if has_code(&error, 409) => {
                let live = self.writer.collections.get(Kind::GatewayService, &exposure.service).await?;
                let is_foreign = matches!(&live, Some(live) if !self.is_ours(live).await?);
                Err(if is_foreign { WriteError::Occupied(exposure.service.clone()) } else { error.into() })
            }
            created => created.map(drop),
        }
    }

    async fn update_service(
        &self,
        live: LiveService<Value>,
        exposure: &Exposure,
        targets: &Targets,
    ) -> Result<(), WriteError> {
        let manifest = self.template().render(exposure, targets, live.selects.is_some());
        let mut live = live.object;
        if !manifest.is_carried_by(&live) {
            live = match self.apply_over(&live, manifest.json()).await {
                Err(WriteError::Call(kube::Error::Api(status)))
                    if status.message.contains("spec.loadBalancerClass")
                        && status.message.contains("may not change") =>
                {
                    let plain = self.writer.replace(&key_of(&live), &service::without_balancer(live)).await?;
                    self.apply_over(&plain, manifest.json()).await?
                }
                applied => applied?,
            };
        }
        if service::confined_ports(&live, targets) != live["spec"]["ports"] {
            self.writer.replace(&key_of(&live), &service::fenced(live, targets)).await?;
        }
        Ok(())
    }

    async fn fence_service(&self, live: LiveService<Value>, targets: &Targets) -> Result<(), WriteError> {
        self.writer.replace(&key_of(&live.object), &service::fenced(live.object, targets)).await.map(drop)
    }

    async fn delete_service(&self, live: LiveService<Value>) -> Result<bool, WriteError> {
        let uid = live.object["metadata"]["uid"].as_str().map(str::to_owned);
        let preconditions = Preconditions { uid, resource_version: Some(live.version.into()) };
        let answer = self.writer.delete(&key_of(&live.object), Some(preconditions)).await?;
        Ok(answer["metadata"]["finalizers"].as_array().is_none_or(Vec::is_empty))
    }
}
