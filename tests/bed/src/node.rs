//! What a kubelet and a cloud do for a fleet that Berth provisions: run its pods, and give its Services addresses.

use std::{fs, net::Ipv4Addr, path::Path};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use crate::{Bed, Envoy, eventually};

/// The range that is set aside for benchmarks. Nothing answers there.
const FIRST_BALANCER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn lacks_address(service: &Service) -> bool {
    service.spec.as_ref().and_then(|spec| spec.type_.as_deref()) == Some("LoadBalancer")
        && service.status.as_ref().and_then(|it| it.load_balancer.as_ref()?.ingress.as_ref()).is_none()
}

impl Bed {
    /// From now on, every `LoadBalancer` Service is given an address.
    pub fn start_load_balancer(&self) {
        let client = self.client();
        let services = watcher(Api::<Service>::all(client.clone()), watcher::Config::default());
        let mut services = services.default_backoff().applied_objects().boxed();
        tokio::spawn(async move {
            let mut next = FIRST_BALANCER.to_bits();
            while let Some(event) = services.next().await {
                let Some(service) = event.ok().filter(lacks_address) else { continue };
                let asked = service.spec.as_ref().and_then(|spec| spec.load_balancer_ip.clone());
                let ip = asked.unwrap_or_else(|| Ipv4Addr::from_bits(next).to_string());
                next += 1;
                let patch = Patch::Merge(json!({
                    "metadata": {"resourceVersion": service.resource_version()},
                    "status": {"loadBalancer": {"ingress": [{"ip": ip}]}},
                }));
                let api =
                    Api::<Service>::namespaced(client.clone(), &service.namespace().unwrap_or_default());
                // It fails if the Service has changed, and then the watch shows it again.
                let _ = api.patch_status(&service.name_any(), &PatchParams::default(), &patch).await;
            }
        });
    }

    /// Waits for the object of a kind that Berth has made for `fleet`.
    pub async fn fleet_object(&self, kind: &str, fleet: &str) -> Value {
        eventually(&format!("the {kind} of {fleet}"), async || {
            let label = if kind == "Service" && fleet.ends_with(":edge") {
                "berth.dev/edge"
            } else {
                "berth.dev/fleet"
            };
            let mut all = self.select(kind, label).await?.into_iter();
            all.find(|object| object["metadata"]["annotations"]["berth.dev/fleet"] == fleet)
                .context("there is none")
        })
        .await
    }

    /// Runs one pod of a fleet's Deployment: an Envoy with the template's arguments and volumes, and a Pod that is
    /// Ready once Envoy is. Replicas need `--envoy-xds-host`. Limits on resources are not enforced.
    pub async fn start_pod(&self, fleet: &str) -> Envoy {
        let (envoy, deployment) = (self.add_envoy(), self.fleet_object("Deployment", fleet).await);
        let (owner, template) = (&deployment["metadata"], &deployment["spec"]["template"]);
        let container = &template["spec"]["containers"][0];
        let mut arguments: Vec<String> = items(&container["args"]).map(|it| text(it).to_owned()).collect();
        let mut replacements =
            vec![(format!("$({})", text(&container["env"][0]["name"])), envoy.name.clone())];
        let directory = envoy.directory().display().to_string();
        replacements.extend(
            items(&container["volumeMounts"]).map(|it| (text(&it["mountPath"]).into(), directory.clone())),
        );
        let localize =
            |text: &str| replacements.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
        for volume in items(&template["spec"]["volumes"]) {
            self.fill_volume(volume, &deployment, envoy.directory(), &localize).await;
        }
        let option = arguments.iter().position(|it| it == "--config-yaml").expect("a bootstrap");
        let bootstrap = arguments.drain(option..option + 2).next_back().expect("a bootstrap");
        let bootstrap = serde_json::from_str(&localize(&bootstrap)).expect("the bootstrap is JSON");
        let flags: Vec<&str> =
            arguments.iter().map(String::as_str).filter(|it| *it != "--disable-hot-restart").collect();
        envoy.start(&bootstrap, &flags).await;

        let mut metadata = template["metadata"].clone();
        (metadata["namespace"], metadata["name"]) = (owner["namespace"].clone(), json!(envoy.name));
        metadata["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": owner["name"], "uid": owner["uid"]}]);
        self.apply(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}),
        )
        .await;
        envoy.ready().await;
        let ip = envoy.host().ip;
        let status = json!({
            "phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": [{"type": "Ready", "status": "True"}],
        });
        self.patch_status("Pod", &format!("{}/{}", text(&owner["namespace"]), envoy.name), status).await;
        envoy
    }

    async fn fill_volume(
        &self,
        volume: &Value,
        deployment: &Value,
        directory: &Path,
        localize: &impl Fn(&str) -> String,
    ) {
        let write = |name: &str, content: &[u8]| {
            fs::write(directory.join(name), content).expect("the directory is writable")
        };
        if let Some(name) = volume["secret"]["secretName"].as_str() {
            let key = format!("{}/{name}", text(&deployment["metadata"]["namespace"]));
            let secret = self.until("Secret", &key, "to exist", |_| true).await;
            for (name, content) in secret["data"].as_object().into_iter().flatten() {
                write(name, &BASE64_STANDARD.decode(text(content)).expect("a Secret's data is base64"));
            }
        }
        for item in items(&volume["downwardAPI"]["items"]) {
            let annotation = text(&item["fieldRef"]["fieldPath"]).split('\'').nth(1).expect("an annotation");
            let content = &deployment["spec"]["template"]["metadata"]["annotations"][annotation];
            write(text(&item["path"]), localize(text(content)).as_bytes());
        }
    }
}
