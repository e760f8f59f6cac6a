//! The objects that Berth makes for its Envoys, as far as that needs no kubelet.

use berth_testbed::{Bed, CONTROLLER, Context, NAMESPACE, Value, ensure, eventually, gateway, json};

const KINDS: [&str; 6] =
    ["Service", "Secret", "ServiceAccount", "Deployment", "HorizontalPodAutoscaler", "PodDisruptionBudget"];

pub(crate) fn proxy(key: &str, spec: Value) -> Value {
    let (namespace, name) = key.split_once('/').expect("NAMESPACE/NAME");
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": "EnvoyProxy", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// A class whose Envoys Berth runs.
pub(crate) async fn class(bed: &Bed, name: &str, spec: Value) {
    bed.apply(proxy(&format!("{NAMESPACE}/{name}"), spec)).await;
    let reference = json!({"group": "berth.dev", "kind": "EnvoyProxy", "namespace": NAMESPACE, "name": name});
    bed.apply(json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass", "metadata": {"name": name},
        "spec": {"controllerName": CONTROLLER, "parametersRef": reference},
    }))
    .await;
}

pub(crate) fn with_parameters(mut gateway: Value, name: &str) -> Value {
    gateway["spec"]["infrastructure"]["parametersRef"] =
        json!({"group": "berth.dev", "kind": "EnvoyProxy", "name": name});
    gateway
}

pub(crate) fn key_of(object: &Value) -> String {
    ["namespace", "name"].map(|part| object["metadata"][part].as_str().expect("a name")).join("/")
}

async fn part(bed: &Bed, kind: &str, fleet: &str) -> Value {
    eventually(&format!("the {kind} of {fleet}"), async || {
        let mut all = bed.select(kind, "berth.dev/fleet").await?.into_iter();
        all.find(|object| object["metadata"]["annotations"]["berth.dev/fleet"] == fleet)
            .context("there is none")
    })
    .await
}

pub(crate) async fn deployment(bed: &Bed, fleet: &str) -> Value {
    part(bed, "Deployment", fleet).await
}

async fn count_becomes(bed: &Bed, kinds: &[&str], count: usize) {
    eventually(&format!("{count} of each of {kinds:?}"), async || {
        for kind in kinds {
            let keys: Vec<String> = bed.select(kind, "berth.dev/fleet").await?.iter().map(key_of).collect();
            ensure!(keys.len() == count, "{kind}: {keys:?}");
        }
        Ok(())
    })
    .await;
}

/// Plays the load balancer, so that the Envoys are all that a Gateway waits for, and waits for it to say why.
async fn blames(bed: &Bed, gateway: &str, cause: &str) {
    let granted = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    bed.patch_status("Service", &key_of(&bed.service(gateway).await), granted).await;
    bed.until("Gateway", gateway, cause, |now| now["status"].to_string().contains(cause)).await;
}

