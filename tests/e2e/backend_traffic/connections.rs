//! Tests of `proxyProtocol`, `tcpKeepalive`, `connection`, `http2`, `useClientProtocol`, and the timeouts of
//! connections.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use berth_testbed::{Authority, Result, ensure, eventually, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{
    pod::listen,
    site::{NAMESPACE, Route, Site, key},
};

const PATIENCE: Duration = Duration::from_secs(30);

async fn soon<T>(what: &str, task: impl Future<Output = Result<T>>) -> T {
    let outcome = timeout(PATIENCE, task).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
    outcome.unwrap_or_else(|error| panic!("{what}: {error:#}"))
}

/// The connection that Envoy opens for a request, whose answer nobody waits for.
async fn opened_for(route: &Route<'_>, listener: &TcpListener) -> TcpStream {
    let request = route.get("/");
    tokio::spawn(async move { request.send().await });
    soon("a connection", async { Ok(listener.accept().await?.0) }).await
}

pub(super) async fn a_backend_is_told_the_clients_address(site: &Site<'_>) {
    let client = site.bed.ip();
    let signature = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c";
    let binary = [&signature[..], &client.octets()].concat();
    // What the connection starts with, and what follows the preamble.
    let cases = [
        ("proxy-v1", "V1", format!("PROXY TCP4 {client} ").into_bytes(), &b"\r\nGET / "[..]),
        ("proxy-v2", "V2", binary.clone(), b"GET / "),
        ("proxy-tls", "V2", binary, b"\x16\x03\x01"),
    ];
    let mut routes = Vec::new();
    for (name, version, start, then) in cases {
        let (listener, address) = listen(site.bed).await;
        let spec = json!({"proxyProtocol": {"version": version}});
        routes.push((
            site.route_with(name, &[address], json!({}), json!({}), spec).await,
            listener,
            start,
            then,
        ));
    }
    site.bed.apply(Authority::new("backends").config_map(&key("authority"))).await;
    let tls = json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "BackendTLSPolicy",
        "metadata": {"namespace": NAMESPACE, "name": "proxy-tls"},
        "spec": {
            "targetRefs": [{"group": "", "kind": "Service", "name": "proxy-tls"}],
            "validation": {"hostname": "pod.test", "caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "authority"}]},
        },
    });
    site.bed.apply(tls).await;
    site.start().await;
    for (route, listener, start, then) in routes {
        let (mut stream, mut received) = (opened_for(&route, &listener).await, Vec::new());
        soon(&route.name, async {
            while !received.windows(then.len()).any(|window| window == then) {
                ensure!(stream.read_buf(&mut received).await? > 0, "it ended after {received:?}");
            }
            Ok(())
        })
        .await;
        assert!(received.starts_with(&start), "{}: {received:?}", route.name);
    }
}

/// With the kernel's own value for any one of the three, this would take 30 seconds or more.
pub(super) async fn a_backend_that_vanishes_is_noticed(site: &Site<'_>) {
    let host = site.bed.add_host();
    let listener =
        host.enter(|| std::net::TcpListener::bind((host.ip, 7000))).expect("the host's own address");
    let address = SocketAddr::from((host.ip, 7000));
    site.stream(
        "keepalive",
        &[address],
        json!({"tcpKeepalive": {"idleTime": "1s", "interval": "4s", "probes": 1}}),
    )
    .await;
    let spec = json!({"timeout": {"tcp": {"connectTimeout": "50ms"}, "http": {"requestTimeout": "2s"}}});
    let impatient = site.route_with("connect-timeout", &[address], json!({}), json!({}), spec).await;
    site.start().await;

    let mut client = TcpStream::connect(site.stream_address("keepalive").await).await.expect("Envoy listens");
    listener.set_nonblocking(true).expect("a socket");
    let _held = eventually("Envoy to connect", async || Ok(listener.accept()?)).await;
    host.unplug();
    let ended = timeout(PATIENCE, client.read(&mut [0])).await.expect("Envoy gives the connection up");
    assert!(matches!(ended, Ok(0) | Err(_)));

    eventually("a connection to time out before its request", async || {
        let response = impatient.get("/").send().await?;
        ensure!(
            response.status == 503 && response.text().contains("connection timeout"),
            "{}",
            response.text()
        );
        Ok(())
    })
    .await;
}

pub(super) async fn connections_open_early_and_close_when_told(site: &Site<'_>) {
    let [plain, spare, idle, aged, once] = site.pods().await;
    let routes = [
        site.route("plain", &[&plain], json!({"connection": {"bufferLimit": "64Ki"}})).await,
        site.route("spare", &[&spare], json!({"connection": {"preconnect": {"perEndpointPercent": 300}}}))
            .await,
        site.route("idle", &[&idle], json!({"timeout": {"http": {"connectionIdleTimeout": "500ms"}}})).await,
        site.route("aged", &[&aged], json!({"timeout": {"http": {"maxConnectionDuration": "500ms"}}})).await,
        site.route("once", &[&once], json!({"circuitBreaker": {"maxRequestsPerConnection": 1}})).await,
    ];
    site.start().await;
    for route in &routes {
        route.series(3, |_| route.get("/")).await;
    }
    spare.until("to get spare connections", |state| state.opened >= 3).await;
    idle.until("to lose its idle connection", |state| state.closed > 0).await;
    aged.until("to lose its old connection", |state| state.closed > 0).await;
    assert_eq!(once.state().requests.iter().map(|seen| seen.connection).collect::<Vec<_>>(), [0, 1, 2]);
    let plain = plain.state();
    assert_eq!((plain.opened, plain.closed), (1, 0));
}

