//! Certificates come and go without disturbing anything else, and other Secrets cost nothing.

use berth_testbed::{Authority, Bed, Load, Value, ensure, eventually, json};
use futures::{StreamExt, stream};

use super::{assert_nothing_rejected, gateway, start};

fn with_https(secret: &str) -> Value {
    let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": secret}]}});
    gateway("web", json!([{"name": "http", "port": 80, "protocol": "HTTP"}, https]))
}

#[test]
fn port_80_serves_while_a_secret_is_missing_and_its_rotation_drains_nothing() {
    Bed::run(async |bed| {
        let authority = Authority::new("authority");
        bed.class("berth", json!({})).await;
        bed.tenant("a/web", "berth").await;
        bed.apply(with_https("tls")).await;
        bed.start_replicas(1).await;
        let envoy = bed.start_envoy("berth:0").await;
        bed.programmed("a/web").await;
        bed.condition("Gateway", "a/web", "ResolvedRefs", "ListenersNotResolved").await;
        let http = envoy.request(bed.target_port("a/web", 80).await);
        http.reaches("a/web").await;
        let mut load = Load::default();
        load.add(http, &["a/web"]);

        bed.apply(authority.issue(&["example.com"]).secret("a/tls")).await;
        let port = bed.target_port("a/web", 443).await;
        let https = envoy.request(port).tls("example.com", &authority.pem());
        https.reaches("a/web").await;
        let mut open = https.connect().await.unwrap();
        open.send(&https).await.unwrap().ok().unwrap();
        let listener_changes = async || {
            let stats = envoy.stats().await;
            ["listener_modified", "listener_in_place_updated", "total_filter_chains_draining"]
                .map(|name| stats[&format!("listener_manager.{name}")])
        };
        let before = listener_changes().await;

        let renewed = authority.issue(&["example.com"]);
        bed.apply(renewed.secret("a/tls")).await;
        eventually("the new certificate", async || {
            ensure!(https.send().await?.certificate == Some(renewed.der()));
            Ok(())
        })
        .await;
        let response = open.send(&https).await.unwrap().ok().unwrap();
        assert_eq!(response.header("connection"), None);
        assert_eq!(listener_changes().await, before);

        bed.delete("Secret", "a/tls").await;
        eventually("the port to close", async || {
            ensure!(https.send().await.is_err());
            Ok(())
        })
        .await;
        bed.apply(renewed.secret("a/tls")).await;
        https.reaches("a/web").await;
        assert_eq!(bed.target_port("a/web", 443).await, port);
        load.stop().await.assert_clean();
        assert_nothing_rejected(bed).await;
    });
}

fn peak_kibibytes(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// Together they are about 160 MiB, and the margin comes to some 200 bytes for each.
#[test]
#[ignore = "takes minutes; `./dev test long` runs it"]
fn twenty_thousand_unrelated_secrets_do_not_move_peak_memory() {
    const MARGIN: u64 = 4 << 10;
    Bed::run(async |bed| {
        let (envoy, _) = start(bed).await;
        let replica = bed.replicas().remove(0);
        let serve_with = async |secret: &str| {
            let authority = Authority::new(secret);
            bed.apply(authority.issue(&["example.com"]).secret(&format!("a/{secret}"))).await;
            bed.apply(with_https(secret)).await;
            let port = bed.target_port("a/web", 443).await;
            envoy.request(port).tls("example.com", &authority.pem()).reaches("a/web").await;
            bed.programmed("a/web").await;
            peak_kibibytes(replica.pid())
        };
        let before = serve_with("first").await;

        let (client, filler) = (bed.client(), "AAAA".repeat((8 << 10) / 3));
        let create = |number: u32| {
            let body =
                format!(r#"{{"metadata":{{"name":"other-{number}"}},"data":{{"filler":"{filler}"}}}}"#);
            let request = http::Request::post("/api/v1/namespaces/a/secrets")
                .header("content-type", "application/json");
            client.request_text(request.body(body.into_bytes()).unwrap())
        };
        stream::iter(0..20_000)
            .for_each_concurrent(16, async |number| drop(create(number).await.unwrap()))
            .await;

        let running = serve_with("second").await;
        replica.restart().await;
        let restarted = serve_with("third").await;
        println!("peak KiB: {before} before, {running} while they were created, {restarted} after a restart");
        assert!(
            running.max(restarted) < before + MARGIN,
            "{before} KiB became {running}, and {restarted} after a restart"
        );
    });
}
