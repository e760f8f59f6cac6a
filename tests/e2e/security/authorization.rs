//! Tests of `authorization`, of requests and of connections.

use std::net::{Ipv4Addr, SocketAddr};

use berth_testbed::{Authority, Request, Result, Value, ensure, eventually, json};
use tokio::{io::AsyncReadExt, net::TcpSocket};

use super::{
    site::{Site, WEB, basic_auth, expect, key, policy, with},
    tokens::Signer,
};

fn from(action: &str, blocks: &[&str]) -> Value {
    json!({"action": action, "principal": {"clientCIDRs": blocks}})
}

pub(super) async fn requests(site: &Site<'_>) {
    let mut spec = site.documented("authorization.md", "office-only").await;
    let outside = site.guard("outside", spec.clone()).await;
    let own = format!("{}/32", site.bed.ip());
    spec["authorization"]["rules"][1]["principal"]["clientCIDRs"][0] = own.clone().into();
    let inside = site.guard("inside", spec.clone()).await;
    spec["authorization"]["rules"][0]["principal"]["clientCIDRs"][0] = own.into();
    let guest = site.guard("guest", spec).await;
    let closed = site.guard("closed", json!({"authorization": {}})).await;
    expect([
        (with(&outside, "x-forwarded-for", "192.0.2.1"), 403),
        (inside, 200),
        (guest, 403),
        (closed, 403),
    ])
    .await;

    let deny = |operation: Value| json!({"action": "Deny", "principal": {"clientCIDRs": ["0.0.0.0/0"]}, "operation": operation});
    let headers = json!([{"name": "X-Team", "values": ["a", "b"]}, {"name": "Host", "values": ["rules"]}]);
    let mut rules = vec![
        json!({"action": "Allow", "principal": {"headers": headers}}),
        deny(json!({"methods": ["PUT", "DELETE"]})),
        deny(json!({"path": {"value": "/admin/"}})),
        deny(json!({"path": {"type": "Exact", "value": "/one"}, "methods": ["POST"]})),
        deny(json!({"path": {"type": "RegularExpression", "value": "/files/.*[.]key"}})),
    ];
    // As many as there may be, in the order that nests deepest.
    rules.extend(
        (rules.len()..128).map(|at| from(["Allow", "Deny"][at % 2], &[&format!("198.51.100.{at}/32")])),
    );
    let request =
        site.guard("rules", json!({"authorization": {"defaultAction": "Allow", "rules": rules}})).await;
    let to = |method, path| request.clone().method(method).path(path);
    expect([
        (to("GET", "/"), 200),
        (to("DELETE", "/"), 403),
        (to("DELETE", "/").header("x-team", "b"), 200),
        (to("DELETE", "/").header("x-team", "c"), 403),
        (to("DELETE", "/").header("x-team", "b").host("rules:80"), 403),
        (to("GET", "/admin"), 403),
        (to("GET", "/admin/users?a"), 403),
        (to("GET", "//a/../%61dmin"), 403),
        (to("GET", "/administrator"), 200),
        (to("POST", "/one?a"), 403),
        (to("POST", "/one/more"), 200),
        (to("GET", "/one"), 200),
        (to("GET", "/files/a.key?b"), 403),
        (to("GET", "/files/a?b.key"), 200),
    ])
    .await;
}

pub(super) async fn claims(site: &Site<'_>) {
    let mut spec = site.documented("authorization.md", "by-claims").await;
    spec["jwt"]["providers"] = json!([Signer(3).provider("other"), Signer(2).provider("login")]);
    let request = site.guard("claims", spec).await;
    let signed = |claims| Signer(2).signs(&request, claims);
    let admin = json!({"org": {"name": "shop"}, "groups": ["staff", "admins"]});
    expect([
        (request.clone(), 401),
        (signed(json!({})), 403),
        (signed(admin.clone()).method("DELETE"), 200),
        (Signer(3).signs(&request, admin), 403),
        (signed(json!({"org": {"name": "bank"}, "groups": ["admins"]})), 403),
        (signed(json!({"org": {"name": "shop"}, "groups": ["staff"]})), 403),
        (signed(json!({"org": {"name": "shop"}, "groups": "admins"})), 403),
        (signed(json!({"scope": "orders:read"})), 200),
        (signed(json!({"scope": "orders:read a"})), 200),
        (signed(json!({"scope": "a orders:read b"})), 200),
        (signed(json!({"scp": "a orders:read"})), 200),
        (signed(json!({"scp": ["a", "orders:read"]})), 200),
        (signed(json!({"scope": "a no-orders:read orders:reader"})), 403),
        (signed(json!({"scope": "orders:read"})).method("DELETE"), 403),
    ])
    .await;
}

