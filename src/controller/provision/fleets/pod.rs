//! A fleet in; its pod template, before any patch, out.
//!
//! Any change to the template restarts the fleet's Envoys. So it holds nothing per Gateway or listener,
//! and what differs between releases of Berth is gathered in a [`Release`], which a running fleet keeps.

use std::{collections::BTreeMap, path::Path};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Fleet, live::items, object_name};
use crate::{
    api::envoy_proxy::{ContainerSpec, LogLevel},
    base::names::POD_VARIABLE,
    translate::{
        envoy::bootstrap::{self, Bootstrap, READY_PATH, READY_PORT, SCRAPER_URI, STATS_PORT},
        parameters::FleetMode,
    },
};

pub(super) const ENVOY: &str = "envoy";
const HELPER: &str = "berth-helper";

const CREDENTIALS_DIR: &str = "/berth/credentials";
const FILES_DIR: &str = "/berth/config";
const RUN_DIR: &str = "/berth/run";
/// The kubelet puts the pod's name into the bootstrap, which it does only for an argument.
const BOOTSTRAP_OPTION: &str = "--config-yaml";

/// Files travel in the template, as annotations, so that each pod starts from those of its own revision.
const FILE_ANNOTATION: &str = "berth.dev/file.";

/// The user of distroless images.
const NON_ROOT: u32 = 65532;
const MEMORY_REQUEST: &str = "128Mi";

/// The parts of a template that an upgrade of Berth changes.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Release {
    helper_image: Option<String>,
    bootstrap: String,
    files: BTreeMap<String, String>,
}

impl Release {
    pub(crate) fn current(fleet: &Fleet) -> Self {
        let bootstrap = bootstrap_of(fleet);
        let files = bootstrap::files(&bootstrap).into_iter();
        Self {
            helper_image: fleet.install.settings.helper_image.clone(),
            bootstrap: bootstrap::render(&bootstrap).to_string(),
            files: files.map(|(name, text)| (name.to_owned(), text)).collect(),
        }
    }

    pub(super) fn of(template: &Value) -> Self {
        let annotations = template["metadata"]["annotations"].as_object().into_iter().flatten();
        let file = |(key, text): (&String, &Value)| {
            Some((key.strip_prefix(FILE_ANNOTATION)?.to_owned(), text.as_str()?.to_owned()))
        };
        let container =
            |list: &str, name: &str| items(&template["spec"][list]).find(|held| held["name"] == name);
        let arguments = container("containers", ENVOY).into_iter().flat_map(|envoy| items(&envoy["args"]));
        let bootstrap = arguments.skip_while(|argument| *argument != BOOTSTRAP_OPTION).nth(1);
        Self {
            helper_image: container("initContainers", HELPER)
                .and_then(|helper| helper["image"].as_str())
                .map(str::to_owned),
            bootstrap: bootstrap.and_then(Value::as_str).unwrap_or_default().to_owned(),
            files: annotations.filter_map(file).collect(),
        }
    }
}

fn bootstrap_of(fleet: &Fleet) -> Bootstrap {
    let settings = &fleet.install.settings;
    let host = settings
        .envoy_xds_host
        .clone()
        .unwrap_or_else(|| format!("berth-xds.{}.svc", fleet.install.namespace));
    let defaults =
        Bootstrap::new(fleet.id.clone(), None, vec![(host, settings.envoy_xds_port)], Path::new(RUN_DIR));
    Bootstrap {
        credentials_dir: CREDENTIALS_DIR.into(),
        files_dir: FILES_DIR.into(),
        host_network: fleet.parameters.host_network,
        dual_stack: settings.envoy_ipv6,
        open_metrics: settings.envoy_open_metrics,
        max_heap_bytes: fleet.parameters.envoy_memory().map(bootstrap::max_heap),
        max_connections: fleet.parameters.fleet_connections().map_or(defaults.max_connections, u64::from),
        timers: settings.timers(),
        metric_sinks: fleet.parameters.metric_sinks.clone(),
        ..defaults
    }
}