const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

/// The next HTTP/2 frame's type and payload.
async fn frame(stream: &mut TcpStream) -> Result<(u8, Vec<u8>)> {
    let mut head = [0; 9];
    stream.read_exact(&mut head).await?;
    let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
    stream.read_exact(&mut payload).await?;
    Ok((head[3], payload))
}

pub(super) async fn http2_settings_reach_the_backend(site: &Site<'_>) {
    let mut routes = Vec::new();
    for (name, action) in [("h2-strict", "TerminateConnection"), ("h2-lenient", "TerminateStream")] {
        let (listener, address) = listen(site.bed).await;
        let spec = json!({"http2": {
            "initialStreamWindowSize": "128Ki", "initialConnectionWindowSize": "2Mi",
            "maxConcurrentStreams": 7, "onInvalidMessage": action,
        }});
        let port = json!({"appProtocol": "kubernetes.io/h2c"});
        routes.push((site.route_with(name, &[address], port, json!({}), spec).await, listener));
    }
    site.start().await;
    for (route, listener) in routes {
        let mut stream = opened_for(&route, &listener).await;
        let survives = soon(&route.name, async {
            stream.read_exact(&mut [0; 24]).await?;
            stream.write_all(&[0, 0, 0, SETTINGS, 0, 0, 0, 0, 0]).await?;
            let (mut settings, mut window) = (BTreeMap::new(), 65_535);
            let number = |bytes: &[u8]| bytes.iter().fold(0_u32, |sum, byte| (sum << 8) | u32::from(*byte));
            loop {
                match frame(&mut stream).await? {
                    (SETTINGS, payload) => {
                        settings.extend(payload.chunks(6).map(|each| (each[1], number(&each[2..]))))
                    }
                    (WINDOW_UPDATE, payload) => window += number(&payload),
                    (HEADERS, _) => break,
                    _ => {}
                }
            }
            assert_eq!((settings.get(&3), settings.get(&4), window), (Some(&7), Some(&(128 << 10)), 2 << 20));
            // A response whose only header is `:method: GET`, and then a ping.
            stream.write_all(&[0, 0, 1, HEADERS, 5, 0, 0, 0, 1, 0x82]).await?;
            let _ = stream.write_all(&[&[0, 0, 8, PING, 0, 0, 0, 0, 0][..], &[0; 8]].concat()).await;
            loop {
                match frame(&mut stream).await {
                    Ok((PING, _)) => return Ok(true),
                    Ok((GOAWAY, _)) | Err(_) => return Ok(false),
                    Ok(_) => {}
                }
            }
        })
        .await;
        assert_eq!(survives, route.name == "h2-lenient");
    }
}

pub(super) async fn the_backend_is_spoken_to_as_the_client_spoke(site: &Site<'_>) {
    use http::Version;
    let [same, fixed] = site.pods().await;
    let routes = [
        site.route("same-protocol", &[&same], json!({"useClientProtocol": true})).await,
        site.route("fixed-protocol", &[&fixed], json!({"useClientProtocol": false})).await,
    ];
    site.start().await;
    for (route, (pod, second)) in routes.iter().zip([(same, Version::HTTP_2), (fixed, Version::HTTP_11)]) {
        route.send(route.get("/")).await;
        route.send(route.get("/").http2()).await;
        assert_eq!(
            pod.state().requests.iter().map(|seen| seen.version).collect::<Vec<_>>(),
            [Version::HTTP_11, second]
        );
    }
}

/// The kernel's buffers hide the difference from a client, so this reads Envoy's own gauge. Envoy stops reading
/// at the limit, and does not start again until the kernel has taken half of that.
pub(super) async fn a_larger_buffer_holds_more_for_a_backend_that_does_not_read(site: &Site<'_>) {
    let (listener, address) = listen(site.bed).await;
    let spec = json!({"connection": {"bufferLimit": "4Mi"}});
    let route = site.route_with("buffer-limit", &[address], json!({}), json!({}), spec).await;
    let envoy = site.start().await;
    let request = route.get("/").method("POST").body(vec![0; 24 << 20]);
    let upload = tokio::spawn(async move { request.send().await });
    let _held = soon("a connection", async { Ok(listener.accept().await?) }).await;
    let path = "/stats?filter=/buffer-limit.upstream_cx_tx_bytes_buffered$";
    eventually("Envoy to hold 2 MiB for the backend", async || {
        let line = envoy.admin(path).await.text();
        ensure!(line.trim().rsplit(' ').next().unwrap_or_default().parse::<u32>()? >= 2 << 20, "{line}");
        Ok(())
    })
    .await;
    upload.abort();
}
