//! What clients and backends see through the edge.

use std::{net::SocketAddr, time::Duration};

use berth_testbed::{Bed, Request, Result, Value, ensure, eventually, gateway, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::site::{BYSTANDER, CLASS, EDGE, EdgeSite, edge_gateway};

const RANGE: [&str; 2] = [
    "--set=classes.berth-edge.parameters.edge.portRange.min=9000",
    "--set=classes.berth-edge.parameters.edge.portRange.max=9099",
];

fn route(kind: &str, key: &str, section: &str, port: u16) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "parentRefs": [{"name": "streams", "sectionName": section}],
            "rules": [{"backendRefs": [{"name": "web", "port": port}]}],
        },
    })
}

/// A PROXY v2 header for a client at 203.0.113.9, with or without the TLV in which an edge sends a secret.
fn proxy_header(secret: Option<&str>) -> Vec<u8> {
    let mut rest = vec![203, 0, 113, 9, 192, 0, 2, 1, 0x10, 0, 0, 80];
    if let Some(secret) = secret {
        rest.extend([&[0xE7, 0, secret.len() as u8], secret.as_bytes()].concat());
    }
    [b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0", &[rest.len() as u8][..], &rest].concat()
}

/// The first bytes that come back, which are none if the connection is closed.
async fn exchange(address: SocketAddr, sent: &[u8]) -> Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(sent).await?;
    let mut answer = vec![0; 4096];
    let length = timeout(Duration::from_secs(20), stream.read(&mut answer)).await?.unwrap_or(0);
    Ok(String::from_utf8_lossy(&answer[..length]).into())
}

