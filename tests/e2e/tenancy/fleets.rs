//! One tenant's traffic, ports and dedicated fleets take no more than its share, and hold up nobody.

use std::{convert::Infallible, fs, net::SocketAddr, time::Duration};

use berth_testbed::{
    Bed, Envoy, Objects, Record, Value, condition, ensure, eventually, gateway, http_route, json,
};
use bytes::Bytes;
use futures::{StreamExt, future::join_all, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream, UdpSocket},
    task::JoinSet,
};

use super::site::Site;
use crate::{fleets::key_of, isolation::table::told};

const WEB: &str = "team-a/web";
const OVERLOADED: &str = "berth.dev/Overloaded";
const MIB: u64 = 1 << 20;
/// What Berth counts for a connection or a stream with the default buffers.
const CONNECTION: u64 = 112 << 10;

async fn site_with_memory(bed: &Bed, mebibytes: u64) -> Site<'_> {
    let limit =
        "classes.berth.parameters.provider.kubernetes.envoyDeployment.container.resources.limits.memory";
    Site::start_with(bed, &[&format!("--set={limit}={mebibytes}Mi")]).await
}

/// For the traffic of a namespace that has little configuration.
fn share_of(mebibytes: u64) -> u64 {
    mebibytes * MIB * 39 / 100
}

