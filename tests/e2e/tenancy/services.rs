//! A tenant gets no more from a Service in Berth's namespace than it could in its own.

use berth_testbed::{Bed, NAMESPACE, Objects, Value, condition, ensure, eventually, gateway, json};
use futures::future::join_all;

use super::site::Site;
use crate::{
    fleets::{key_of, proxy, with_parameters},
    inspect::site::User,
    isolation::table::told,
};

const WEB: &str = "team/web";
const INTERNAL: &str = "--set-json=classes.berth.parameters.provider.kubernetes.envoyService.annotations={\"lb/scheme\":\"internal\"}";

/// Replaces all that the Gateway asks of its Service: `spec` is merged into its own, and `service` is its `envoyService`.
async fn ask(tenant: &Objects, spec: Value, mut service: Value) {
    service.as_object_mut().unwrap().entry("type").or_insert("LoadBalancer".into());
    tenant.apply(proxy("team/own", with_service(service))).await;
    let mut asking = with_parameters(gateway(WEB, "berth", &[80]), "own");
    json_patch::merge(&mut asking["spec"], &spec);
    tenant.apply(asking).await;
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"infrastructure": {"annotations": {key: value}}})
}

async fn set_class(bed: &Bed, spec: Value) {
    bed.patch("EnvoyProxy", &format!("{NAMESPACE}/berth"), json!({"spec": spec})).await;
}

fn with_service(service: Value) -> Value {
    json!({"provider": {"kubernetes": {"envoyService": service}}})
}

/// All of a Service that a load balancer reads.
async fn settings(bed: &Bed) -> Value {
    let service = bed.service(WEB).await;
    let metadata = &service["metadata"];
    let mut annotations = metadata["annotations"].as_object().unwrap().clone();
    annotations.retain(|key, _| !key.starts_with("berth.dev/"));
    json!({"uid": metadata["uid"], "labels": metadata["labels"], "annotations": annotations, "spec": service["spec"]})
}

async fn service_has(bed: &Bed, pointer: &str, value: Value) {
    eventually(&format!("{pointer} to be {value}"), async || {
        let service = bed.try_service(WEB).await?;
        ensure!(*service.pointer(pointer).unwrap_or(&Value::Null) == value, "{service}");
        Ok(())
    })
    .await;
}

#[test]
fn a_tenant_sets_nothing_on_a_shared_classs_service_that_the_class_does_not_allow() {
    Bed::run(async |bed| {
        let site = Site::start_with(bed, &[INTERNAL]).await;
        let (tenant, _backend) = site.tenant("team").await;
        let before = settings(bed).await;
        let none = || json!({});
        let dns = "external-dns.alpha.kubernetes.io/hostname";
        for (spec, service, cause) in [
            (
                annotated(dns, "bystander.example"),
                none(),
                "hostname]: is not among the class's tenants.serviceAnnotations",
            ),
            (
                annotated("lb/scheme", "public"),
                none(),
                "infrastructure.annotations[lb/scheme]: is set by the class",
            ),
            (
                json!({"infrastructure": {"labels": {"pool": "a"}}}),
                none(),
                "infrastructure.labels[pool]: is not among",
            ),
            (none(), json!({"annotations": {"a": "1"}}), "envoyService.annotations[a]: is not among"),
            (
                none(),
                json!({"annotations": {"lb/scheme": "public"}}),
                "envoyService.annotations[lb/scheme]: is set by",
            ),
            (
                none(),
                json!({"labels": {"pool": "a"}}),
                "envoyService.labels[pool]: is not among the class's tenants.serviceLabels",
            ),
            (none(), json!({"type": "NodePort"}), "type: needs ServiceTypes"),
            (none(), json!({"disable": true}), "disable: needs ServiceTypes"),
            (
                none(),
                json!({"loadBalancerClass": "example.com/public"}),
                "loadBalancerClass: needs LoadBalancerClasses",
            ),
            (
                none(),
                json!({"loadBalancerSourceRanges": ["0.0.0.0/0"]}),
                "loadBalancerSourceRanges: needs SourceRanges",
            ),
            (
                none(),
                json!({"externalTrafficPolicy": "Local"}),
                "externalTrafficPolicy: needs ServiceNetworking",
            ),
            (none(), json!({"ipFamilyPolicy": "PreferDualStack"}), "ipFamilyPolicy: needs ServiceNetworking"),
        ] {
            ask(&tenant, spec, service).await;
            told(bed, ("Gateway", WEB), "InvalidParameters", &[cause]).await;
            assert_eq!(settings(bed).await, before, "{cause}");
        }
        let address = json!({"addresses": [{"value": "192.0.2.7"}]});
        ask(&tenant, address.clone(), none()).await;
        told(
            bed,
            ("Gateway", WEB),
            "AddressNotUsable",
            &["192.0.2.7 is not among the class's tenants.addresses"],
        )
        .await;
        assert_eq!(settings(bed).await, before);
        site.request(WEB, 80).await.reaches(WEB).await;
        the_aggregated_roles_are_enough_for_the_commands(bed, &tenant).await;

        let tenants =
            json!({"serviceAnnotations": ["*"], "addresses": ["192.0.2.0/24"], "allow": ["SourceRanges"]});
        set_class(bed, json!({"tenants": tenants})).await;
        service_has(bed, "/spec/loadBalancerIP", json!("192.0.2.7")).await;
        ask(&tenant, annotated("a", "1"), json!({"loadBalancerSourceRanges": ["10.0.0.0/8"]})).await;
        service_has(bed, "/metadata/annotations/a", json!("1")).await;
        service_has(bed, "/spec/loadBalancerSourceRanges", json!(["10.0.0.0/8"])).await;

        // To repeat the class's value is no way to keep it.
        ask(&tenant, annotated("lb/scheme", "internal"), none()).await;
        service_has(bed, "/metadata/annotations/a", Value::Null).await;
        set_class(bed, with_service(json!({"annotations": {"lb/scheme": "private"}}))).await;
        told(bed, ("Gateway", WEB), "InvalidParameters", &["[lb/scheme]: is set by the class"]).await;
        service_has(bed, "/metadata/annotations/lb~1scheme", json!("private")).await;
        site.finish().await;
    });
}

