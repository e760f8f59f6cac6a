//! A class's defaults and enforced values, against a tenant who tries to do without them.

mod guests;

use std::{net::SocketAddr, sync::Arc};

use berth_testbed::{
    Authority, Bed, NAMESPACE, Objects, Request, Result, Value, condition, ensure, eventually, json,
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
    version::TLS12,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::site::Site;

const HOST: &str = "shop.example.com";
const HSTS: &str = "strict-transport-security";
const CLIENT: &str = "ClientTrafficPolicy";
const TRAFFIC: &str = "BackendTrafficPolicy";

/// The target is `KIND NAME`.
fn policy(kind: &str, key: &str, target: &str, mut spec: Value) -> Value {
    let ((namespace, name), (target, named)) =
        (key.split_once('/').unwrap(), target.split_once(' ').unwrap());
    spec["targetRefs"] = json!([{"group": "gateway.networking.k8s.io", "kind": target, "name": named}]);
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// Waits for a condition of the policy as it is now, whose message has `text`.
async fn told(objects: &Objects, kind: &str, key: &str, r#type: &str, text: &str) {
    let has = |policy: &Value| {
        condition(&policy["status"]["ancestors"][0], r#type).is_some_and(|found| {
            found["observedGeneration"] == policy["metadata"]["generation"]
                && found["message"].as_str().is_some_and(|message| message.contains(text))
        })
    };
    objects.until(kind, key, text, has).await;
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
async fn takes_tls_1_2(address: SocketAddr, authority: &Authority) -> Result<bool> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::from_pem_slice(authority.pem().as_bytes()));
    let config = ClientConfig::builder_with_protocol_versions(&[&TLS12]).with_root_certificates(roots);
    let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
    Ok(connector.connect(HOST.try_into()?, TcpStream::connect(address).await?).await.is_ok())
}

/// The manual's values for the chart, with a timeout that a test can wait for.
fn values() -> String {
    let mut classes = crate::manual::examples("baseline.md")[0]["classes"]["berth"].take();
    classes["defaults"]["backendTrafficPolicy"]["timeout"]["http"]["requestTimeout"] = "2s".into();
    let [defaults, enforced] =
        ["defaults", "enforced"].map(|role| format!("classes.berth.{role}={}", classes[role]));
    format!("--set-json={defaults},{enforced}")
}

