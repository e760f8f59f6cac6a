//! The flags by which a command finds a cluster, as kubectl does, and the Berth in it. Out: a client with the
//! user's own rights.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context as _, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::{
    client::{self, describe},
    key::{ObjectKey, is_object_name},
};

#[derive(Debug, Clone, clap::Args)]
pub struct Access {
    /// The kubeconfig to use [default: KUBECONFIG, ~/.kube/config, or else the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Access {
    /// The client's default namespace is the context's.
    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (None, None) => {
                kube::Config::infer().await.map_err(|error| anyhow!(describe(&error))).context(
                    "cannot find a cluster: set KUBECONFIG, or pass --kubeconfig",
                )?
            }
            (file, _) => async {
                let kubeconfig = file.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
                kube::Config::from_custom_kubeconfig(kubeconfig, &options).await
            }
            .await
            .map_err(|error| anyhow!("cannot use the kubeconfig: {}", describe(&error)))?,
        };
        client::connect(config).map_err(|error| anyhow!("cannot use the kubeconfig: {}", describe(&error)))
    }
}

#[derive(Debug, Clone, clap::Args)]
pub struct Namespace {
    /// The Gateways' namespace
    #[arg(short, long, value_parser = parse_name)]
    pub namespace: Option<Arc<str>>,
}

impl Namespace {
    /// The one that was given, or else the context's.
    pub fn or_default(&self, client: &kube::Client) -> Arc<str> {
        self.namespace.clone().unwrap_or_else(|| client.default_namespace().into())
    }

    /// Completes an argument of the form `[NAMESPACE/]NAME`.
    pub fn qualify(&self, key: &ObjectKey, client: &kube::Client) -> anyhow::Result<ObjectKey> {
        if key.namespace.is_empty() {
            return Ok(ObjectKey::new(self.or_default(client), key.name.clone()));
        }
        let given = self.namespace.as_ref().unwrap_or(&key.namespace);
        ensure!(*given == key.namespace, "{key} is not in --namespace {given}");
        Ok(key.clone())
    }
}

#[derive(Debug, Clone, clap::Args)]
pub struct Namespaces {
    #[command(flatten)]
    pub one: Namespace,
    /// Every namespace, whatever --namespace says
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl Namespaces {
    /// `None` for all of them.
    pub fn select(&self, client: &kube::Client) -> Option<Arc<str>> {
        (!self.all_namespaces).then(|| self.one.or_default(client))
    }
}

#[derive(Debug, Clone, clap::Args)]
pub struct Installation {
    /// The namespace that Berth runs in
    #[arg(long, env = "BERTH_NAMESPACE", value_name = "NAMESPACE", default_value = "berth-system", value_parser = parse_name)]
    pub berth_namespace: Arc<str>,
    /// The controller name that it runs under
    #[arg(long, env = "BERTH_CONTROLLER_NAME", value_name = "NAME", default_value = "berth.dev/gateway-controller")]
    pub controller_name: Arc<str>,
}

fn parse_name(text: &str) -> Result<Arc<str>, &'static str> {
    let is_valid = is_object_name(text) && text.len() <= 63 && !text.contains('.');
    is_valid.then(|| text.into()).ok_or("must be 1 to 63 lower-case letters, digits and dashes")
}