/// What the operator chose that reaches the pod only through its bootstrap. A change to it must roll the fleet.
pub(super) fn bootstrap_inputs(fleet: &Fleet) -> Value {
    let Bootstrap { replicas, dual_stack, open_metrics, timers, metric_sinks, .. } = bootstrap_of(fleet);
    let timers = [
        timers.connect_timeout,
        timers.min_backoff,
        timers.max_backoff,
        timers.ping_interval,
        timers.ping_timeout,
    ];
    let always = [json!(replicas), json!(dual_stack), json!(timers.map(|timer| timer.as_millis() as u64))];
    let connections = fleet.parameters.fleet_connections().map(Value::from);
    let open = open_metrics.then(|| json!("open metrics"));
    followed_by(always.into_iter().chain(connections).chain(open), Some(&metric_sinks)).into()
}

/// `base` with `own` merged over it.
pub(super) fn merged(mut base: Value, own: impl Serialize) -> Value {
    let own = json!(own);
    if !own.is_null() {
        json_patch::merge(&mut base, &own);
    }
    base
}

fn followed_by(ours: impl IntoIterator<Item = Value>, theirs: Option<&[impl Serialize]>) -> Vec<Value> {
    ours.into_iter().chain(theirs.into_iter().flatten().map(|item| json!(item))).collect()
}

pub(super) fn template(fleet: &Fleet, release: &Release) -> Value {
    let workload = fleet.parameters.workload();
    let pod = workload.pod.cloned().unwrap_or_default();
    let container = workload.container.cloned().unwrap_or_default();
    let name = object_name(&fleet.install.controller, fleet.id);
    let host_network = fleet.parameters.host_network;

    let (labels, mut annotations) = fleet.labels_and_annotations(pod.labels, pod.annotations);
    annotations
        .extend(release.files.iter().map(|(name, text)| (format!("{FILE_ANNOTATION}{name}"), text.clone())));
    let files = release.files.keys().map(|name| {
        let path = format!("metadata.annotations['{FILE_ANNOTATION}{name}']");
        json!({"path": name, "fieldRef": {"apiVersion": "v1", "fieldPath": path}})
    });
    let volumes = [
        json!({"name": "berth-credentials", "secret": {"secretName": name}}),
        json!({"name": "berth-config", "downwardAPI": {"items": files.collect::<Vec<_>>()}}),
        json!({"name": "berth-run", "emptyDir": {}}),
    ];
    let spread = json!([{
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": fleet.selector(),
    }]);
    let security = json!({
        "runAsNonRoot": true,
        "runAsUser": NON_ROOT,
        "runAsGroup": NON_ROOT,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let helper = release.helper_image.as_ref().map(|image| helper(image, resources(fleet, &container)));
    let spec = json!({
        "serviceAccountName": name,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "hostNetwork": host_network.then_some(true),
        "dnsPolicy": if host_network { "ClusterFirstWithHostNet" } else { "ClusterFirst" },
        "terminationGracePeriodSeconds": fleet.parameters.drain_timeout.as_secs() + 10,
        "securityContext": merged(security, pod.security_context),
        "initContainers": followed_by(helper, Some(workload.init_containers)),
        "containers": [envoy(fleet, release, &container)],
        "volumes": followed_by(volumes, pod.volumes.as_deref()),
        "nodeSelector": pod.node_selector,
        "tolerations": pod.tolerations,
        "affinity": pod.affinity,
        "topologySpreadConstraints": merged(if workload.is_daemon_set { Value::Null } else { spread }, pod.topology_spread_constraints),
        "priorityClassName": pod.priority_class_name,
        "imagePullSecrets": pod.image_pull_secrets,
    });
    json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
}

fn restricted() -> Value {
    json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}})
}

fn resources(fleet: &Fleet, container: &ContainerSpec) -> Value {
    let requests = json!({"requests": {"cpu": "100m", "memory": MEMORY_REQUEST}});
    let written = container.resources.as_ref().map_or(requests, |own| json!(own));
    let is_limited = !written["limits"]["memory"].is_null() || fleet.parameters.mode == FleetMode::Dedicated;
    let Some(limit) = fleet.parameters.envoy_memory().filter(|_| !is_limited) else { return written };
    // Without a request, Kubernetes would reserve the whole limit.
    merged(json!({"requests": {"memory": MEMORY_REQUEST}, "limits": {"memory": limit.to_string()}}), written)
}