/// Whether the backend, which speaks first, is heard from this address.
async fn is_heard(source: Ipv4Addr, to: SocketAddr) -> Result<bool> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((source, 0).into())?;
    Ok(socket.connect(to).await?.read(&mut [0]).await.is_ok_and(|length| length > 0))
}

pub(super) async fn connections(site: &Site<'_>) {
    let bed = site.bed;
    let listeners = json!([
        {"name": "http-80", "port": 80, "protocol": "HTTP"},
        {"name": "tcp", "port": 9000, "protocol": "TCP"},
        {"name": "tls", "port": 443, "protocol": "TLS", "tls": {"mode": "Passthrough"}},
    ]);
    bed.patch("Gateway", WEB, json!({"spec": {"listeners": listeners}})).await;
    let (backend, authority) = (bed.backend("team/raw").await, Authority::new("raw"));
    backend.serve_tls(&authority.issue(&["a.test", "b.test"]), None).await;
    for (kind, name, port) in
        [("TCPRoute", "tcp", 9000), ("TLSRoute", "a.test", 443), ("TLSRoute", "b.test", 443)]
    {
        let mut spec = json!({"parentRefs": [{"name": "web"}], "rules": [{"backendRefs": [{"name": "raw", "port": port}]}]});
        if kind == "TLSRoute" {
            spec["hostnames"] = json!([name]);
        }
        let metadata = json!({"namespace": "team", "name": name});
        bed.apply(json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})).await;
    }
    let (tcp, tls) = (site.envoy.address(bed.target_port(WEB, 9000).await), bed.target_port(WEB, 443).await);

    let sources = [bed.ip(), backend.ip];
    let [first, second] = sources.map(|ip| format!("{ip}/32"));
    let rules =
        |default: &str, rules: &[Value]| json!({"authorization": {"defaultAction": default, "rules": rules}});
    let wide = format!("{}/8", bed.ip());
    // Each row differs from the one before it.
    for (spec, heard) in [
        (rules("Deny", &[from("Allow", &[&first, "2001:db8::/32"])]), [true, false]),
        (rules("Allow", &[from("Deny", &[&first])]), [false, true]),
        (rules("Deny", &[from("Deny", &[&wide]), from("Allow", &[&first])]), [false, false]),
        (rules("Deny", &[from("Deny", &[&second]), from("Allow", &["0.0.0.0/0"])]), [true, false]),
        (json!({"cors": {"allowOrigins": ["*"]}}), [true, true]),
        (json!({"basicAuth": basic_auth()}), [false, false]),
        (rules("Allow", &[]), [true, true]),
        (json!({"oidc": {}}), [false, false]),
    ] {
        bed.apply(policy("tcp", "TCPRoute", "tcp", spec.clone())).await;
        eventually(&format!("{spec} to let {heard:?} be heard"), async || {
            let found = [is_heard(sources[0], tcp).await?, is_heard(sources[1], tcp).await?];
            ensure!(found == heard, "{found:?}");
            Ok(())
        })
        .await;
    }

    let secured = |name: &str| -> Request { site.envoy.request(tls).tls(name, &authority.pem()) };
    secured("a.test").reaches("team/raw").await;
    bed.apply(policy("tls", "TLSRoute", "a.test", rules("Deny", &[from("Allow", &[&second])]))).await;
    eventually("the TLSRoute to close", async || {
        ensure!(secured("a.test").send().await.is_err(), "it answers");
        Ok(())
    })
    .await;
    secured("b.test").reaches("team/raw").await;
    bed.patch("SecurityPolicy", &key("tls"), json!({"spec": rules("Deny", &[from("Allow", &[&first])])}))
        .await;
    secured("a.test").reaches("team/raw").await;
}
