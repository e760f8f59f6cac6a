//! Large requests under retries and mirrors.

use std::{collections::BTreeSet, net::TcpListener};

use berth_testbed::{Request, ensure, eventually, json};
use tokio::io::AsyncReadExt;

use super::{Tenant, only, rule};

fn upload(tenant: &Tenant, path: &str, bytes: usize) -> Request {
    tenant.get(path).method("PUT").body(vec![b'a'; bytes])
}

pub(super) async fn an_upload_is_retried_or_gets_503(tenant: &Tenant<'_>) {
    tenant.service("half", 2).await[0].stop();
    tenant.service("none", 1).await[0].stop();
    let policy = json!({"retry": {"numRetries": 3}});
    tenant.policy("BackendTrafficPolicy", "retry", "HTTPRoute/web/policy", policy).await;
    let full = json!({"faultInjection": {"abort": {"httpStatus": 507, "percentage": 100}}});
    tenant.policy("BackendTrafficPolicy", "full", "HTTPRoute/web/full", full).await;
    tenant
        .rules(vec![
            rule("own", only("half"), json!({"retry": {"attempts": 3}})),
            rule("policy", only("half"), json!({})),
            rule("large", only("none"), json!({"retry": {"attempts": 3, "backoff": "10s"}})),
            rule("full", only("web"), json!({})),
        ])
        .await;
    tenant.get("/full").answers(507).await;
    for request in ["/own", "/policy"].map(|path| upload(tenant, path, 100_000)) {
        for request in [request.clone(), request.http2()].iter().cycle().take(20) {
            assert_eq!(request.echo().await.body.len(), 100_000);
        }
    }
    let large = upload(tenant, "/large", 200_000).http2();
    let mut statuses = BTreeSet::new();
    for _ in 0..5 {
        statuses.insert(large.send().await.unwrap().status);
    }
    assert_eq!(statuses, [503].into());
}

pub(super) async fn a_mirror_that_never_reads_holds_up_no_upload(tenant: &Tenant<'_>) {
    const LARGE: usize = 16_000_000;
    let ip = tenant.bed.ip();
    // The kernel accepts its connections, and nobody reads them.
    let deaf = TcpListener::bind((ip, 0)).unwrap();
    let eager = tokio::net::TcpListener::bind((ip, 0)).await.unwrap();
    let ports = [deaf.local_addr(), eager.local_addr()].map(|address| address.unwrap().port());
    let mut rules = Vec::new();
    for (name, protocol, port) in
        [("deaf", "http", ports[0]), ("deaf2", "h2c", ports[0]), ("eager", "http", ports[1])]
    {
        tenant.service_at(name, protocol, port).await;
        let mirror = json!({"type": "RequestMirror", "requestMirror": {"backendRef": only(name)[0]}});
        rules.push(rule(name, only("web"), json!({"filters": [mirror]})));
    }
    tenant.rules(rules).await;
    for path in ["/deaf", "/deaf2"] {
        upload(tenant, path, LARGE).send().await.unwrap().ok().unwrap();
    }
    eventually("a mirror that reads to get a large body", async || {
        let mirrored = async {
            let stream = eager.accept().await?.0;
            tokio::io::copy(&mut stream.take(1_000_000), &mut tokio::io::sink()).await
        };
        let request = upload(tenant, "/eager", 1_000_000);
        let (response, bytes) = tokio::join!(request.send(), mirrored);
        ensure!(response?.status == 200 && bytes? == 1_000_000, "it was cut short");
        Ok(())
    })
    .await;
}