async fn the_aggregated_roles_are_enough_for_the_commands(bed: &Bed, tenant: &Objects) {
    tenant
        .apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
            "metadata": {"namespace": "team", "name": "commands"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "team", "name": "commands"}],
        }))
        .await;
    let metadata = json!({"namespace": "team", "name": "commands"});
    tenant.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await;
    let user = User::new(bed, "team/commands").await;
    user.finds("status", &["AddressNotUsable Gateway team/web"]).await;
    let explained = user.run("explain web http://example.com/").await;
    assert!(explained.out.contains("HTTPRoute team/web"), "{explained:?}");
    assert!(explained.code == 0 && explained.out.contains("Backends:    endpoints "), "{explained:?}");
    assert!(tenant.try_patch_status("Gateway", WEB, json!({"addresses": []})).await.is_err());
}

#[test]
fn what_a_live_service_has_stays_and_its_gateway_gains_nothing_more() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team").await;
        let allow = ["SourceRanges", "LoadBalancerClasses", "ServiceNetworking"];
        let open = json!({"serviceAnnotations": ["*"], "serviceLabels": ["*"], "addresses": ["0.0.0.0/0"], "allow": allow});
        set_class(bed, json!({"tenants": open})).await;
        let spec = json!({
            "addresses": [{"value": "192.0.2.7"}],
            "infrastructure": {"labels": {"pool": "a"}, "annotations": {"dns": "a.example", "lb/scheme": "public"}},
        });
        let service = json!({"loadBalancerSourceRanges": ["10.0.0.0/8"], "externalTrafficPolicy": "Local"});
        ask(&tenant, spec.clone(), service.clone()).await;
        service_has(bed, "/spec/loadBalancerIP", json!("192.0.2.7")).await;
        let key = key_of(&bed.service(WEB).await);
        bed.patch_status("Service", &key, json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}})).await;
        bed.programmed(WEB).await;
        bed.at_rest().await;
        let before = settings(bed).await;

        // As a release that allowed all this left it.
        site.bystander.replica.kill();
        let record = "/metadata/annotations/berth.dev~1tenant-settings";
        let recorded = bed.service(WEB).await.pointer(record).unwrap().clone();
        bed.patch("Service", &key, json!({"metadata": {"annotations": {"berth.dev/tenant-settings": null}}}))
            .await;
        set_class(bed, json!({"tenants": null})).await;
        set_class(bed, with_service(json!({"annotations": {"lb/scheme": "internal"}}))).await;
        site.bystander.replica.start().await;
        service_has(bed, record, recorded).await;
        bed.at_rest().await;
        bed.condition("Gateway", WEB, "Accepted", "True").await;
        bed.programmed(WEB).await;
        assert_eq!(settings(bed).await, before);

        let with = |base: &Value, more: Value| {
            let mut merged = base.clone();
            json_patch::merge(&mut merged, &more);
            merged
        };
        for (more_spec, more_service, reason, cause) in [
            (annotated("more", "1"), json!({}), "InvalidParameters", "annotations[more]"),
            (annotated("dns", "bystander.example"), json!({}), "InvalidParameters", "annotations[dns]"),
            (
                json!({}),
                json!({"loadBalancerSourceRanges": ["0.0.0.0/0"]}),
                "InvalidParameters",
                "needs SourceRanges",
            ),
            (
                json!({"addresses": [{"value": "192.0.2.8"}]}),
                json!({}),
                "AddressNotUsable",
                "192.0.2.8 is not among",
            ),
        ] {
            ask(&tenant, with(&spec, more_spec), with(&service, more_service)).await;
            told(bed, ("Gateway", WEB), reason, &[cause]).await;
            assert_eq!(settings(bed).await, before, "{cause}");
        }
        site.request(WEB, 80).await.reaches(WEB).await;

        // What the tenant gives up, or the operator takes off the Service, does not come back.
        ask(&tenant, with(&spec, json!({"infrastructure": {"annotations": {"dns": null}}})), service.clone())
            .await;
        service_has(bed, "/metadata/annotations/dns", Value::Null).await;
        ask(&tenant, spec, service).await;
        told(bed, ("Gateway", WEB), "InvalidParameters", &["annotations[dns]"]).await;
        bed.patch("Service", &key, json!({"metadata": {"annotations": {"lb/scheme": null}}})).await;
        service_has(bed, "/metadata/annotations/lb~1scheme", json!("internal")).await;
        service_has(bed, "/metadata/annotations/dns", Value::Null).await;

        // Without its source ranges, a new Service would be open to all.
        bed.delete("Service", &key).await;
        told(bed, ("Gateway", WEB), "NoResources", &["its Service is not created"]).await;
        bed.at_rest().await;
        assert!(!bed.exists("Service", &key).await);
        site.finish().await;
    });
}

