//! One Gateway on which each case has a hostname, a route and a policy of its own.

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_testbed::{Bed, Envoy, Request, Value, ensure, eventually, gateway, http_route, json};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::manual;

pub(crate) const NAMESPACE: &str = "team";
/// The key of the Gateway, and of the backend of every route.
pub(crate) const WEB: &str = "team/web";
pub(crate) const PASSWORD: &str = "hunter2";

pub(crate) struct Site<'a> {
    pub bed: &'a Bed,
    pub envoy: Envoy,
    pub port: u16,
}

impl<'a> Site<'a> {
    pub(crate) async fn start(bed: &'a Bed) -> Self {
        bed.class("berth", json!({})).await;
        bed.start_replicas(1).await;
        Self::on(bed, None).await
    }

    /// With a route for the hostname `open`, and the Secrets `users` and `keys`.
    pub(crate) async fn on(bed: &'a Bed, envoy: Option<Envoy>) -> Self {
        bed.backend(WEB).await;
        bed.apply(gateway(WEB, "berth", &[80])).await;
        bed.apply(route("open", "open")).await;
        bed.apply(secret("users", json!({".htpasswd": user("ann", PASSWORD)}))).await;
        bed.apply(secret("keys", json!({"robot": PASSWORD}))).await;
        let envoy = match envoy {
            Some(envoy) => envoy,
            None => bed.start_envoy("berth:0").await,
        };
        let site = Self { bed, envoy, port: bed.target_port(WEB, 80).await };
        site.request("open").reaches(WEB).await;
        site
    }

    pub(crate) fn request(&self, name: &str) -> Request {
        self.envoy.request(self.port).host(name)
    }

    /// A request for a new route that has this policy.
    pub(crate) async fn guard(&self, name: &str, spec: Value) -> Request {
        self.guard_route(name, spec, json!({})).await
    }

    /// The route gets its hostname last, so once that is served the policy is in force.
    pub(crate) async fn guard_route(&self, name: &str, spec: Value, mut patch: Value) -> Request {
        self.bed.apply(route(name, "unused")).await;
        self.bed.apply(policy(name, "HTTPRoute", name, spec)).await;
        self.accepted(name).await;
        patch["hostnames"] = json!([name]);
        self.bed.patch("HTTPRoute", &key(name), json!({"spec": patch})).await;
        eventually(&format!("route {name}"), async || {
            ensure!(self.request(name).send().await?.status != 404, "it is not served");
            Ok(())
        })
        .await;
        // The main thread hands routes to one worker after another, and answers this only when it has done so.
        self.envoy.admin("/ready").await;
        self.request(name)
    }

    /// Applies the objects on a page of the manual, and returns the settings of its policy `name`.
    pub(crate) async fn documented(&self, page: &str, name: &str) -> Value {
        for mut object in manual::examples(page) {
            object["metadata"]["namespace"] = NAMESPACE.into();
            if object["kind"] != "SecurityPolicy" {
                self.bed.apply(object).await;
            }
        }
        manual::example(page, name, NAMESPACE)["spec"].take()
    }

    pub(crate) async fn on_gateway(&self, name: &str, spec: Value) {
        self.bed.apply(policy(name, "Gateway", "web", spec)).await;
        self.accepted(name).await;
    }

    pub(crate) async fn accepted(&self, name: &str) {
        self.bed.condition("SecurityPolicy", &key(name), "Accepted", "True").await;
    }

    /// How often Envoy has had to replace a listener or one of its filter chains.
    pub(crate) async fn drains(&self) -> u64 {
        self.envoy.stat("listener_manager.listener_modified").await
    }
}

pub(crate) fn key(name: &str) -> String {
    format!("{NAMESPACE}/{name}")
}

fn metadata(name: &str) -> Value {
    json!({"namespace": NAMESPACE, "name": name})
}

pub(crate) fn route(name: &str, hostname: &str) -> Value {
    let mut route = http_route(&key(name), "web", "web");
    route["spec"]["hostnames"] = json!([hostname]);
    route
}

pub(crate) fn policy(name: &str, kind: &str, target: &str, mut spec: Value) -> Value {
    spec["targetRefs"] = json!([{"group": "gateway.networking.k8s.io", "kind": kind, "name": target}]);
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": "SecurityPolicy", "metadata": metadata(name), "spec": spec})
}

/// As `data`, since applying `stringData` again would leave the old keys.
pub(crate) fn secret(name: &str, mut data: Value) -> Value {
    for value in data.as_object_mut().unwrap().values_mut() {
        *value = STANDARD.encode(value.as_str().unwrap()).into();
    }
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(name), "data": data})
}

pub(crate) fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(name), "data": data})
}

/// A line of an htpasswd file.
pub(crate) fn user(name: &str, password: &str) -> String {
    format!("{name}:{{SHA}}{}\n", STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes())))
}

pub(crate) fn basic_auth() -> Value {
    json!({"users": {"name": "users"}})
}

pub(crate) fn api_key_auth() -> Value {
    json!({"credentialRefs": [{"name": "keys"}], "extractFrom": [{"headers": ["x-key"]}]})
}

pub(crate) fn as_user(request: &Request, name: &str, password: &str) -> Request {
    with(request, "authorization", &format!("Basic {}", STANDARD.encode(format!("{name}:{password}"))))
}

pub(crate) fn as_ann(request: &Request) -> Request {
    as_user(request, "ann", PASSWORD)
}

pub(crate) fn with(request: &Request, header: &str, value: &str) -> Request {
    request.clone().header(header, value)
}

/// Sends each once. Only a backend may answer 200.
pub(crate) async fn expect(table: impl IntoIterator<Item = (Request, u16)>) {
    for (row, (request, status)) in table.into_iter().enumerate() {
        let response = request.send().await.unwrap();
        assert_eq!(response.status, status, "row {row}, {request}: {}", response.text());
        assert!(status != 200 || response.echo().unwrap().backend == WEB, "row {row}, {request}");
    }
}

/// One of the headers that the backend gets.
pub(crate) async fn passed_on(request: Request, header: &str) -> Option<String> {
    request.echo().await.headers.remove(header)
}