#[test]
fn a_minimum_tls_version_hsts_and_a_timeout_hold_as_defaults_and_when_enforced_and_outlast_a_mistake() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team").await;
        let authority = Authority::new("servers");
        tenant.apply(authority.issue(&[HOST]).secret("team/tls")).await;
        let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "tls"}]}});
        tenant.patch("Gateway", "team/web", json!({"spec": {"listeners": [https]}})).await;
        let port = bed.target_port("team/web", 443).await;
        let request = Request::to(site.bystander.envoy.address(port)).tls(HOST, &authority.pem());
        let slow = request.clone().header("x-echo-delay-ms", "2300");
        // Whether TLS 1.2 is taken, the HSTS header, and the answer to a slow request.
        let shows = async |what: &str, expected: (bool, Option<&str>, u16)| {
            eventually(what, async || {
                let old = takes_tls_1_2(site.bystander.envoy.address(port), &authority).await?;
                let response = request.send().await?.ok()?;
                let found = (old, response.header(HSTS));
                ensure!(found == (expected.0, expected.1), "{found:?}");
                ensure!(slow.send().await?.status == expected.2);
                Ok(())
            })
            .await;
        };
        let baseline = (false, Some("max-age=31536000"), 504);
        let [enforced, defaults] = ["enforced", "defaults"].map(|role| format!("{NAMESPACE}/berth-{role}"));
        let enforce = async |is_on: bool| {
            for (kind, key) in [(CLIENT, &enforced), (TRAFFIC, &defaults)] {
                bed.patch(kind, key, json!({"spec": {"enforced": is_on}})).await;
            }
        };

        bed.apply_chart(&[CLIENT, TRAFFIC], &[&values()]).await;
        shows("the baseline where the tenant has no policy", baseline).await;

        enforce(false).await;
        let late = |edits: Value| json!({"lateResponseHeaders": edits});
        let unrelated = json!({"headers": late(json!({"set": [{"name": "x-own", "value": "1"}]}))});
        tenant.apply(policy(CLIENT, "team/own", "Gateway web", unrelated)).await;
        tenant.apply(policy(TRAFFIC, "team/own", "HTTPRoute web", json!({"retry": {"numRetries": 0}}))).await;
        told(&tenant, TRAFFIC, "team/own", "Accepted", "is accepted").await;
        eventually("the tenant's header", async || {
            ensure!(request.send().await?.header("x-own").is_some());
            Ok(())
        })
        .await;
        shows("the defaults beneath unrelated fields", baseline).await;

        let lax = json!({"tls": {"minVersion": "1.2"}, "headers": late(json!({"remove": [HSTS]}))});
        tenant.apply(policy(CLIENT, "team/own", "Gateway web", lax)).await;
        let rules = json!([{"timeouts": {"request": "0s"}, "backendRefs": [{"name": "web", "port": 80}]}]);
        tenant.patch("HTTPRoute", "team/web", json!({"spec": {"rules": rules}})).await;
        shows("the tenant's own values", (true, None, 200)).await;

        enforce(true).await;
        shows("the enforced values", baseline).await;
        told(&tenant, CLIENT, "team/own", "Overridden", &enforced).await;
        let mut explain = tokio::process::Command::from(bed.berth());
        let output =
            explain.args(["explain", "team/web", "https://shop.example.com/"]).output().await.unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let origin = format!("{enforced}, on GatewayClass berth");
        assert!(
            text.split_once(&origin).is_some_and(|(_, rest)| rest.contains("tls.minVersion: 1.3")),
            "{text}"
        );

        let deny = json!({"enforced": true, "authorization": {"defaultAction": "Deny"}});
        tenant.apply(policy("SecurityPolicy", "team/all", "GatewayClass berth", deny)).await;
        told(&tenant, "SecurityPolicy", "team/all", "Accepted", "only a policy in namespace").await;
        let post = json!({"action": "Deny", "principal": {"clientCIDRs": ["0.0.0.0/0"]}, "operation": {"methods": ["POST"]}});
        let guard = json!({"enforced": true, "authorization": {"defaultAction": "Allow", "rules": [post]}});
        bed.apply(policy("SecurityPolicy", &enforced, "GatewayClass berth", guard)).await;
        tenant.apply(policy("SecurityPolicy", "team/open", "HTTPRoute web", json!({}))).await;
        request.clone().method("POST").answers(403).await;

        eventually("the leader's copy", async || {
            let kept = json!(bed.select("ConfigMap", "berth.dev/kept-parameters").await?).to_string();
            ensure!(kept.contains("POST"));
            Ok(())
        })
        .await;
        let validation = json!({"caCertificateRefs": [{"name": "missing"}]});
        for (kind, mistake) in [
            (CLIENT, json!({"tls": {"minVersion": "1.2", "clientValidation": validation}})),
            ("SecurityPolicy", json!({"authorization": null, "basicAuth": {"users": {"name": "missing"}}})),
        ] {
            bed.patch(kind, &enforced, json!({"spec": mistake})).await;
            told(bed, kind, &enforced, "Accepted", "Its last valid version stays in force").await;
        }

        site.bystander.replica.restart().await;
        let marked = json!({"headers": late(json!({"set": [{"name": "x-again", "value": "1"}]}))});
        tenant.apply(policy(CLIENT, "team/own", "Gateway web", marked)).await;
        eventually("an edit through the new process", async || {
            ensure!(request.send().await?.header("x-again").is_some());
            Ok(())
        })
        .await;
        shows("the last valid baseline", baseline).await;
        assert_eq!(request.clone().method("POST").send().await.unwrap().status, 403);
        site.finish().await;
    });
}