async fn set_quota(bed: &Bed, hard: Value) {
    let metadata = json!({"namespace": "team", "name": "limits"});
    bed.apply(
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}),
    )
    .await;
}

fn node_port_service(ports: u16) -> Value {
    let ports: Vec<Value> =
        (1..=ports).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    let metadata = json!({"namespace": "team", "name": "own"});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"type": "NodePort", "ports": ports}})
}

/// The load balancers and the NodePorts of the namespace's Gateways.
async fn taken(bed: &Bed) -> (usize, usize) {
    let services = bed.select("Service", "berth.dev/gateway-namespace%3Dteam").await.unwrap();
    let specs = || services.iter().map(|service| &service["spec"]);
    let ports = specs().flat_map(|spec| spec["ports"].as_array().unwrap()).map(|port| &port["nodePort"]);
    let node_ports =
        ports.chain(specs().map(|spec| &spec["healthCheckNodePort"])).filter(|it| it.is_number());
    (specs().filter(|spec| spec["type"] == "LoadBalancer").count(), node_ports.count())
}

async fn takes(bed: &Bed, expected: (usize, usize)) {
    eventually(&format!("{expected:?} balancers and NodePorts"), async || {
        let taken = taken(bed).await;
        ensure!(taken == expected, "{taken:?}");
        Ok(())
    })
    .await;
    bed.at_rest().await;
    assert_eq!(taken(bed).await, expected);
}

