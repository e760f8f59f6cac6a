//! Tests the pure decisions, against a fake API server that stores what is applied. Each test plays Kubernetes's
//! controllers itself.

use std::time::{Duration, SystemTime};

use clap::Parser;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    eviction::Unseen,
    live::{Held, Live, Nodes, Pod},
    plan::{Plan, Write},
    pod::Release,
    turns::Turns,
    *,
};
use crate::controller::provision::manifest::digest_of;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

struct Case {
    install: Install,
    id: FleetId,
    parameters: Parameters,
    authority: Authority,
    live: Live,
}

impl Case {
    fn new(id: &str, kubernetes: Value) -> Self {
        let settings =
            Flags::parse_from(["berth", "--helper-image=berth:1", "--envoy-image=envoy:1"]).settings;
        let mut case = Self {
            install: Install { namespace: "berth-system".into(), controller: "berth.dev/c".into(), settings },
            id: id.parse().unwrap(),
            parameters: Parameters::default(),
            authority: Authority::generate(SystemTime::now(), Duration::from_hours(1)).unwrap(),
            live: Live::default(),
        };
        case.set(kubernetes);
        case
    }

    fn running(id: &str, kubernetes: Value) -> Self {
        let mut case = Self::new(id, kubernetes);
        case.reconcile();
        case.settle(case.fleet().workload_part());
        case
    }

    fn set(&mut self, kubernetes: Value) {
        self.parameters =
            Parameters::new(serde_json::from_value(json!({"provider": {"kubernetes": kubernetes}})).unwrap());
    }

    fn fleet(&self) -> Fleet<'_> {
        Fleet {
            install: &self.install,
            id: &self.id,
            class: "berth",
            parameters: &self.parameters,
            gateway: None,
            edge: None,
        }
    }

    fn plan(&self, turns: &Turns) -> Plan {
        plan::upkeep(&self.fleet(), &self.live, Some(&self.authority), turns, SystemTime::now())
    }

    fn store(&mut self, plan: Plan) -> Vec<String> {
        let store = |write| match write {
            Write::Apply { part, manifest, .. } => {
                let (mut object, before) =
                    (manifest.json().clone(), self.live.json(part).unwrap_or_default());
                let generation = before["metadata"]["generation"].as_i64().unwrap_or(0);
                object["metadata"]["generation"] =
                    (generation + i64::from(object["spec"] != before["spec"])).into();
                object["status"] = before["status"].clone();
                let mut held = Held::new(object);
                held.owns_replicas = !manifest.json()["spec"]["replicas"].is_null();
                self.live.parts.insert(part, held);
                format!("apply {part:?}")
            }
            Write::Delete { part, .. } => {
                self.live.parts.remove(&part);
                format!("delete {part:?}")
            }
            Write::Evict { pod, .. } => format!("evict {pod}"),
        };
        plan.writes.into_iter().map(store).collect()
    }

    fn reconcile(&mut self) -> Vec<String> {
        self.store(self.plan(&Turns::new(Duration::ZERO, Instant::now())))
    }

    fn edit(&mut self, part: Part, change: Value) {
        let mut held = Held::new(merged(self.live.json(part).unwrap(), &change));
        held.owns_replicas = self.live.parts[&part].owns_replicas && change["spec"]["replicas"].is_null();
        self.live.parts.insert(part, held);
    }

    fn settle(&mut self, part: Part) {
        let generation = self.live.json(part).unwrap()["metadata"]["generation"].clone();
        let status = json!({"observedGeneration": generation, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2});
        self.edit(part, json!({"status": status}));
        let pod = Pod { ready: true, of_daemon_set: part == Part::DaemonSet, ..Pod::default() };
        self.live.pods.insert(format!("{part:?}").into(), pod);
    }

    fn pod(&self) -> Value {
        self.live.json(self.fleet().workload_part()).unwrap()["spec"]["template"]["spec"].take()
    }
}

impl Live {
    fn json(&self, part: Part) -> Option<Value> {
        self.read(part)
    }
}

