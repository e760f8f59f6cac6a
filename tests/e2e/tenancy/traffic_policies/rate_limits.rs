//! Rate limits as tenants use them, with the global ones on Envoy's own service and Valkey, run as the chart says.

mod global;
mod local;
mod pod;

use berth_testbed::{Objects, Request, Value, http_route, json};

const POLICY: &str = "BackendTrafficPolicy";

/// No window of a year ends while a test runs, but once a year.
fn rule(requests: u32, mut rest: Value) -> Value {
    json_patch::merge(&mut rest, &json!({"limit": {"requests": requests, "unit": "Year"}}));
    rest
}

fn selecting(selector: Value) -> Value {
    json!({"clientSelectors": [selector]})
}

fn by_user() -> Value {
    selecting(json!({"headers": [{"name": "user", "type": "Distinct"}]}))
}

/// A policy for the object of the same name.
fn policy(key: &str, kind: &str, scope: &str, rules: &[Value]) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    json!({
        "apiVersion": "berth.dev/v1alpha1", "kind": POLICY, "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "targetRefs": [{"group": "gateway.networking.k8s.io", "kind": kind, "name": name}],
            "rateLimit": {scope: {"rules": rules}},
        },
    })
}

/// Adds a route for the host `NAME` to the Gateway and the backend `web` of its namespace.
async fn route(tenant: &Objects, key: &str) {
    let mut route = http_route(key, "web", "web");
    route["spec"]["hostnames"] = json!([key.split_once('/').unwrap().1]);
    tenant.apply(route).await;
}

/// Waits, without being counted, until each Envoy has all that the tenant has written so far.
async fn settle(tenant: &Objects, namespace: &str, gateways: &[&Request]) {
    let name = format!("settled-{}", fastrand::u32(..));
    let mut route = http_route(&format!("{namespace}/{name}"), "web", "web");
    route["spec"]["hostnames"] = json!([name]);
    route["spec"]["rules"] =
        json!([{"filters": [{"type": "RequestRedirect", "requestRedirect": {"hostname": "a"}}]}]);
    let mut exempt = policy(&format!("{namespace}/{name}"), "HTTPRoute", "local", &[]);
    exempt["spec"].as_object_mut().unwrap().remove("rateLimit");
    exempt["spec"]["responseOverride"] =
        json!([{"match": {"statusCodes": [{"value": 302}]}, "response": {"statusCode": 299}}]);
    tenant.apply(exempt).await;
    tenant.apply(route).await;
    for gateway in gateways {
        (*gateway).clone().host(&name).answers(299).await;
    }
}

async fn statuses<const N: usize>(requests: [&Request; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (status, request) in statuses.iter_mut().zip(requests) {
        *status = request.send().await.unwrap().status;
    }
    statuses
}
