//! Tests of `loadBalancer`.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use berth_testbed::{Backend, Request, Value, ensure, eventually, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::{
    pod::{HANG, Pod},
    site::{Site, pod_of},
};

fn hash(by: Value) -> Value {
    json!({"loadBalancer": {"type": "ConsistentHash", "consistentHash": by}})
}

pub(super) async fn each_algorithm_has_its_own_pattern(site: &Site<'_>) {
    let [a, b, idle, busy] = site.pods().await;
    let of = |name| json!({"loadBalancer": {"type": name}});
    let in_turn = site.route("in-turn", &[&a, &b], of("RoundRobin")).await;
    let random = site.route("random", &[&a, &b], of("Random")).await;
    let least = site.route("least", &[&idle, &busy], of("LeastRequest")).await;
    site.start().await;

    for (route, alternates) in [(in_turn, true), (random, false)] {
        let pods: Vec<_> = route.series(40, |_| route.get("/")).await.iter().map(pod_of).collect();
        assert_eq!(pods.windows(2).all(|pair| pair[0] != pair[1]), alternates, "{pods:?}");
        assert_eq!(BTreeSet::from_iter(pods).len(), 2);
    }

    // Envoy draws twice, so the busy pod gets a quarter: 60 of these, give or take 7.
    busy.set_status(HANG);
    let (mut held, request) = (Vec::new(), least.get("/"));
    for _ in 0..240 {
        let (before, request) = (busy.state().requests.len(), request.clone());
        let task = tokio::spawn(async move { request.send().await });
        while !task.is_finished() && busy.state().requests.len() == before {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        held.push(task);
    }
    let share = busy.state().requests.len();
    assert!((1..100).contains(&share), "{share}");
    held.iter().for_each(|task| task.abort());
}

pub(super) async fn a_new_endpoint_starts_slowly(site: &Site<'_>) {
    let [old] = site.pods().await;
    let of = |name| json!({"loadBalancer": {"type": name, "slowStart": {"window": "10s"}}});
    let routes = [
        site.route("slow-in-turn", &[&old], of("RoundRobin")).await,
        site.route("slow-least", &[&old], of("LeastRequest")).await,
    ];
    site.start().await;
    for route in routes {
        // The first pod starts slowly too, so this holds only once it has grown older than a newcomer.
        eventually("a new pod to get under a fifth of the requests", async || {
            let new = Pod::start(site.bed).await;
            site.endpoint(&route.name, 1, new.address).await;
            route.settles_on(&[&old, &new]).await;
            let shares = route.shares(60, |_| route.get("/")).await;
            ensure!(shares.get(&new.address.port()).is_some_and(|share| *share < 12), "{shares:?}");
            Ok(())
        })
        .await;
    }
}

pub(super) async fn requests_with_one_key_stay_on_one_endpoint(site: &Site<'_>) {
    type Keyed = fn(Request, &str) -> Request;
    let pods: [Pod; 3] = site.pods().await;
    let pods = pods.each_ref();
    let cases: [(&str, Value, Keyed); 4] = [
        ("by-header", json!({"type": "Header", "header": {"name": "X-User"}}), |get, key| {
            get.header("x-user", key)
        }),
        ("by-headers", json!({"type": "Headers", "headers": [{"name": "a"}, {"name": "b"}]}), |get, key| {
            get.header("a", "same").header("b", key)
        }),
        ("by-query", json!({"type": "QueryParams", "queryParams": [{"name": "User"}]}), |get, key| {
            get.path(&format!("/?User={key}"))
        }),
        ("by-cookie", json!({"type": "Cookie", "cookie": {"name": "id"}}), |get, key| {
            get.header("cookie", &format!("id={key}"))
        }),
    ];
    let mut routes = Vec::new();
    for (name, by, keyed) in cases {
        routes.push((site.route(name, &pods, hash(by)).await, keyed));
    }
    let source = site.route("by-source", &pods, hash(json!({"type": "SourceIP"}))).await;
    let small = site
        .route("small-table", &pods, hash(json!({"type": "Header", "header": {"name": "a"}, "tableSize": 2})))
        .await;
    site.start().await;

    for (route, keyed) in routes {
        assert_eq!(route.shares(16, |_| keyed(route.get("/"), "ann")).await.len(), 1, "{}", route.name);
        assert_eq!(
            route.shares(48, |n| keyed(route.get("/"), &n.to_string())).await.len(),
            3,
            "{}",
            route.name
        );
    }
    assert_eq!(source.shares(16, |_| source.get("/")).await.len(), 1);
    assert_eq!(small.shares(48, |n| small.get("/").header("a", &n.to_string())).await.len(), 2);
}

pub(super) async fn a_client_without_the_cookie_is_given_one(site: &Site<'_>) {
    let [a, b] = site.pods().await;
    let cookie = json!({"name": "id", "ttl": "1h", "attributes": {"SameSite": "Strict"}});
    let route = site.route("set-cookie", &[&a, &b], hash(json!({"type": "Cookie", "cookie": cookie}))).await;
    site.start().await;
    let first = route.send(route.get("/")).await;
    let set = first.header("set-cookie").expect("a cookie");
    assert!(["Max-Age=3600", "Path=/", "SameSite=Strict"].iter().all(|part| set.contains(part)), "{set}");
    for _ in 0..12 {
        let next =
            route.send(route.get("/").header("cookie", set.split(';').next().unwrap_or_default())).await;
        assert_eq!((pod_of(&next), next.header("set-cookie")), (pod_of(&first), None));
    }
}

pub(super) async fn connections_and_datagrams_stay_with_their_source(site: &Site<'_>) {
    let mut addresses = Vec::new();
    for name in ["a", "b", "c"] {
        addresses.push(SocketAddr::from((site.bed.start_backend(name).await.ip, Backend::RAW_PORT)));
    }
    for listener in ["hash", "datagram"] {
        site.stream(listener, &addresses, hash(json!({"type": "SourceIP"}))).await;
    }
    site.start().await;
    let (tcp, udp) = (site.stream_address("hash").await, site.stream_address("datagram").await);
    let (mut by_tcp, mut by_udp) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..16 {
        let stream = TcpStream::connect(tcp).await.expect("Envoy listens");
        by_tcp.insert(
            BufReader::new(stream).lines().next_line().await.ok().flatten().expect("a backend's name"),
        );
        let (socket, mut answer) = (UdpSocket::bind((site.bed.ip(), 0)).await.expect("a free port"), [0; 8]);
        socket.send_to(b"?", udp).await.expect("a route to Envoy");
        timeout(Duration::from_secs(30), socket.recv(&mut answer))
            .await
            .expect("an answer")
            .expect("a datagram");
        by_udp.insert(answer);
    }
    assert_eq!((by_tcp.len(), by_udp.len()), (1, 1));
}