/// Sets every field that the API server rewrites or leaves out.
fn everything(mode: &str) -> Value {
    let patch = |value: Value| json!({"value": value});
    json!({
        "fleet": {"mode": mode},
        "logging": {"level": {"default": "info", "http": "debug"}},
        "provider": {"kubernetes": {
            "envoyDeployment": {
                "pod": {
                    "labels": {"empty": ""},
                    "nodeSelector": {"pool": "edge"},
                    "tolerations": [{"key": "edge", "operator": "Exists", "value": ""}],
                    "affinity": {"nodeAffinity": {}},
                    "securityContext": {"fsGroup": 7},
                    "imagePullSecrets": [{"name": "registry"}],
                    "volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "1024Mi"}}],
                    "hostNetwork": false,
                },
                "container": {
                    "resources": {"limits": {"cpu": "1.5", "memory": "0.5Gi"}},
                    "env": [{"name": "EMPTY", "value": ""}, {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
                    "volumeMounts": [{"name": "scratch", "mountPath": "/scratch", "readOnly": false}],
                },
                "initContainers": [{"name": "first", "image": "first", "args": []}],
                "patch": patch(json!({"spec": {"minReadySeconds": 0, "template": {"spec": {"containers": [{"name": "envoy", "workingDir": "/scratch"}]}}}})),
            },
            "envoyService": {"externalTrafficPolicy": "Local", "allocateLoadBalancerNodePorts": false, "patch": patch(json!({"spec": {"sessionAffinity": "ClientIP"}}))},
            "envoyHpa": {"maxReplicas": 9, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}},
            "envoyPDB": {"minAvailable": "50%"},
        }},
    })
}

#[test]
fn drift_is_repaired_the_fields_of_others_are_left_and_a_new_leader_writes_nothing() {
    Bed::options().flag("--helper-image=berth:1").run(async |bed| {
        class(bed, "berth", everything("Shared")).await;
        bed.start_replicas(2).await;
        bed.apply(gateway("team/web", "berth", &[80])).await;
        count_becomes(bed, &KINDS, 1).await;
        let original = deployment(bed, "berth:0").await;
        let key = key_of(&original);
        let envoy = &original["spec"]["template"]["spec"]["containers"][0];
        assert_eq!((&envoy["workingDir"], &original["spec"]["replicas"]), (&json!("/scratch"), &json!(2)));
        let arguments = envoy["args"].to_string();
        assert!(arguments.contains(r#""--concurrency","2""#) && arguments.contains("429496730"), "{arguments}");

        let restarted = json!({"metadata": {"annotations": {"restartedAt": "now"}}});
        let theirs = json!({"metadata": {"labels": {"theirs": "1"}}, "spec": {"replicas": 7, "template": restarted}});
        bed.at_rest().await;
        let before = bed.writes_but_leases().len();
        bed.patch("Deployment", &key, theirs).await;
        // The next leader is of a later release.
        for replica in bed.replicas() {
            replica.flag("--helper-image=berth:2").restart().await;
        }
        bed.leader().await;
        bed.at_rest().await;
        let writes = bed.writes_but_leases().split_off(before);
        assert!(writes.is_empty(), "{writes:?}");

        for drift in [
            json!({"spec": {"template": {"spec": {"nodeSelector": {"more": "1"}, "enableServiceLinks": true}}}}),
            json!({"metadata": {"labels": {"berth.dev/fleet": null}}}),
            json!({"metadata": {"annotations": {"berth.dev/controller": null}}}),
        ] {
            bed.patch("Deployment", &key, drift).await;
            let is_repaired = |now: &Value| {
                now["spec"]["template"]["spec"] == original["spec"]["template"]["spec"]
                    && now["metadata"]["labels"]["berth.dev/fleet"] == "berth-0"
                    && now["metadata"]["annotations"]["berth.dev/controller"] == CONTROLLER
            };
            let now = bed.until("Deployment", &key, "repair", is_repaired).await;
            assert_eq!((&now["spec"]["replicas"], &now["metadata"]["labels"]["theirs"]), (&json!(7), &json!("1")));
        }
        let secret = bed.get("Secret", &key).await;
        bed.patch("Secret", &key, json!({"data": {"ca.crt": null}})).await;
        bed.until("Secret", &key, "repair", |now| !now["data"]["ca.crt"].is_null()).await;
        assert_eq!(bed.get("Secret", &key).await["data"]["ca.crt"], secret["data"]["ca.crt"]);

        let less = json!({"envoyPDB": null, "envoyDeployment": {"pod": {"nodeSelector": null}}});
        bed.patch("EnvoyProxy", &format!("{NAMESPACE}/berth"), json!({"spec": {"provider": {"kubernetes": less}}})).await;
        let pod = |now: &Value| now["spec"]["template"]["spec"].clone();
        let now = bed.until("Deployment", &key, "to lose a field", |now| pod(now)["nodeSelector"].is_null()).await;
        assert_eq!(pod(&now)["initContainers"][0]["image"], "berth:2");
        bed.gone("PodDisruptionBudget", &key).await;

        // A value that only the API server can judge.
        let bad = json!({"envoyDeployment": {"pod": {"priorityClassName": "Not A Name"}}});
        bed.patch("EnvoyProxy", &format!("{NAMESPACE}/berth"), json!({"spec": {"provider": {"kubernetes": bad}}})).await;
        blames(bed, "team/web", "spec.template.spec.priorityClassName: Invalid value").await;
    });
}

#[test]
fn any_gateway_name_gets_its_own_labelled_objects_and_nothing_foreign_is_adopted_or_deleted() {
    Bed::run(async |bed| {
        class(bed, "own", everything("Dedicated")).await;
        bed.start_replicas(1).await;
        let long = "a".repeat(252);
        let keys = [format!("team/{long}1"), format!("team/{long}2"), "team/b.c".into(), "team/b-c".into()];
        let infrastructure = json!({"labels": {"cost": "a"}, "annotations": {"note": "b"}});
        for key in &keys {
            let mut gateway = gateway(key, "own", &[80]);
            gateway["spec"]["infrastructure"] = infrastructure.clone();
            bed.apply(gateway).await;
        }
        count_becomes(bed, &KINDS, keys.len()).await;
        let workload = deployment(bed, "team/b.c").await;
        let mut objects = vec![workload["spec"]["template"].clone()];
        for kind in KINDS {
            objects.push(part(bed, kind, "team/b.c").await);
        }
        for object in objects {
            let metadata = &object["metadata"];
            assert_eq!(
                (&metadata["labels"]["cost"], &metadata["annotations"]["note"]),
                (&json!("a"), &json!("b"))
            );
            assert_eq!(metadata["labels"]["gateway.networking.k8s.io/gateway-name"], "b.c");
        }
        for key in &keys {
            bed.delete("Gateway", key).await;
        }
        count_becomes(bed, &KINDS, 0).await;

        // One has the name that Berth wants, one is a copy of Berth's, and one is another install's.
        let (name, mut marks) = (&workload["metadata"]["name"], workload["metadata"]["annotations"].clone());
        let account = |name: &Value, annotations: &Value| {
            let metadata = json!({"namespace": "team", "name": name, "labels": {"berth.dev/fleet": "team_b.c"}, "annotations": annotations});
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        };
        let mut foreign = vec![
            bed.apply(account(name, &json!({}))).await,
            bed.apply(account(&json!("copy"), &marks)).await,
        ];
        marks["berth.dev/controller"] = "example.com/other".into();
        foreign.push(bed.apply(account(&json!("other"), &marks)).await);
        bed.apply(gateway("team/b.c", "own", &[80])).await;
        blames(bed, "team/b.c", "exists, and Berth did not create it").await;
        let events = bed.list("Event").await;
        let told: Vec<_> = events.iter().filter(|event| event["reason"] == "ProvisioningFailed").collect();
        assert!(told.len() == 1 && told[0]["involvedObject"]["name"] == "b.c", "{told:?}");
        bed.delete("Gateway", "team/b.c").await;
        count_becomes(bed, &["Secret", "Service"], 0).await;
        bed.at_rest().await;
        for object in foreign {
            assert_eq!(bed.get("ServiceAccount", &key_of(&object)).await, object);
        }
    });
}

#[test]
fn class_parameters_and_gateway_can_be_deleted_in_any_order() {
    Bed::run(async |bed| {
        bed.start_replicas(1).await;
        let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        let objects = |n: usize| {
            [
                ("GatewayClass", format!("c{n}")),
                ("EnvoyProxy", format!("{NAMESPACE}/c{n}")),
                ("Gateway", format!("team/g{n}")),
            ]
        };
        for n in 0..orders.len() {
            class(bed, &format!("c{n}"), everything(["Shared", "Dedicated"][n % 2])).await;
            bed.apply(proxy("team/own", json!({}))).await;
            bed.apply(with_parameters(gateway(&format!("team/g{n}"), &format!("c{n}"), &[80]), "own")).await;
        }
        count_becomes(bed, &KINDS, orders.len()).await;
        for step in 0..3 {
            bed.at_rest().await;
            let live = orders.iter().filter(|order| !order[..step].contains(&2)).count();
            count_becomes(bed, &KINDS, live).await;
            for (n, order) in orders.iter().enumerate() {
                let (kind, key) = &objects(n)[order[step]];
                bed.delete(kind, key).await;
            }
        }
        for (kind, key) in (0..orders.len()).flat_map(objects) {
            bed.gone(kind, &key).await;
        }
        count_becomes(bed, &KINDS, 0).await;
        bed.at_rest().await;
        assert_eq!(bed.select("ConfigMap", "berth.dev/kept-parameters").await.unwrap(), [] as [Value; 0]);
    });
}

#[test]
fn a_ready_envoy_that_no_replica_sees_is_evicted_once_the_budget_allows() {
    Bed::options().flag("--evict-after=2s").run(async |bed| {
        class(bed, "berth", json!({"provider": {"kubernetes": {"envoyPDB": {}}}})).await;
        bed.start_replicas(2).await;
        bed.apply(gateway("team/web", "berth", &[80])).await;
        let workload = deployment(bed, "berth:0").await;
        let budget = key_of(&part(bed, "PodDisruptionBudget", "berth:0").await);
        let allow = async |count: u32| {
            let status = json!({"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2});
            bed.patch_status("PodDisruptionBudget", &budget, status).await;
        };
        allow(0).await;
        let envoy = bed.start_envoy("berth:0").await;
        for name in [envoy.name.as_str(), "lost"] {
            let mut pod = workload["spec"]["template"].clone();
            let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": workload["metadata"]["name"], "uid": "1"});
            let metadata = json!({"namespace": NAMESPACE, "name": name, "ownerReferences": [owner]});
            json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            bed.patch_status("Pod", &key_of(&bed.apply(pod).await), status).await;
        }
        let evictions = || bed.writes().into_iter().filter(|write| write.resource == "pods/eviction");
        eventually("an eviction to be refused", async || evictions().find(|write| write.code == 429).context("none was")).await;
        assert!(bed.exists("Pod", "berth-system/lost").await);
        allow(1).await;
        bed.gone("Pod", "berth-system/lost").await;
        assert!(evictions().all(|write| write.key == "berth-system/lost"));
    });
}

#[test]
fn uninstall_refuses_while_berth_runs_and_touches_nothing_of_another_install() {
    Bed::run(async |bed| {
        class(bed, "berth", everything("Shared")).await;
        let replica = bed.start_replicas(1).await.remove(0);
        bed.apply(gateway("team/web", "berth", &[80])).await;
        count_becomes(bed, &KINDS, 1).await;
        let uninstall = async |options: &[&str]| {
            let output = tokio::process::Command::from(bed.berth())
                .arg("uninstall")
                .args(options)
                .output()
                .await
                .unwrap();
            (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
        };
        let (succeeded, said) = uninstall(&["--purge", "--wait=0s"]).await;
        assert!(!succeeded && said.contains("still running"), "{said}");
        assert!(!uninstall(&[]).await.0);

        replica.kill();
        let (succeeded, said) =
            uninstall(&["--purge", "--controller-name=example.com/other", "--namespace=other"]).await;
        assert_eq!((succeeded, said.as_str()), (true, ""));
        assert!(
            uninstall(&["--purge", "--dry-run"])
                .await
                .1
                .contains("would delete Deployment berth-system/envoy-")
        );
        count_becomes(bed, &KINDS, 1).await;

        bed.delete("Gateway", "team/web").await;
        bed.delete("GatewayClass", "berth").await;
        assert!(bed.exists("Gateway", "team/web").await && bed.exists("GatewayClass", "berth").await);
        assert!(uninstall(&["--purge"]).await.0);
        assert!(!bed.exists("Gateway", "team/web").await && !bed.exists("GatewayClass", "berth").await);
        count_becomes(bed, &KINDS, 0).await;
    });
}