#[test]
fn tenants_on_shared_and_dedicated_fleets_are_reached_by_name_at_one_address_and_see_their_clients() {
    Bed::run(async |bed| {
        let own_fleets = [
            "--set=classes.own.parameters.fleet.mode=Dedicated",
            "--set=classes.own.parameters.edge.className=berth-edge",
        ];
        let site = EdgeSite::start(bed, &[RANGE, own_fleets].concat()).await;
        let (shop, backend) = site.tenant("shop", "*.shop.example.com").await;
        site.tenant_of("bank", "own", "bank.example.com").await;
        site.proxy.add("bank/web", &bed.start_pod("bank/web").await);
        bed.programmed("bank/web").await;

        let balancers =
            bed.list("Service").await.into_iter().filter(|it| it["spec"]["type"] == "LoadBalancer");
        let [balancer] = &balancers.collect::<Vec<_>>()[..] else { panic!("there is not one load balancer") };
        assert_eq!(balancer["spec"]["externalTrafficPolicy"], "Local");
        let address = &balancer["status"]["loadBalancer"]["ingress"][0]["ip"];
        let client = bed.ip().to_string();
        for (key, host) in [("shop/web", "eu.shop.example.com"), ("bank/web", "bank.example.com")] {
            assert_eq!(&bed.get("Gateway", key).await["status"]["addresses"][0]["value"], address);
            let upper = site.http(&format!("{}.:80", host.to_uppercase()));
            for request in
                [site.http(host), site.http(host).http2(), upper, site.https(host), site.https(host).http2()]
            {
                let echo = request.header("x-forwarded-for", "203.0.113.9").reaches(key).await;
                assert_eq!(echo.headers["x-forwarded-for"], format!("203.0.113.9,{client}"));
                assert_eq!(echo.headers["x-envoy-external-address"], client);
            }
        }

        // Plain HTTP is routed request by request, and a TLS connection stays with the tenant of its server name.
        for http2 in [false, true] {
            let with = |request: Request| if http2 { request.http2() } else { request };
            let mut plain = with(site.http("bank.example.com")).connect().await.unwrap();
            for (host, key) in
                [("bank.example.com", "bank/web"), ("bystander.example.com", BYSTANDER)].repeat(2)
            {
                assert_eq!(plain.send(&with(site.http(host))).await.unwrap().echo().unwrap().backend, key);
            }
            let reused = with(site.https("bank.example.com").host("bystander.example.com"));
            assert_eq!(reused.send().await.unwrap().status, 421);
        }
        for unknown in ["nobody.example.com", "shop.example.com", "example.com"] {
            assert_eq!(site.http(unknown).send().await.unwrap().status, 404, "{unknown}");
            assert!(site.http(unknown).unverified_tls().send().await.is_err());
            assert!(
                site.edge.request(10443).host(unknown).unverified_tls().connect().await.is_err(),
                "{unknown}"
            );
        }

        // Passthrough, and whole ports.
        backend.serve_tls(&site.authority.issue(&["db.example.org"]), None).await;
        let mut streams = gateway("shop/streams", CLASS, &[]);
        streams["spec"]["listeners"] = json!([
            {"name": "tls", "port": 443, "protocol": "TLS", "hostname": "db.example.org", "tls": {"mode": "Passthrough"}},
            {"name": "tcp", "port": 9000, "protocol": "TCP"},
            {"name": "udp", "port": 9001, "protocol": "UDP"},
            {"name": "elsewhere", "port": 8080, "protocol": "HTTP", "hostname": "db.example.org"},
        ]);
        shop.apply(streams).await;
        let mut passthrough = route("TLSRoute", "shop/db", "tls", 443);
        passthrough["spec"]["hostnames"] = json!(["db.example.org"]);
        shop.apply(passthrough).await;
        shop.apply(route("TCPRoute", "shop/tcp", "tcp", 9000)).await;
        shop.apply(route("UDPRoute", "shop/udp", "udp", 9000)).await;
        bed.programmed("shop/streams").await;
        let echo = site.https("db.example.org").reaches("shop/web").await;
        assert_eq!(echo.server_name.as_deref(), Some("db.example.org"));
        eventually("the TCP port", async || {
            ensure!(exchange(site.edge.address(9000), b"").await? == "shop/web\n");
            Ok(())
        })
        .await;
        eventually("the UDP port", async || {
            let (socket, mut answer) = (UdpSocket::bind("0.0.0.0:0").await?, [0; 64]);
            socket.send_to(b"ping", site.edge.address(9001)).await?;
            let length = timeout(Duration::from_secs(1), socket.recv(&mut answer)).await??;
            ensure!(&answer[..length] == b"shop/web\nping");
            Ok(())
        })
        .await;
        let listed = bed.fleet_object("Service", EDGE).await["spec"]["ports"].clone();
        let listed: Vec<_> =
            listed.as_array().unwrap().iter().map(|port| port["name"].as_str().unwrap()).collect();
        assert_eq!(listed, ["tcp-80", "tcp-443", "tcp-9000", "udp-9001"]);
        let refused =
            bed.get("Gateway", "shop/streams").await["status"]["listeners"][3]["conditions"].to_string();
        assert!(refused.contains("8080 is not among the edge's ports for HTTP listeners: 80"), "{refused}");

        // A pod that dials a Gateway directly cannot name a client, not even with its own Gateway's secret.
        let secret_of = async |namespace: &str| {
            let dump = site.fleet.config_dump().await["configs"].clone();
            let listeners =
                dump.as_array().unwrap().iter().find_map(|it| it["dynamic_listeners"].as_array()).unwrap();
            let own = listeners
                .iter()
                .find(|it| it["name"] == format!("{namespace}/web/tcp/80"))
                .unwrap()
                .to_string();
            regex::Regex::new("edge-secret~[-_0-9A-Za-z]+").unwrap().find(&own).unwrap().as_str().to_owned()
        };
        let (right, another) = (secret_of("shop").await, secret_of("bystander").await);
        let get = b"GET / HTTP/1.1\r\nhost: eu.shop.example.com\r\n\r\n";
        let web = site.fleet.address(bed.target_port("shop/web", 80).await);
        let speaks_first = site.fleet.address(bed.target_port("shop/streams", 9000).await);
        assert!(
            exchange(web, &[&proxy_header(Some(&right))[..], get].concat()).await.unwrap().contains("200 OK")
        );
        let v1 = b"PROXY TCP4 203.0.113.9 192.0.2.1 4096 80\r\n".to_vec();
        for forged in [proxy_header(None), proxy_header(Some(&another)), proxy_header(Some("")), v1] {
            assert_eq!(exchange(web, &[&forged[..], get].concat()).await.unwrap(), "");
            assert_eq!(exchange(speaks_first, &forged).await.unwrap(), "");
        }
        assert_eq!(exchange(web, get).await.unwrap(), "");
        // Nor can a client of the edge.
        let smuggled = [&proxy_header(Some(&right))[..], get].concat();
        assert!(!exchange(site.edge.address(10080), &smuggled).await.unwrap().contains("200 OK"));
        assert!(!site.replica.log().contains(&right));
        site.finish().await;
    });
}

