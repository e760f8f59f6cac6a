//! A fleet in; each of its Kubernetes objects, with the class's and the Gateway's patches, out.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Fleet, Part, object_name,
    pod::{self, Release, merged},
};
use crate::{
    api::{Kind, envoy_proxy::Patch},
    base::names,
    translate::parameters::patch,
};

type Entries = BTreeMap<String, String>;

pub(super) const DEFAULT_REPLICAS: i32 = 2;

impl Fleet<'_> {
    /// The Gateway's, then those given, then Berth's own, each overriding the one before.
    pub(super) fn labels_and_annotations(
        &self,
        labels: Option<Entries>,
        annotations: Option<Entries>,
    ) -> (Entries, Entries) {
        let gateway = self.gateway.map(|(meta, _)| &meta.key);
        let mut all = self.gateway.map(|(_, asked)| self.parameters.permitted(asked)).unwrap_or_default();
        all.labels.entry("app.kubernetes.io/name".into()).or_insert("envoy".into());
        all.labels.extend(labels.into_iter().flatten());
        all.labels.insert("app.kubernetes.io/managed-by".into(), "berth".into());
        all.labels.extend(names::labels(self.id, self.class, gateway));
        all.annotations.extend(annotations.into_iter().flatten());
        all.annotations.insert(names::CONTROLLER_ANNOTATION.into(), self.install.controller.to_string());
        all.annotations.insert(names::FLEET_ANNOTATION.into(), self.id.to_string());
        (all.labels, all.annotations)
    }

    pub(super) fn selector(&self) -> Value {
        json!({"matchLabels": {names::FLEET_LABEL: names::fleet_label(self.id)}})
    }

    pub(super) fn workload_part(&self) -> Part {
        if self.parameters.workload().is_daemon_set { Part::DaemonSet } else { Part::Deployment }
    }

    fn object(&self, part: Part, body: Value, patch: Option<&Patch>) -> Value {
        let (labels, annotations) = self.labels_and_annotations(None, None);
        let owner = self.gateway.map(|(meta, _)| {
            let version = format!("{}/v1", Kind::Gateway.group());
            json!([{"apiVersion": version, "kind": "Gateway", "name": meta.key.name, "uid": meta.uid, "controller": true}])
        });
        let resource = part.resource();
        let head = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {
                "namespace": self.id.namespace(&self.install.namespace),
                "name": object_name(&self.install.controller, self.id),
                "labels": labels,
                "annotations": annotations,
                "ownerReferences": owner,
            },
        });
        // A JSON merge also drops the nulls that absent options left in objects.
        let mut object = merged(merged(json!({}), head), body);
        if let Some(patch) = patch {
            patch::apply_keeping_identity(&mut object, patch);
        }
        object
    }

    /// Without its data.
    pub(super) fn secret(&self) -> Value {
        self.object(Part::Secret, json!({"type": "kubernetes.io/tls"}), None)
    }

    /// It has no rights. It keeps Envoy from whatever identity the namespace's default account carries.
    pub(super) fn service_account(&self) -> Value {
        self.object(Part::ServiceAccount, json!({"automountServiceAccountToken": false}), None)
    }

    /// It has `replicas` only if the parameters fix them.
    pub(super) fn workload(&self, release: &Release) -> Value {
        let kubernetes = self.parameters.kubernetes();
        // On the host's network a new pod cannot start beside the one that it replaces.
        let (surge, unavailable) =
            if self.parameters.host_network { (json!(0), 1) } else { (json!("25%"), 0) };
        let rolling = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        let mut spec = json!({"selector": self.selector(), "template": pod::template(self, release), "revisionHistoryLimit": 3});
        match kubernetes.and_then(|kubernetes| kubernetes.envoy_daemon_set.as_ref()) {
            Some(set) => spec["updateStrategy"] = set.strategy.as_ref().map_or(rolling, |own| json!(own)),
            None => {
                let deployment = kubernetes.and_then(|kubernetes| kubernetes.envoy_deployment.as_ref());
                spec["strategy"] =
                    deployment.and_then(|d| d.strategy.as_ref()).map_or(rolling, |own| json!(own));
                spec["replicas"] = json!(deployment.and_then(|deployment| deployment.replicas));
            }
        }
        let unpatched = spec.clone();
        let mut workload =
            self.object(self.workload_part(), json!({"spec": spec}), self.parameters.workload().patch);
        if let Some(Value::Object(spec)) = workload.get_mut("spec") {
            spec.insert("selector".into(), self.selector());
            if let Some(template @ Value::Object(_)) = spec.get_mut("template") {
                patch::restore_metadata(template, &unpatched["template"]);
            }
            if self.min_replicas().is_some() {
                spec.remove("replicas");
            }
        }
        workload
    }

    /// `None` without an autoscaler.
    pub(super) fn min_replicas(&self) -> Option<i32> {
        let hpa = self.parameters.kubernetes()?.envoy_hpa.as_ref()?;
        Some(hpa.min_replicas.unwrap_or(DEFAULT_REPLICAS.min(hpa.max_replicas?)))
    }

    pub(super) fn autoscaler(&self) -> Option<Value> {
        let hpa = self.parameters.kubernetes()?.envoy_hpa.as_ref()?;
        let name = object_name(&self.install.controller, self.id);
        let cpu = json!([{
            "type": "Resource",
            "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
        }]);
        let spec = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": self.min_replicas(),
            "maxReplicas": hpa.max_replicas,
            "metrics": merged(cpu, hpa.metrics.as_ref().filter(|metrics| !metrics.is_empty())),
            "behavior": hpa.behavior,
        });
        Some(self.object(Part::Autoscaler, json!({"spec": spec}), hpa.patch.as_ref()))
    }

    pub(super) fn budget(&self) -> Option<Value> {
        let pdb = self.parameters.kubernetes()?.envoy_pdb.as_ref()?;
        let spec = json!({
            "selector": self.selector(),
            "minAvailable": pdb.min_available,
            "maxUnavailable": merged(json!(pdb.min_available.is_none().then_some(1)), &pdb.max_unavailable),
            // An Envoy that serves nothing must not hold up the draining of its node.
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        });
        Some(self.object(Part::Budget, json!({"spec": spec}), pdb.patch.as_ref()))
    }
}