#[test]
fn a_namespaces_gateways_count_against_its_resource_quota() {
    Bed::run(async |bed| {
        let site =
            Site::start_with(bed, &["--set=classes.berth.parameters.tenants.allow={ServiceTypes}"]).await;
        let tenant = bed.namespace_admin("team").await;
        set_quota(bed, json!({"services.loadbalancers": "1", "services.nodeports": "4"})).await;
        let (keys, ports) = (["team/a", "team/b", "team/c"], Vec::from_iter(80..96));
        site.bystander.replica.kill();
        join_all(keys.map(|key| tenant.apply(gateway(key, "berth", &ports)))).await;
        site.bystander.replica.start().await;
        takes(bed, (1, 4)).await;
        for key in keys {
            if bed.try_service(key).await.is_ok() {
                told(
                    bed,
                    ("Gateway", key),
                    "PortUnavailable",
                    &["port TCP/84", "limits services.nodeports to 4"],
                )
                .await;
                bed.programmed(key).await;
            } else {
                let words = ["ResourceQuota team/limits", "limits services.loadbalancers to 1"];
                told(bed, ("Gateway", key), "NoResources", &words).await;
            }
        }
        join_all(keys.map(|key| tenant.delete("Gateway", key))).await;
        takes(bed, (0, 0)).await;

        // The tenant's own Services count, and their room passes to the ports that wait.
        tenant.apply(node_port_service(3)).await;
        let _backend = site.tenant("team").await;
        tenant.apply(gateway(WEB, "berth", &[79, 80])).await;
        told(bed, ("Gateway", WEB), "PortUnavailable", &["port TCP/79", "services.nodeports"]).await;
        site.request(WEB, 80).await.reaches(WEB).await;
        tenant.delete("Service", "team/own").await;
        takes(bed, (1, 2)).await;

        // What is live stays under a lower quota, and a Service that takes nothing limited is admitted.
        set_quota(
            bed,
            json!({"services.loadbalancers": "0", "services.nodeports": "0", "count/services": "3"}),
        )
        .await;
        tenant.apply(proxy("team/own", with_service(json!({"type": "ClusterIP"})))).await;
        let inner = |key| with_parameters(gateway(key, "berth", &[80]), "own");
        tenant.apply(inner("team/inner")).await;
        bed.programmed("team/inner").await;
        tenant.apply(inner("team/fourth")).await;
        tenant.apply(gateway("team/dedicated", "berth-dedicated", &[80])).await;
        for key in ["team/fourth", "team/dedicated"] {
            told(bed, ("Gateway", key), "NoResources", &["limits count/services to 3"]).await;
            tenant.delete("Gateway", key).await;
        }
        tenant.apply(proxy("team/own", with_service(json!({"type": "LoadBalancer"})))).await;
        told(
            bed,
            ("Gateway", "team/inner"),
            "NoResources",
            &["cannot change", "services.loadbalancers to 0"],
        )
        .await;
        takes(bed, (1, 2)).await;
        assert_eq!(bed.service("team/inner").await["spec"]["ports"][0]["port"], 80);
        bed.programmed(WEB).await;
        bed.delete("ResourceQuota", "team/limits").await;
        takes(bed, (2, 3)).await;
        bed.programmed("team/inner").await;
        site.finish().await;
    });
}

#[test]
fn a_namespace_gets_fifty_gateways_but_no_more_than_a_tenth_of_the_node_ports_across_a_failover() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        set_class(bed, with_service(json!({"externalTrafficPolicy": "Local"}))).await;
        let tenant = bed.namespace_admin("team").await;
        // This leaves 150 of 276, and each Gateway takes two for its ports and one for its health check.
        tenant.apply(node_port_service(126)).await;
        let create =
            async |index: usize| tenant.apply(gateway(&format!("team/g{index}"), "berth", &[80, 8080])).await;
        join_all((0..56).map(create)).await;
        eventually("the first Services", async || {
            ensure!(taken(bed).await.0 > 0);
            Ok(())
        })
        .await;
        site.bystander.replica.kill();
        site.bystander.replica.start().await;
        takes(bed, (50, 150)).await;
        let gateways = bed.list("Gateway").await;
        let is_refused = |gateway: &&Value| {
            let message = condition(&gateway["status"], "Programmed").and_then(|it| it["message"].as_str());
            message
                .is_some_and(|it| it.contains("276 NodePorts that the class's limits.nodePortsPerNamespace"))
        };
        assert_eq!(gateways.iter().filter(is_refused).count(), 6);
        site.tenant("neighbour").await;
        set_class(bed, json!({"limits": {"nodePortsPerNamespace": 279}})).await;
        takes(bed, (51, 153)).await;
        site.finish().await;
    });
}