fn policy(kind: &str, key: &str, mut spec: Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    spec["targetRefs"] = json!([{"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": name}]);
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

async fn add_gateway(tenant: &Objects, key: &str) {
    tenant.apply(http_route(key, key.split_once('/').unwrap().1, "web")).await;
    tenant.apply(gateway(key, "berth", &[80])).await;
    tenant.programmed(key).await;
}

async fn address(bed: &Bed, site: &Site<'_>, key: &str) -> SocketAddr {
    site.bystander.envoy.address(bed.target_port(key, 80).await)
}

async fn heap(envoy: &Envoy) -> u64 {
    envoy.admin("/memory").await.json()["allocated"].as_str().unwrap().parse().unwrap()
}

/// Of the statistics whose names start and end so.
async fn sum(envoy: &Envoy, start: &str, end: &str) -> u64 {
    let page = envoy.admin(&format!("/stats?usedonly&filter={end}$")).await.text();
    let stats = page.lines().filter_map(|line| line.strip_prefix(start)?.rsplit_once(": "));
    stats.filter(|(name, _)| !name.contains(".worker_")).map(|(_, value)| value.parse::<u64>().unwrap()).sum()
}

fn descriptors(envoy: &Envoy) -> usize {
    fs::read_dir(format!("/proc/{}/fd", envoy.pid())).unwrap().count()
}

/// Sends `sent` bytes of a body of `length`, and reads nothing. `None` if Envoy closed the connection.
async fn upload(address: SocketAddr, length: u64, sent: u64) -> Option<TcpStream> {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(address).await.ok()?;
    stream
        .write_all(format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n").as_bytes())
        .await
        .ok()?;
    let (mut body, written) = (tokio::io::repeat(b'a').take(sent), Duration::from_secs(20));
    tokio::time::timeout(written, tokio::io::copy(&mut body, &mut stream)).await.ok()?.ok()?;
    Some(stream)
}

/// Opens one HTTP/2 connection, with streams that each send `sent` bytes and stall.
async fn stall_streams(site: &Site<'_>, key: &str, (streams, sent): (usize, usize), held: &mut JoinSet<()>) {
    let mut sender = site.request(key, 80).await.grpc(Duration::from_hours(1)).await.unwrap();
    for _ in 0..streams {
        let first = Ok::<_, Infallible>(Frame::data(Bytes::from(vec![b'a'; sent])));
        let body = tonic::body::Body::new(StreamBody::new(stream::iter([first]).chain(stream::pending())));
        let response = sender.send_request(http::Request::post("http://a/").body(body).unwrap());
        held.spawn(async move { drop(response.await) });
    }
}

#[test]
fn stalled_uploads_take_no_more_than_their_namespaces_share_of_memory() {
    Bed::run(async |bed| {
        let site = site_with_memory(bed, 1024).await;
        let (envoy, (tenant, _backend)) = (&site.bystander.envoy, site.tenant("team-a").await);
        let checked = json!({"extAuth": {
            "http": {"backendRefs": [{"name": "web", "port": 80}]}, "bodyToExtAuth": {"maxRequestBytes": 8 * MIB},
        }});
        add_gateway(&tenant, "team-a/checked").await;
        tenant.apply(policy("BackendTrafficPolicy", WEB, json!({"requestBuffer": {"limit": "16Mi"}}))).await;
        tenant.apply(policy("SecurityPolicy", "team-a/checked", checked)).await;
        let cases = [(WEB, 16 * MIB), ("team-a/checked", 8 * MIB)];
        eventually("both policies", async || {
            let routes = envoy.admin("/config_dump?resource=dynamic_route_configs").await.text();
            ensure!(cases.iter().all(|(key, _)| routes.contains(&format!("{key}/large-bodies"))));
            Ok(())
        })
        .await;

        let (before, mut held) = (heap(envoy).await, Vec::new());
        for (key, limit) in cases {
            let address = address(bed, &site, key).await;
            held.extend(join_all((0..70).map(|_| upload(address, limit - 1, limit - MIB))).await);
            let request = site.request(key, 80).await;
            request.clone().reaches(WEB).await;
            request.clone().method("POST").body("small").reaches(WEB).await;
            eventually("the refusals to show", async || {
                drop(upload(address, limit, 1).await);
                let status = tenant.try_get("Gateway", key).await?["status"].take();
                ensure!(
                    condition(&status, OVERLOADED).is_some_and(|it| it["reason"] == "NamespaceBudgetUsed")
                );
                Ok(())
            })
            .await;
        }
        let grown = heap(envoy).await - before;
        println!("140 stalled uploads took {} MiB", grown / MIB);
        assert!((32 * MIB..share_of(1024) / 3).contains(&grown), "{grown}");
        assert!(condition(&bed.get("Gateway", "bystander/web").await["status"], OVERLOADED).is_none());
        let metrics = envoy.admin("/stats/prometheus").await.text();
        let alerts =
            fs::read_to_string(berth_testbed::repository().join("charts/berth/monitoring/alerts.yaml"))
                .unwrap();
        let names = alerts.split(['(', ' ', '{']).filter(|word| word.starts_with("envoy_"));
        names.for_each(|name| assert!(metrics.contains(&format!("\n{name}{{")), "no metric {name}"));

        // A body of no stated length cannot pass as a request that has none.
        let mut unstated = TcpStream::connect(address(bed, &site, WEB).await).await.unwrap();
        let chunk = format!(
            "GET / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n10000\r\n{}",
            "a".repeat(1 << 16)
        );
        unstated.write_all(chunk.as_bytes()).await.unwrap();
        let mut answer = [0; 12];
        unstated.read_exact(&mut answer).await.unwrap();
        assert_eq!(&answer, b"HTTP/1.1 413");
        drop(held);
        site.request(WEB, 80).await.method("POST").body(vec![b'a'; 2 << 20]).reaches(WEB).await;
        site.finish().await;
    });
}

#[test]
fn a_namespaces_connections_sessions_and_streams_share_one_budget_that_follows_the_load() {
    Bed::run(async |bed| {
        let site = site_with_memory(bed, 256).await;
        let (envoy, (tenant, _backend)) = (&site.bystander.envoy, site.tenant("team-a").await);
        let (keys, budget) = ([WEB, "team-a/b", "team-a/c"], share_of(256) / CONNECTION);
        join_all(keys[1..].iter().map(|key| add_gateway(&tenant, key))).await;
        let mut udp = gateway("team-a/udp", "berth", &[]);
        udp["spec"]["listeners"] = json!([{"name": "udp", "protocol": "UDP", "port": 53}]);
        tenant.apply(udp).await;
        let mut route = http_route("team-a/udp", "udp", "web");
        (route["kind"], route["spec"]["rules"][0]["backendRefs"][0]["port"]) =
            (json!("UDPRoute"), json!(9000));
        tenant.apply(route).await;
        let open = async || sum(envoy, "listener.team-a/", "downstream_cx_active").await;
        let (before, mut held) = (heap(envoy).await, Vec::new());

        // Each is echoed a body that it does not read.
        let busy = address(bed, &site, WEB).await;
        eventually("one Gateway to have over twice an equal part", async || {
            held.extend(join_all((0..20).map(|_| upload(busy, 400_000, 400_000))).await);
            ensure!(open().await > budget / 2 + 20);
            Ok(())
        })
        .await;
        let each = (heap(envoy).await - before) / open().await;
        println!("a stalled connection took {} KiB", each >> 10);
        assert!((CONNECTION / 2..CONNECTION * 9 / 8).contains(&each), "{each}");
        site.request("team-a/b", 80).await.reaches(WEB).await;
        for key in keys {
            let address = address(bed, &site, key).await;
            for _ in 0..budget {
                held.push(upload(address, 1, 0).await);
            }
        }
        let target = envoy.address(bed.udp_target_port("team-a/udp", 53).await);
        let mut sessions = Vec::new();
        for _ in 0..budget {
            sessions.push(UdpSocket::bind((bed.ip(), 0)).await.unwrap());
            sessions.last().unwrap().send_to(b"a", target).await.unwrap();
        }
        told(bed, ("Gateway", "team-a/c"), "NamespaceBudgetUsed", &["its whole share"]).await;
        let counts = [open().await, sum(envoy, "udp.team-a/", "downstream_sess_active").await];
        println!("of a budget of {budget}, connections and sessions: {counts:?}");
        // A port can use its old limit in the moment before it learns of a lower one.
        assert!(counts[1] > 0 && counts.iter().sum::<u64>() <= budget * 5 / 4, "{counts:?} of {budget}");
        drop(held);

        let mut streams = JoinSet::new();
        eventually("the connections to close", async || {
            ensure!(open().await == 0);
            Ok(())
        })
        .await;
        for _ in 0..budget * 3 / 2 / 100 {
            stall_streams(&site, WEB, (100, 1), &mut streams).await;
        }
        site.request(WEB, 80).await.answers(503).await;
        site.request("team-a/b", 80).await.reaches(WEB).await;
        // The refusal does not outlive the replica that ordered it.
        let request = site.request(WEB, 80).await;
        site.bystander.replica.kill();
        request.reaches(WEB).await;
        site.bystander.replica.start().await;
        request.answers(503).await;
        drop(streams);
        request.reaches(WEB).await;
        site.finish().await;
    });
}

#[test]
fn a_fleet_that_is_short_of_memory_sheds_heavy_and_stalled_streams_and_says_so() {
    Bed::run(async |bed| {
        let site = site_with_memory(bed, 256).await;
        let envoy = &site.bystander.envoy;
        let names: Vec<String> = (0..10).map(|number| format!("team-{number}")).collect();
        let tenants = join_all(names.iter().map(|name| site.tenant(name))).await;
        let keys: Vec<String> = names.iter().map(|name| format!("{name}/web")).collect();
        for (key, (tenant, _)) in keys.iter().zip(&tenants) {
            tenant
                .apply(policy("BackendTrafficPolicy", key, json!({"requestBuffer": {"limit": "58Ki"}})))
                .await;
            site.request(key, 80).await.method("POST").body(vec![0; 60_000]).answers(413).await;
        }
        let pressure = async || sum(envoy, "overload.", "heap.pressure").await;

        // Each namespace stays within its budget, and together they fill the heap.
        let (mut streams, mut batches) = (JoinSet::new(), keys.iter().cycle().take(80));
        eventually("heavy HTTP/2 streams to be reset", async || {
            stall_streams(&site, batches.next().expect("no stream was reset"), (50, 58_000), &mut streams)
                .await;
            ensure!(sum(envoy, "envoy.", "reset_high_memory_stream.count").await > 0);
            Ok(())
        })
        .await;
        drop(streams);
        let (mut held, mut batches) = (Vec::new(), keys.iter().cycle().take(160));
        eventually("stalled HTTP/1 requests to be ended", async || {
            if pressure().await < 92 {
                let address = address(bed, &site, batches.next().expect("no request was ended")).await;
                held.extend(join_all((0..25).map(|_| upload(address, 59_000, 58_000))).await);
            }
            ensure!(sum(envoy, "http.team-", "downstream_rq_idle_timeout").await > 0);
            Ok(())
        })
        .await;
        told(bed, ("Gateway", "bystander/web"), "MemoryPressure", &["short of memory"]).await;
        site.finish().await;
    });
}

/// Makes a Gateway of this many ports. Gives its fleet, or else why it has none.
async fn place(tenant: &Objects, key: &str, ports: u16) -> Result<String, String> {
    tenant.apply(gateway(key, "berth", &(1..=ports).collect::<Vec<_>>())).await;
    eventually("a fleet or a refusal", async || {
        let gateway = tenant.try_get("Gateway", key).await?;
        match condition(&gateway["status"], "Programmed").filter(|it| it["reason"] == "NoResources") {
            Some(refusal) => Ok(Err(refusal["message"].to_string())),
            None => Ok(Ok(Record::annotated(&gateway)?.tcp(1).fleet.clone())),
        }
    })
    .await
}

#[test]
fn a_namespaces_ports_in_use_and_in_quarantine_leave_descriptors_and_ports_for_others() {
    Bed::run(async |bed| {
        let service = "classes.berth.parameters.provider.kubernetes.envoyService.type=ClusterIP";
        let site =
            Site::start_with(bed, &["--set=classes.berth.parameters.concurrency=16", "--set", service]).await;
        let (envoy, tenant) = (&site.bystander.envoy, bed.namespace_admin("team-a").await);
        let before = descriptors(envoy);
        let keys: Vec<String> = (0..20).map(|number| format!("team-a/g{number}")).collect();
        let mut places = Vec::new();
        for key in &keys {
            tenant.apply(http_route(key, key.split_once('/').unwrap().1, "web")).await;
            places.push(place(&tenant, key, 62).await);
        }
        // A namespace has 256 ports in a fleet of 16 workers, and four times that in all.
        let on = |fleet: &str| places.iter().filter(|place| place.as_deref() == Ok(fleet)).count();
        assert_eq!([on("berth:0"), on("berth:3"), on("berth:5")], [4, 4, 0], "{places:?}");
        assert!(
            places[19].as_ref().is_err_and(|why| why.contains("has 1024 ports of this class")),
            "{places:?}"
        );
        join_all(keys[..4].iter().map(|key| tenant.programmed(key))).await;
        let taken = descriptors(envoy) - before;
        println!("248 listeners took {taken} descriptors");
        assert!(taken.abs_diff(248 * 16) < 40, "{taken}");

        for key in keys.iter().rev() {
            tenant.delete("Gateway", key).await;
        }
        join_all(keys.iter().map(|key| tenant.gone("Gateway", key))).await;
        let refusal = place(&tenant, "team-a/again", 1).await.unwrap_err();
        assert!(refusal.contains("released recently"), "{refusal}");
        let _neighbour = site.tenant("team-b").await;
        site.request("team-b/web", 80).await.reaches("team-b/web").await;
        site.finish().await;
    });
}

#[test]
fn a_dedicated_fleet_that_is_never_ready_keeps_no_other_from_the_next_image() {
    Bed::options().flag("--roll-patience=2s").run(async |bed| {
        let site = Site::start(bed).await;
        for namespace in ["a", "b"] {
            let (tenant, key) = (bed.namespace_admin(namespace).await, format!("{namespace}/web"));
            tenant.apply(gateway(&key, "berth-dedicated", &[80])).await;
            bed.start_pod(&key).await;
        }
        let has = async |fleet: &str, image: &str| {
            let key = key_of(&bed.fleet_object("Deployment", fleet).await);
            let is_given = |it: &Value| it["spec"]["template"]["spec"]["containers"][0]["image"] == image;
            bed.until("Deployment", &key, image, is_given).await
        };
        let set_image = async |class: &str, image: &str| {
            let container = json!({"kubernetes": {"envoyDeployment": {"container": {"image": image}}}});
            bed.patch(
                "EnvoyProxy",
                &format!("berth-system/{class}"),
                json!({"spec": {"provider": container}}),
            )
            .await;
        };

        // No controller runs here, so a Deployment stays unsettled, as it does behind a default-deny NetworkPolicy.
        set_image("berth-dedicated", "envoy:next").await;
        join_all(["a/web", "b/web"].map(|fleet| has(fleet, "envoy:next"))).await;
        set_image("berth", "envoy:next").await;
        has("berth:0", "envoy:next").await;

        set_image("berth", "envoy:bad").await;
        let shared = has("berth:0", "envoy:bad").await;
        set_image("berth-dedicated", "envoy:bad").await;
        site.bystander
            .replica
            .logged(&["waiting until the fleet ahead", "envoy:bad", "b/web", "berth:0"])
            .await;
        bed.at_rest().await;
        join_all(["a/web", "b/web"].map(|fleet| has(fleet, "envoy:next"))).await;
        let settled = json!({
            "observedGeneration": shared["metadata"]["generation"],
            "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
        });
        bed.patch_status("Deployment", &key_of(&shared), settled).await;
        join_all(["a/web", "b/web"].map(|fleet| has(fleet, "envoy:bad"))).await;
        site.finish().await;
    });
}
