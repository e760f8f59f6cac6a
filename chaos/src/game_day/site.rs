//! All that a game day adds to a cluster, and its removal.

use std::{cell::Cell, io::Write};

use anyhow::{Context, Result, ensure};
use berth_testbed::{Backend, Objects, Value, json, within};

use super::Settings;
use crate::{
    manifests::{Home, TENANT_LABEL, Tenant},
    tenant::{CAST, DEDICATED},
    workload::{PATIENCE, Workload},
};

pub(super) struct Site<'a> {
    pub settings: &'a Settings,
    pub client: kube::Client,
    pub workload: Workload,
    /// Of its namespace, its class and its EnvoyProxy.
    pub name: String,
    /// Berth's Deployment, and the number of replicas that it was found with.
    pub deployment: String,
    pub replicas: u64,
    pub is_scaled: Cell<bool>,
    controller: String,
}

impl<'a> Site<'a> {
    /// Only reads.
    pub(super) async fn survey(client: kube::Client, settings: &'a Settings) -> Result<Self> {
        let (objects, deployment) =
            (Objects::new(client.clone()), format!("{}/berth", settings.berth_namespace));
        let found = objects.try_get("Deployment", &deployment).await;
        let spec = &found
            .with_context(|| format!("cannot read the Deployment {deployment} (--berth-namespace)"))?["spec"];
        let mut flags = spec["template"]["spec"]["containers"][0]["args"].as_array().into_iter().flatten();
        let controller = flags.find_map(|flag| flag.as_str()?.strip_prefix("--controller-name="));
        let controller = controller.with_context(|| format!("{deployment} is not the chart's"))?.to_owned();
        let replicas = spec["replicas"].as_u64().unwrap_or_default();
        ensure!(replicas > 1, "a failover takes two replicas, and {deployment} has {replicas}");

        let name = format!("berth-chaos-{:08x}", fastrand::u32(..));
        let cast = CAST.into_iter().filter(|(tenant, _)| *tenant != DEDICATED);
        let tenant = |(tenant, role)| Tenant {
            name: tenant,
            role,
            class: name.clone(),
            home: Home::Cluster(name.clone()),
        };
        let workload = Workload::new(objects, cast.map(tenant).collect());
        Ok(Self {
            settings,
            client,
            workload,
            name,
            deployment,
            replicas,
            is_scaled: false.into(),
            controller,
        })
    }

    pub(super) fn plan(&self) -> String {
        let Self { name, deployment, replicas, .. } = self;
        let tenants = self.workload.tenants().count();
        format!(
            "The game adds a namespace, a GatewayClass and an EnvoyProxy called {name}, with {tenants} Gateways on \
             ClusterIP Services, {tenants} backend pods and two Envoys, and removes them afterwards.\n\
             Its faults hit the {replicas} replicas of {deployment}, which the cluster's other Gateways depend on too."
        )
    }

    fn parameters(&self) -> String {
        format!("{}/{}", self.settings.berth_namespace, self.name)
    }

    pub(super) async fn build(&self) -> Result<()> {
        let Self { name, settings, workload, .. } = self;
        let (namespace, small) = (&settings.berth_namespace, json!({"requests": {"cpu": "10m"}}));
        let kubernetes = json!({"envoyService": {"type": "ClusterIP"}, "envoyDeployment": {"container": {"resources": small}}});
        let own = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
        let spec = json!({"concurrency": 1, "provider": {"kubernetes": kubernetes}, "tenants": {"namespaceSelector": own}});
        let parameters =
            json!({"group": "berth.dev", "kind": "EnvoyProxy", "namespace": namespace, "name": name});
        let fixtures = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            json!({"apiVersion": "berth.dev/v1alpha1", "kind": "EnvoyProxy", "metadata": {"namespace": namespace, "name": name}, "spec": spec}),
            json!({
                "apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass", "metadata": {"name": name},
                "spec": {"controllerName": self.controller, "parametersRef": parameters},
            }),
        ];
        for object in fixtures.into_iter().chain(workload.tenants().map(|tenant| self.backend(tenant))) {
            workload
                .objects
                .try_apply(&object)
                .await
                .with_context(|| format!("cannot create a {}", object["kind"]))?;
        }
        Ok(())
    }

    /// It passes Pod Security `restricted`, and its answers name its tenant.
    fn backend(&self, tenant: &Tenant) -> Value {
        let labels = json!({TENANT_LABEL: tenant.name});
        let container = json!({
            "name": "echo", "image": self.settings.backend_image,
            "env": [{"name": "HTTP_PORT", "value": Backend::HTTP_PORT.to_string()}, {"name": "POD_NAME", "value": tenant.name}],
            "readinessProbe": {"tcpSocket": {"port": Backend::HTTP_PORT}, "periodSeconds": 2},
            "resources": {"requests": {"cpu": "5m", "memory": "16Mi"}},
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": 65532, "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1, "enableServiceLinks": false});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": self.name, "name": tenant.name},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        })
    }

    pub(super) async fn scale(&self, replicas: u64) -> Result<()> {
        self.is_scaled.set(true);
        let patch = json!({"spec": {"replicas": replicas}});
        self.workload.objects.try_patch("Deployment", &self.deployment, patch).await?;
        self.is_scaled.set(replicas != self.replicas);
        Ok(())
    }

    /// Whatever was built, however far that got. The terminal may be gone.
    pub(super) async fn clear(&self) -> Result<()> {
        let _ = writeln!(std::io::stdout(), "\nRemoving {}", self.name);
        let (objects, parameters) = (&self.workload.objects, self.parameters());
        let cleared = within(2 * PATIENCE, "the clean-up", async || {
            if self.is_scaled.get() {
                self.scale(self.replicas).await?;
            }
            for (kind, key) in
                [("Namespace", &self.name), ("GatewayClass", &self.name), ("EnvoyProxy", &parameters)]
            {
                objects.try_delete(kind, key).await?;
                let left = objects.try_list(kind).await?;
                ensure!(
                    left.iter().all(|it| it["metadata"]["name"] != self.name),
                    "{kind} {key} is still there"
                );
            }
            Ok(())
        });
        cleared.await.with_context(|| {
            let Self { name, deployment, replicas, .. } = self;
            format!(
                "delete the namespace and the GatewayClass {name} and the EnvoyProxy {parameters} yourself, and see \
                 that {deployment} has {replicas} replicas"
            )
        })
    }
}