/// It has Envoy's resources, which costs the pod nothing and satisfies any quota that Envoy does.
fn helper(image: &str, resources: Value) -> Value {
    json!({
        "name": HELPER,
        "image": image,
        "args": ["drain", "--install", format!("{RUN_DIR}/berth")],
        "resources": resources,
        "securityContext": restricted(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "berth-run", "mountPath": RUN_DIR}],
    })
}

fn envoy(fleet: &Fleet, release: &Release, own: &ContainerSpec) -> Value {
    let parameters = fleet.parameters;
    // Kubernetes gives an added capability to root alone, and allows no sysctl on the host's network.
    let binds_low_ports =
        json!({"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": ["NET_BIND_SERVICE"]}});
    let security = merged(restricted(), parameters.host_network.then_some(binds_low_ports));
    let pre_stop = match release.helper_image {
        Some(_) => json!({"exec": {"command": [
            format!("{RUN_DIR}/berth"),
            "drain",
            format!("--admin-socket={}", bootstrap_of(fleet).admin_socket.display()),
            format!("--at-least={}ms", parameters.min_drain_duration.as_millis()),
            format!("--at-most={}ms", parameters.drain_timeout.as_millis()),
        ]}}),
        None => json!({"sleep": {"seconds": parameters.min_drain_duration.as_secs().max(1)}}),
    };
    let pod_name = json!({"name": POD_VARIABLE, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}});
    let mounts = [
        json!({"name": "berth-credentials", "mountPath": CREDENTIALS_DIR, "readOnly": true}),
        json!({"name": "berth-config", "mountPath": FILES_DIR, "readOnly": true}),
        json!({"name": "berth-run", "mountPath": RUN_DIR}),
    ];
    // The name tells Prometheus how to scrape, so it goes with the bootstrap that the fleet has.
    let metrics = if release.bootstrap.contains(SCRAPER_URI) { "metrics-tls" } else { "metrics" };
    let ready = json!({"path": READY_PATH, "port": READY_PORT});
    json!({
        "name": ENVOY,
        "image": own.image.as_ref().unwrap_or(&fleet.install.settings.envoy_image),
        "command": ["envoy"],
        "args": arguments(fleet, release),
        "env": followed_by([pod_name], own.env.as_deref()),
        // On the host's network these also keep the scheduler from putting two Envoys on a node.
        "ports": [
            {"name": metrics, "containerPort": STATS_PORT, "protocol": "TCP"},
            {"name": "readiness", "containerPort": READY_PORT, "protocol": "TCP"},
        ],
        // An Envoy waits for Berth for as long as it takes: a restart would not help, and would delay it.
        "startupProbe": {"httpGet": ready, "periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 1_000_000},
        "readinessProbe": {"httpGet": ready, "periodSeconds": 5, "timeoutSeconds": 3, "failureThreshold": 3},
        "lifecycle": {"preStop": pre_stop},
        "resources": resources(fleet, own),
        "securityContext": merged(security, &own.security_context),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": followed_by(mounts, own.volume_mounts.as_deref()),
    })
}

fn arguments(fleet: &Fleet, release: &Release) -> Vec<String> {
    let spec = &fleet.parameters.spec;
    let mut levels = spec.logging.as_ref().and_then(|logging| logging.level.clone()).unwrap_or_default();
    let word = |level: LogLevel| format!("{level:?}").to_lowercase();
    let level = word(levels.remove("default").unwrap_or(LogLevel::Warn));
    let components: Vec<String> =
        levels.into_iter().map(|(name, level)| format!("{name}:{}", word(level))).collect();
    let workers = fleet.parameters.workers();
    let options = [
        (BOOTSTRAP_OPTION, Some(release.bootstrap.clone())),
        ("--drain-time-s", Some(fleet.parameters.drain_timeout.as_secs().max(1).to_string())),
        ("--log-level", Some(level)),
        ("--component-log-level", (!components.is_empty()).then(|| components.join(","))),
        ("--concurrency", workers.map(|workers| workers.to_string())),
    ];
    let switches = ["--disable-hot-restart", "--cpuset-threads", "--ignore-unknown-dynamic-fields"];
    let switches = switches.into_iter().filter(|switch| workers.is_none() || *switch != "--cpuset-threads");
    let options = options.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).flatten();
    options.chain(switches.map(str::to_owned)).collect()
}