#[test]
fn one_namespace_cannot_take_the_edges_connections_and_no_tenants_change_closes_anothers() {
    Bed::run(async |bed| {
        let limit = "--set=classes.berth-edge.parameters.edge.limits.connectionsPerNamespace=60";
        let site = EdgeSite::start(bed, &[limit]).await;
        let (greedy, _) = site.tenant("greedy", "greedy.example.com").await;
        let request = site.https("greedy.example.com");
        request.reaches("greedy/web").await;
        let mut held = Vec::new();
        for _ in 0..90 {
            held.extend(request.connect().await.ok());
        }
        assert!((55..=61).contains(&held.len()), "{}", held.len());
        assert_eq!(site.http("greedy.example.com").send().await.unwrap().status, 503);
        held.clear();
        request.reaches("greedy/web").await;

        // Its routes and endpoints are nothing to the edge.
        let kept = [site.http("bystander.example.com"), site.https("bystander.example.com")];
        let mut open = [kept[0].connect().await.unwrap(), kept[1].connect().await.unwrap()];
        let updates = async || {
            let mut stats = site.edge.stats().await;
            stats.retain(|name, _| name.ends_with("update_success") || name.ends_with("config_reload"));
            (stats, site.edge.config_dump().await)
        };
        let before = updates().await;
        bed.backend("greedy/other").await;
        let rules = json!({"spec": {"rules": [{"backendRefs": [{"name": "other", "port": 80}]}]}});
        greedy.patch("HTTPRoute", "greedy/web", rules).await;
        request.reaches("greedy/other").await;
        assert_eq!(updates().await, before);

        // Its hostnames are, and an HTTP-01 challenge is answered before there is a certificate.
        greedy.delete("Secret", "greedy/cert").await;
        for round in 0..12 {
            let host = format!("a.r{round}.example.net");
            let name = if round % 2 == 0 { host.clone() } else { format!("*.r{round}.example.net") };
            greedy.apply(edge_gateway("greedy/web", CLASS, &name)).await;
            site.http(&host).path("/.well-known/acme-challenge/token").reaches("greedy/other").await;
        }
        greedy.delete("Gateway", "greedy/web").await;
        bed.gone("Gateway", "greedy/web").await;
        assert_eq!(site.http("a.r11.example.net").send().await.unwrap().status, 404);
        for (connection, request) in open.iter_mut().zip(&kept) {
            assert_eq!(connection.send(request).await.unwrap().echo().unwrap().backend, BYSTANDER);
        }
        assert_eq!(site.edge.stat("listener_manager.listener_modified").await, 0);
        site.finish().await;
    });
}

#[test]
fn the_longest_of_many_wildcards_gets_a_name_and_the_older_of_a_namespaces_gateways_gets_the_same_one() {
    Bed::run(async |bed| {
        let site = EdgeSite::start(bed, &[]).await;
        let (tenant, _) = site.tenant("wide", "*.wide.example.com").await;
        bed.backend("wide/deep").await;
        let names: Vec<_> = (0..30).map(|index| format!("*.t{index}.wide.example.com")).collect();
        let covered: Vec<_> = names.iter().map(String::as_str).chain(["*.wide.example.com"]).collect();
        tenant.apply(site.authority.issue(&covered).secret("wide/cert")).await;
        let mut deep = gateway("wide/younger", CLASS, &[]);
        let listener = |(index, name)| {
            json!({
                "name": format!("l{index}"), "port": 443, "protocol": "HTTPS", "hostname": name,
                "tls": {"certificateRefs": [{"name": "cert"}]},
            })
        };
        deep["spec"]["listeners"] = covered.iter().enumerate().map(listener).collect();
        tenant.apply(berth_testbed::http_route("wide/deep", "younger", "deep")).await;
        tenant.apply(deep).await;
        bed.programmed("wide/younger").await;
        for (host, backend) in
            [("a.t1", "deep"), ("a.t17", "deep"), ("t1", "web"), ("at1", "web"), ("t30", "web")]
        {
            site.https(&format!("{host}.wide.example.com")).reaches(&format!("wide/{backend}")).await;
        }
        site.edge.request(10443).host("a.b.t30.wide.example.com").unverified_tls().reaches("wide/web").await;
        site.edge.request(10443).host("a.b.t3.wide.example.com").unverified_tls().reaches("wide/deep").await;
        let conflict =
            bed.condition("Gateway", "wide/younger", "berth.dev/Conflicted", "True").await.to_string();
        assert!(conflict.contains("*.wide.example.com on TCP/443 to wide/web"), "{conflict}");
        tenant.delete("Gateway", "wide/web").await;
        site.https("t1.wide.example.com").reaches("wide/deep").await;
        site.finish().await;
    });
}
