//! Writes and withdraws move requests, foresees what one would do, and follows the Gateways that it moves.

mod forecast;
mod progress;

use std::sync::Arc;

pub(crate) use forecast::{Cluster, Forecast};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams},
};
pub(crate) use progress::{Progress, State};

use crate::{
    api::move_request::{self, MoveRequest},
    base::{key::ObjectKey, names},
};

/// The request as an object in Berth's namespace. Those for one Gateway, or for one fleet, have one name.
fn config_map(request: &MoveRequest, namespace: &str) -> ConfigMap {
    let subject = match request {
        MoveRequest::To(gateway, _) | MoveRequest::Alone(gateway) => gateway.to_string(),
        MoveRequest::From(fleet) => fleet.to_string(),
    };
    ConfigMap {
        metadata: ObjectMeta {
            namespace: Some(namespace.to_owned()),
            name: Some(names::object_name(&format!("move-{subject}"), &subject)),
            labels: Some([(move_request::LABEL.to_owned(), move_request::FORMAT.to_owned())].into()),
            ..ObjectMeta::default()
        },
        data: Some(request.data()),
        ..ConfigMap::default()
    }
}

/// The move requests of one installation.
pub(crate) struct Requests {
    api: Api<ConfigMap>,
    namespace: Arc<str>,
    /// The API server then checks each write, and stores none.
    dry_run: bool,
}

impl Requests {
    pub(crate) fn new(client: &Client, namespace: &Arc<str>, dry_run: bool) -> Self {
        Self { api: Api::namespaced(client.clone(), namespace), namespace: namespace.clone(), dry_run }
    }

    /// Returns the name of its ConfigMap.
    pub(crate) async fn apply(&self, request: &MoveRequest) -> kube::Result<String> {
        let object = config_map(request, &self.namespace);
        let name = object.metadata.name.clone().unwrap_or_default();
        let params =
            PatchParams { dry_run: self.dry_run, ..PatchParams::apply(names::FIELD_MANAGER).force() };
        self.api.patch(&name, &params, &Patch::Apply(object)).await?;
        Ok(name)
    }

    pub(crate) async fn delete(&self, key: &ObjectKey) -> kube::Result<()> {
        self.api
            .delete(&key.name, &DeleteParams { dry_run: self.dry_run, ..DeleteParams::default() })
            .await
            .map(drop)
    }
}
