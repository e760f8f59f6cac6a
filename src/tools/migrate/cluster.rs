//! Reads the objects of a migration from a cluster, with the user's own rights. It only lists and gets.

use anyhow::{Context, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    discovery,
};

use super::{Input, nginx};
use crate::{
    api::{Kind, policy::envoy_gateway::GROUP},
    base::key::ObjectKey,
    k8s::client::{describe, has_code},
    tools::files::{Document, Origin},
};

const PAGE: u32 = 500;
const READS_AT_ONCE: usize = 16;

pub(crate) struct Reader<'a> {
    client: Client,
    /// `None` for all.
    namespace: Option<&'a str>,
    documents: Vec<Document>,
}

fn resource(kind: Kind) -> ApiResource {
    let name = GroupVersionKind::gvk(kind.group(), kind.versions()[0], kind.name());
    ApiResource::from_gvk_with_plural(&name, kind.plural())
}

fn document(resource: &ApiResource, object: DynamicObject) -> Document {
    let mut value = object.data;
    value["metadata"] = serde_json::json!(object.metadata);
    value["metadata"]["managedFields"].take();
    (value["apiVersion"], value["kind"]) =
        (resource.api_version.clone().into(), resource.kind.clone().into());
    Document { value, origin: Origin::without_lines("(cluster)") }
}

fn is_out_of_reach(error: &kube::Error) -> bool {
    has_code(error, 403) || has_code(error, 404)
}

fn failure(resource: &ApiResource, error: &kube::Error) -> anyhow::Error {
    anyhow!("cannot read {} of {}: {}", resource.plural, resource.api_version, describe(error))
}

impl<'a> Reader<'a> {
    pub(crate) fn new(client: Client, namespace: Option<&'a str>) -> Self {
        Self { client, namespace, documents: Vec::new() }
    }

    pub(crate) async fn envoy_gateway(mut self) -> anyhow::Result<Input> {
        for group in [GROUP, Kind::Gateway.group()] {
            let found =
                discovery::group(&self.client, group).await.map_err(|error| anyhow!(describe(&error)));
            let found = found.with_context(|| format!("cannot find the kinds of {group}"))?;
            for (resource, capabilities) in found.resources_by_stability() {
                if capabilities.scope == discovery::Scope::Namespaced {
                    self.required(&resource).await?;
                }
                // A class's parameters are in a namespace of the operator's.
                if resource.kind == Kind::EnvoyProxy.name() && self.namespace.is_some() {
                    self.optional(&resource).await?;
                }
            }
        }
        self.context().await?;
        Ok(Input::new(self.documents, ""))
    }

    /// Of Secrets it reads only those that basic authentication names, to see whether Envoy can check their hashes.
    pub(crate) async fn ingress_nginx(mut self, options: &nginx::Options) -> anyhow::Result<Input> {
        self.required(&ApiResource::from_gvk(&GroupVersionKind::gvk(nginx::GROUP, "v1", "Ingress"))).await?;
        let secrets: Vec<_> = self.documents.iter().filter_map(|it| nginx::users_secret(&it.value)).collect();
        self.named(Kind::Secret, secrets).await?;
        self.named(Kind::ConfigMap, vec![options.config_map.clone()]).await?;
        self.context().await?;
        Ok(Input::new(self.documents, ""))
    }

    /// What the output is checked against.
    async fn context(&mut self) -> anyhow::Result<()> {
        self.required(&resource(Kind::Service)).await?;
        for kind in [Kind::Namespace, Kind::GatewayClass, Kind::EnvoyProxy] {
            self.optional(&resource(kind)).await?;
        }
        Ok(())
    }

    /// A kind that cannot be listed is fatal, since one of its objects may be a guard.
    async fn required(&mut self, resource: &ApiResource) -> anyhow::Result<()> {
        self.list(resource, self.namespace).await.map_err(|error| failure(resource, &error))
    }

    /// In the whole cluster, if the user may.
    async fn optional(&mut self, resource: &ApiResource) -> anyhow::Result<()> {
        match self.list(resource, None).await {
            Err(error) if !is_out_of_reach(&error) => Err(failure(resource, &error)),
            _ => Ok(()),
        }
    }

    async fn list(&mut self, resource: &ApiResource, namespace: Option<&str>) -> kube::Result<()> {
        let api: Api<DynamicObject> = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        };
        let mut page = ListParams::default().limit(PAGE);
        loop {
            let list = api.list(&page).await?;
            self.documents.extend(list.items.into_iter().map(|object| document(resource, object)));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Those that exist, and that the user may read.
    async fn named(&mut self, kind: Kind, mut keys: Vec<ObjectKey>) -> anyhow::Result<()> {
        keys.sort();
        keys.dedup();
        let (client, resource) = (&self.client, &resource(kind));
        let get = |key: ObjectKey| async move {
            match Api::namespaced_with(client.clone(), &key.namespace, resource).get(&key.name).await {
                Ok(object) => Ok(Some(document(resource, object))),
                Err(error) if is_out_of_reach(&error) => Ok(None),
                Err(error) => Err(failure(resource, &error)),
            }
        };
        let found: Vec<_> = stream::iter(keys).map(get).buffered(READS_AT_ONCE).try_collect().await?;
        self.documents.extend(found.into_iter().flatten());
        Ok(())
    }
}