fn merged(mut object: Value, change: &Value) -> Value {
    json_patch::merge(&mut object, change);
    object
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_fleet_is_created_once_and_loses_what_its_parameters_drop() {
    let mut case = Case::new("berth:0", json!({"envoyHpa": {"maxReplicas": 5}, "envoyPDB": {}}));
    let all = ["Secret", "ServiceAccount", "Deployment", "Autoscaler", "Budget"];
    assert_eq!(case.reconcile(), all.map(|part| format!("apply {part}")));
    assert_eq!(case.reconcile(), NOTHING);
    case.set(json!({}));
    assert_eq!(case.reconcile(), ["delete Autoscaler", "delete Budget"]);
    case.store(plan::removal(&case.live));
    assert!(case.live.parts.is_empty());
}

/// If this fails, upgrading Berth would restart every Envoy. Put what must change in `Release`, or raise `REVISION`.
#[test]
fn the_pod_template_is_the_same_in_every_release_of_a_revision() {
    let digest = |kubernetes: Value, mode: &str| {
        let running = json!({"spec": {"initContainers": [{"name": "berth-helper", "image": "berth:1"}]}});
        let release = Release::of(&serde_json::from_value(running).unwrap());
        let mut case = Case::new("berth:0", json!({}));
        let spec = json!({"fleet": {"mode": mode}, "provider": {"kubernetes": kubernetes}});
        case.parameters = Parameters::new(serde_json::from_value(spec).unwrap());
        let template = case.fleet().workload(&release)["spec"]["template"].take();
        format!("{:016x}", digest_of(&json!([template, pod::bootstrap_inputs(&case.fleet())])))
    };
    let on_host = json!({"envoyDaemonSet": {"pod": {"hostNetwork": true}}});
    assert_eq!(
        [digest(json!({}), "Dedicated"), digest(on_host, "Dedicated"), digest(json!({}), "Shared")],
        ["7577a1ed72c3a891", "6e53eacbdaa64a37", "dbc7f0031d3d133d"]
    );
}

/// If this fails, upgrading Berth would rewrite the objects of fleets that have these settings.
#[test]
fn objects_with_every_setting_are_the_same_in_every_release_of_a_revision() {
    let digest = |kubernetes: Value| {
        let case = Case::new("team/web", kubernetes);
        let meta = Meta { key: "team/web".parse().unwrap(), uid: "1".into(), ..Meta::default() };
        let gateway = (meta, Infrastructure::default());
        let fleet = Fleet { gateway: Some(&gateway), ..case.fleet() };
        let template = json!({"metadata": {"annotations": {"berth.dev/file.a": "b"}}});
        let workload = fleet.workload(&Release::of(&serde_json::from_value(template).unwrap()));
        let all =
            json!([fleet.secret(), fleet.service_account(), workload, fleet.autoscaler(), fleet.budget()]);
        format!("{:016x}", digest_of(&all))
    };
    let pod = json!({
        "labels": {"a": "b"},
        "annotations": {"c": "d"},
        "nodeSelector": {},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "topologySpreadConstraints": [],
        "securityContext": {"runAsUser": 7, "seccompProfile": {"localhostProfile": "p"}, "sysctls": []},
        "priorityClassName": "high",
        "imagePullSecrets": [{"name": "registry"}],
        "volumes": [{"name": "more", "emptyDir": {}}],
        "hostNetwork": true,
    });
    let container = json!({
        "image": "envoy:2",
        "resources": {"requests": {"cpu": 1}, "claims": [{"name": "c"}]},
        "env": [{"name": "A", "value": ""}],
        "volumeMounts": [{"name": "more", "mountPath": "/more"}],
        "securityContext": {"capabilities": {"add": ["NET_RAW"], "drop": []}, "privileged": false},
    });
    let own = json!({
        "envoyDeployment": {
            "pod": pod,
            "container": container,
            "initContainers": [{"name": "first"}],
            "strategy": {"type": "Recreate"},
            "patch": {"value": {"spec": {"minReadySeconds": 3, "unknown": 1}}},
        },
        "envoyHpa": {"maxReplicas": 9, "metrics": [{"type": "Pods"}], "behavior": {"scaleUp": {}}},
        "envoyPDB": {"minAvailable": "50%"},
    });
    let digests = [
        own,
        json!({"envoyDeployment": {"replicas": 3}, "envoyPDB": {}}),
        json!({"envoyHpa": {"maxReplicas": 1, "metrics": []}, "envoyPDB": {"maxUnavailable": 2}}),
        json!({"envoyDaemonSet": {"container": {"resources": {}}}}),
        json!({"envoyDaemonSet": {"pod": pod, "strategy": {"type": "OnDelete"}}}),
    ];
    assert_eq!(
        digests.map(digest),
        ["73f2f281be119cfd", "33694664856e9d1e", "a8ea73b10b060526", "c64f4618a4832e5e", "caddc6e4211bc7d8"]
    );
}

#[test]
fn a_shared_envoy_has_a_memory_limit_and_four_workers_unless_its_operator_says_otherwise() {
    let own = |resources: Value| json!({"container": {"resources": resources}});
    let patch = json!({"containers": [{"name": "envoy", "resources": {"limits": {"memory": "1Gi"}}}]});
    for (deployment, expected) in [
        (json!({}), ["128Mi", "2147483648", "4"]),
        (own(json!({"limits": {"cpu": "7.5"}})), ["128Mi", "2147483648", "8"]),
        (own(json!({"requests": {"memory": "3Gi"}})), ["3Gi", "3221225472", "4"]),
        (own(json!({"limits": {"memory": "1Gi"}})), ["", "1Gi", "4"]),
        (json!({"patch": {"value": {"spec": {"template": {"spec": patch}}}}}), ["128Mi", "1Gi", "4"]),
    ] {
        let case = Case::running("berth:0", json!({"envoyDeployment": deployment}));
        let envoy = case.pod()["containers"][0].take();
        let workers =
            envoy["args"].as_array().unwrap().iter().skip_while(|it| *it != "--concurrency").nth(1).unwrap();
        let [request, limit] = ["requests", "limits"].map(|kind| &envoy["resources"][kind]["memory"]);
        assert_eq!([request, limit, workers].map(text), expected);
        assert_eq!(
            case.parameters.envoy_memory().map(|it| it as f64),
            crate::translate::parameters::quantity(text(limit))
        );
    }
}

#[test]
fn fleets_of_an_earlier_revision_take_the_new_template_one_at_a_time() {
    let mut cases = ["berth:0", "berth:1"].map(|id| Case::running(id, json!({})));
    for case in &mut cases {
        let annotations = json!({rollout::REVISION_ANNOTATION: null, "berth.dev/template": "v1:0"});
        let template = json!({"spec": {"enableServiceLinks": true}});
        case.edit(
            Part::Deployment,
            json!({"metadata": {"annotations": annotations}, "spec": {"template": template}}),
        );
    }
    let round = |cases: &mut [Case; 2]| {
        let mut turns = Turns::new(Duration::ZERO, Instant::now());
        cases.each_mut().map(|case| {
            case.store(case.plan(&turns));
            turns.note(&case.id, rollout::progress(&case.live));
            case.pod()["enableServiceLinks"] == false
        })
    };
    assert_eq!([round(&mut cases), round(&mut cases)], [[true, false]; 2]);
    cases[0].settle(Part::Deployment);
    assert_eq!(round(&mut cases), [true, true]);
}

#[test]
fn a_fleet_keeps_its_helper_image_until_it_rolls_anyway() {
    let mut case = Case::running("berth:0", json!({}));
    case.install.settings.helper_image = Some("berth:2".into());
    assert_eq!(case.reconcile(), NOTHING);
    case.set(json!({"envoyDeployment": {"replicas": 5}}));
    assert_eq!(case.reconcile(), ["apply Deployment"]);
    assert_eq!(case.pod()["initContainers"][0]["image"], "berth:1");
    case.install.settings.envoy_xds_host = Some("elsewhere".into());
    case.reconcile();
    assert_eq!(case.pod()["initContainers"][0]["image"], "berth:2");
    assert!(case.pod()["containers"][0]["args"].to_string().contains("elsewhere"));
}

#[test]
fn a_helper_image_that_somebody_edited_is_drift() {
    let mut case = Case::running("berth:0", json!({}));
    let mut containers = case.pod()["initContainers"].take();
    containers[0]["image"] = "other".into();
    case.edit(Part::Deployment, json!({"spec": {"template": {"spec": {"initContainers": containers}}}}));
    case.reconcile();
    assert_eq!(case.pod()["initContainers"][0]["image"], "berth:1");
}

#[test]
fn scaling_by_others_is_left_alone_unless_the_parameters_fix_the_replicas() {
    let replicas = |case: &Case| case.live.json(Part::Deployment).unwrap()["spec"]["replicas"].take();
    let mut case = Case::running("berth:0", json!({"envoyDeployment": {"replicas": 4}}));
    case.set(json!({"envoyDeployment": {"replicas": 4}, "envoyHpa": {"maxReplicas": 9}}));
    case.reconcile();
    assert_eq!(replicas(&case), 4);
    case.edit(Part::Deployment, json!({"spec": {"replicas": 7}}));
    assert_eq!(case.reconcile(), NOTHING);
    case.set(json!({}));
    assert_eq!(case.reconcile(), ["delete Autoscaler"]);
    case.set(json!({"envoyDeployment": {"replicas": 4}}));
    case.reconcile();
    assert_eq!(replicas(&case), 4);
}

#[test]
fn a_new_image_goes_to_one_fleet_at_a_time_and_stops_at_one_that_fails() {
    let mut cases = ["berth:0", "berth:1", "berth:2"].map(|id| Case::running(id, json!({})));
    let round = |cases: &mut [Case; 3], image: &str| {
        // As after a failover: all that is known is in the objects.
        let mut turns = Turns::new(Duration::ZERO, Instant::now());
        cases.iter().for_each(|case| turns.note(&case.id, rollout::progress(&case.live)));
        cases.each_mut().map(|case| {
            case.install.settings.envoy_image = format!("envoy:{image}");
            case.store(case.plan(&turns));
            turns.note(&case.id, rollout::progress(&case.live));
            case.pod()["containers"][0]["image"].as_str().unwrap().replace("envoy:", "")
        })
    };
    assert_eq!(round(&mut cases, "bad"), ["bad", "1", "1"]);
    assert_eq!(round(&mut cases, "bad"), ["bad", "1", "1"]);
    assert_eq!(round(&mut cases, "2"), ["2", "1", "1"]);
    cases[0].settle(Part::Deployment);
    assert_eq!(round(&mut cases, "2"), ["2", "2", "1"]);
    let quota = json!([{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]);
    cases[1].edit(Part::Deployment, json!({"status": {"conditions": quota}}));
    assert_eq!(round(&mut cases, "2"), ["2", "2", "2"]);
}

#[test]
fn the_old_kind_of_workload_goes_only_when_the_new_one_serves() {
    let mut case = Case::running("berth:0", json!({}));
    case.set(json!({"envoyDaemonSet": {}}));
    assert_eq!(case.reconcile(), ["apply DaemonSet"]);
    case.live.pods.insert("new".into(), Pod { of_daemon_set: true, unschedulable: true, ..Pod::default() });
    assert_eq!(case.reconcile(), NOTHING);
    case.settle(Part::DaemonSet);
    assert_eq!(case.reconcile(), ["delete Deployment"]);
}

#[test]
fn on_the_hosts_network_the_old_workload_makes_room_for_the_new() {
    let pod = json!({"pod": {"hostNetwork": true}});
    let mut case = Case::running("berth:0", json!({"envoyDaemonSet": pod}));
    assert_eq!(case.pod()["dnsPolicy"], "ClusterFirstWithHostNet");
    case.set(json!({"envoyDeployment": pod}));
    assert_eq!([case.reconcile(), case.reconcile()].concat(), ["apply Deployment"]);
    case.live.pods.insert("new".into(), Pod { unschedulable: true, ..Pod::default() });
    assert_eq!(case.reconcile(), ["delete DaemonSet"]);
}

#[test]
fn a_patch_cannot_move_pods_to_another_fleet_and_its_host_networking_counts() {
    let template =
        json!({"metadata": {"labels": {"berth.dev/fleet": "berth-1"}}, "spec": {"hostNetwork": true}});
    let case = Case::running(
        "berth:0",
        json!({"envoyDeployment": {"patch": {"value": {"spec": {"template": template}}}}}),
    );
    let template = case.live.json(Part::Deployment).unwrap()["spec"]["template"].take();
    assert_eq!(template["metadata"]["labels"]["berth.dev/fleet"], "berth-0");
    assert_eq!(template["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
}

#[test]
fn an_object_is_ours_only_under_its_own_name_in_its_own_namespace() {
    let secret = Case::new("berth:0", json!({})).fleet().secret();
    let owner = |change: Value| {
        owner_of("berth-system", "berth.dev/c", &merged(secret.clone(), &json!({"metadata": change})))
    };
    assert_eq!(owner(json!({})), "berth:0".parse().ok());
    for change in [
        json!({"name": "copy"}),
        json!({"namespace": "team"}),
        json!({"annotations": {"berth.dev/controller": "x/y"}}),
    ] {
        assert_eq!(owner(change), None);
    }
}

#[test]
fn a_time_that_only_kubernetes_can_hold_costs_a_workload_and_a_pod_nothing() {
    let late = "9999-12-31T23:59:59Z";
    let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": late}]);
    let mut case = Case::running("berth:0", json!({}));
    let template = json!({"metadata": {"creationTimestamp": late}});
    case.edit(
        Part::Deployment,
        json!({"spec": {"template": template}, "status": {"conditions": conditions}}),
    );
    assert_eq!(case.reconcile(), NOTHING);
    assert!(
        case.live
            .workloads()
            .any(|workload| rollout::is_settled(&workload) && rollout::has_revision(&workload))
    );

    let metadata = case.fleet().secret()["metadata"].take();
    let owners = json!({"ownerReferences": [{"kind": "DaemonSet", "name": metadata["name"]}]});
    let containers = json!([
        {"state": {"running": {"startedAt": late}}},
        {"state": {"waiting": {"reason": "PodInitializing"}}},
        {"state": {"waiting": {"reason": "ErrImagePull", "message": "no such image"}}},
    ]);
    let object = json!({
        "metadata": merged(metadata, &owners),
        "spec": {"nodeName": "a"},
        "status": {"conditions": conditions, "hostIPs": [{"ip": "10.0.0.1"}], "containerStatuses": containers},
    });
    let expected = Pod {
        of_daemon_set: true,
        ready: true,
        node: "a".into(),
        host_ips: vec!["10.0.0.1".into()],
        trouble: Some("ErrImagePull: no such image".into()),
        ..Pod::default()
    };
    assert_eq!(Pod::read("berth-system", "berth.dev/c", &object).unwrap().2, expected);
}

#[test]
fn a_ready_envoys_node_is_known_by_its_external_address_or_else_its_own() {
    let pod = |n: u8| Pod {
        ready: n < 3,
        node: n.to_string().into(),
        host_ips: vec![format!("10.0.0.{n}")],
        ..Pod::default()
    };
    let live = Live { pods: (1..4).map(|n| (n.to_string().into(), pod(n))).collect(), ..Live::default() };
    let nodes: Nodes = [("1".into(), vec!["192.0.2.1".into()])].into();
    assert_eq!(state::of(&live, &nodes, None).node_addresses, ["10.0.0.2", "192.0.2.1"]);
}

#[test]
fn an_unseen_envoy_is_due_only_while_every_member_reports_and_a_sibling_is_connected() {
    let ready = Pod { ready: true, ..Pod::default() };
    let mut live =
        Live { pods: [("a".into(), ready.clone()), ("b".into(), ready)].into(), ..Live::default() };
    let (mut unseen, start, minute) = (Unseen::default(), Instant::now(), Duration::from_mins(1));
    let mut due = |live: &Live, seen: Option<&[&str]>, at: u32| {
        unseen.seen = seen.map(|seen| seen.iter().map(|name| Arc::from(*name)).collect());
        let (pod, due) = unseen.first_due(live, minute * 5, start + minute * at)?;
        Some((pod.to_string(), (due - start).as_secs() / 60))
    };
    assert_eq!(due(&live, Some(&["a", "b"]), 0), None);
    assert_eq!(due(&live, Some(&["a"]), 1), Some(("b".into(), 6)));
    assert_eq!(due(&live, Some(&["a"]), 2), Some(("b".into(), 6)));
    assert_eq!(due(&live, None, 3), None);
    assert_eq!(due(&live, Some(&[]), 4), None);
    assert_eq!(due(&live, Some(&["a"]), 5), Some(("b".into(), 10)));
    live.pods.insert("c".into(), Pod { stopping: true, ..Pod::default() });
    assert_eq!(due(&live, Some(&["a"]), 11), None);
}
