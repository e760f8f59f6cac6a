//! Tenants behind one load balancer, with a real kube-proxy and a client outside the node.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    process::Command,
    sync::Arc,
};

use berth_testbed::{
    Authority, Backend, Load, NAMESPACE, Request, Value, ensure, eventually, gateway, http_route, json,
};
use rustix::thread::UnshareFlags;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::cluster::{Cluster, NODE, key_of, run, text};

const CLIENT: Ipv4Addr = Ipv4Addr::new(10, 78, 0, 2);
/// Each with its class. The first class has room for one Gateway in a fleet.
const TENANTS: [(&str, &str); 3] = [("one", "front"), ("two", "front"), ("own", "front-own")];
const SOCKET_PORT: u16 = 8081;

fn ip(arguments: &str) {
    let output = Command::new("ip").args(arguments.split(' ')).output().expect("ip");
    assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Runs `body` on a host at [`CLIENT`], since kube-proxy hides the address of a client on the node.
fn from_outside(body: impl AsyncFnOnce() + Send) {
    let outside = || {
        #[expect(deprecated, reason = "it is unsound only for the descriptor table, which stays shared")]
        rustix::thread::unshare(UnshareFlags::NEWNET).expect("a network namespace");
        let node = std::process::id();
        ip(&format!("link add eth0 type veth peer name outside netns {node}"));
        for step in ["address add 10.78.0.1/24 dev outside", "link set outside up"] {
            let entered = Command::new("nsenter")
                .arg(format!("--net=/proc/{node}/ns/net"))
                .arg("ip")
                .args(step.split(' '))
                .status();
            assert!(entered.expect("nsenter").success(), "ip {step}");
        }
        ip(&format!("address add {CLIENT}/24 dev eth0"));
        ip("link set eth0 up");
        ip("route add default via 10.78.0.1");
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime")
            .block_on(body());
        ip("link delete eth0");
    };
    tokio::task::block_in_place(|| {
        std::thread::scope(|scope| scope.spawn(outside).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
}

/// Accepts each WebSocket, says whom it was told that it is from, and then returns what it is sent.
async fn serve_sockets(listener: TcpListener) {
    while let Ok((mut stream, _)) = listener.accept().await {
        tokio::spawn(async move {
            let head = read_until(&mut stream, "\r\n\r\n").await?;
            let client = head.lines().find(|line| line.starts_with("x-forwarded-for")).unwrap_or_default();
            let answer = format!(
                "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n{client}\n"
            );
            stream.write_all(answer.as_bytes()).await?;
            let (mut reader, mut writer) = stream.split();
            anyhow::Ok(tokio::io::copy(&mut reader, &mut writer).await?)
        });
    }
}

async fn read_until(stream: &mut TcpStream, end: &str) -> anyhow::Result<String> {
    let mut read = Vec::new();
    while !read.ends_with(end.as_bytes()) {
        read.push(tokio::time::timeout(std::time::Duration::from_secs(20), stream.read_u8()).await??);
    }
    Ok(String::from_utf8_lossy(&read).into())
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
fn client_hello(name: &str) -> Vec<u8> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("TLS versions");
    let config = config.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    let mut hello = Vec::new();
    let connection =
        rustls::ClientConnection::new(config.into(), name.to_owned().try_into().expect("a server name"));
    connection.expect("a client").write_tls(&mut hello).expect("a ClientHello");
    hello
}

fn route(kind: &str, namespace: &str, name: &str, section: &str, spec: Value) -> Value {
    let mut route = http_route(&format!("{namespace}/{name}"), "web", "web");
    route["kind"] = kind.into();
    route["spec"]["parentRefs"][0]["sectionName"] = section.into();
    json_patch::merge(&mut route["spec"], &spec);
    route
}

async fn apply_tenant(cluster: &Cluster, authority: &Authority, number: u8, namespace: &str, class: &str) {
    cluster.enforce(namespace, "restricted").await;
    let (key, address) = (format!("{namespace}/web"), Ipv4Addr::new(10, 79, 0, 1 + number));
    ip(&format!("address replace {address}/32 dev cni0"));
    let backend = Backend::start_at(&key, address).await;
    let certificate = authority.issue(&[&format!("*.{namespace}.example.com")]);
    backend.serve_tls(&certificate, None).await;
    tokio::spawn(serve_sockets(TcpListener::bind((address, SOCKET_PORT)).await.expect("a free port")));
    let (mut service, mut slice) = (Backend::service(&key), Backend::endpoint_slice(&key, &[&backend]));
    for (ports, port) in [(&mut service["spec"]["ports"], 81), (&mut slice["ports"], SOCKET_PORT)] {
        ports.as_array_mut().expect("ports").push(json!({"name": "socket", "port": port}));
    }
    let host = |name: &str| format!("{name}.{namespace}.example.com");
    let mut web = gateway(&key, class, &[]);
    let passthrough = |name| json!({"name": name, "port": 443, "protocol": "TLS", "hostname": host(name), "tls": {"mode": "Passthrough"}});
    web["spec"]["listeners"] = json!([
        {"name": "http", "port": 80, "protocol": "HTTP", "hostname": host("*")},
        {"name": "https", "port": 443, "protocol": "HTTPS", "hostname": host("*"), "tls": {"certificateRefs": [{"name": "cert"}]}},
        passthrough("db"),
        passthrough("raw"),
        {"name": "tcp", "port": 9000 + u16::from(number), "protocol": "TCP"},
    ]);
    let to = |name, port| json!({"hostnames": [host(name)], "rules": [{"backendRefs": [{"name": "web", "port": port}]}]});
    let mut www = http_route(&key, "web", "web");
    www["spec"]["hostnames"] = json!([host("www")]);
    let told = ["TLSRoute", "TCPRoute"]
        .map(|kind| json!({"group": "gateway.networking.k8s.io", "kind": kind, "name": "raw"}));
    for object in [
        service,
        slice,
        certificate.secret(&format!("{namespace}/cert")),
        www,
        route("HTTPRoute", namespace, "socket", "http", to("socket", 81)),
        route("GRPCRoute", namespace, "grpc", "https", to("grpc", 80)),
        route("TLSRoute", namespace, "db", "db", to("db", 443)),
        route("TLSRoute", namespace, "raw", "raw", to("raw", 9000)),
        route("TCPRoute", namespace, "raw", "tcp", json!({"rules": to("raw", 9000)["rules"]})),
        json!({
            "apiVersion": "berth.dev/v1alpha1", "kind": "BackendTrafficPolicy",
            "metadata": {"namespace": namespace, "name": "told"},
            "spec": {"targetRefs": told, "proxyProtocol": {"version": "V1"}},
        }),
        web,
    ] {
        cluster.apply(object).await;
    }
}

/// Every protocol reaches the tenant's own backend, which learns the client's address.
async fn assert_reached(address: IpAddr, authority: &str, number: u8, namespace: &str) {
    let (key, host) = (format!("{namespace}/web"), |name: &str| format!("{name}.{namespace}.example.com"));
    let secure = |name| Request::to((address, 443)).tls(&host(name), authority);
    let call = secure("grpc")
        .http2()
        .method("POST")
        .path("/a.Greeter/Hello")
        .header("content-type", "application/grpc");
    for request in [Request::to((address, 80)).host(&host("www")), secure("www"), secure("www").http2(), call]
    {
        let echo = request.header("x-forwarded-for", "203.0.113.9").reaches(&key).await;
        assert_eq!(echo.headers["x-envoy-external-address"], CLIENT.to_string());
        assert_eq!(echo.headers["x-forwarded-for"], format!("203.0.113.9,{CLIENT}"));
    }
    assert_eq!(secure("db").reaches(&key).await.server_name, Some(host("db")));

    let mut socket = TcpStream::connect((address, 80)).await.expect("a connection");
    let upgrade = format!(
        "GET / HTTP/1.1\r\nhost: {}\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n",
        host("socket")
    );
    socket.write_all(upgrade.as_bytes()).await.expect("an open connection");
    assert!(read_until(&mut socket, "\r\n\r\n").await.expect("an answer").starts_with("HTTP/1.1 101"));
    socket.write_all(b"ping").await.expect("an open connection");
    assert_eq!(
        read_until(&mut socket, "ping").await.expect("an answer"),
        format!("x-forwarded-for: {CLIENT}\nping")
    );

    let forged = b"PROXY TCP4 203.0.113.9 192.0.2.1 4096 80\r\n".to_vec();
    for (port, first) in [(443, client_hello(&host("raw"))), (9000 + u16::from(number), forged)] {
        eventually(&format!("port {port} of {namespace}"), async || {
            let mut stream = TcpStream::connect((address, port)).await?;
            stream.write_all(&first).await?;
            let answer = read_until(&mut stream, "\r\n").await?;
            ensure!(answer.starts_with(&format!("{key}\nPROXY TCP4 {CLIENT} ")), "{answer}");
            Ok(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tenants_of_shared_and_dedicated_fleets_get_every_protocol_at_one_address_and_the_edge_rolls_unnoticed()
 {
    let cluster = Cluster::start().await;
    let mut edge = cluster.get("EnvoyProxy", &format!("{NAMESPACE}/berth")).await["spec"].take();
    json_patch::merge(&mut edge, &json!({"fleet": null, "portRange": {"min": 9000, "max": 9099}}));
    let one_pod = json!({"kubernetes": {"envoyDeployment": {"replicas": 1}}});
    cluster.class("front", json!({"fleet": {"maxGateways": 1}, "provider": one_pod, "edge": edge})).await;
    let own = json!({"fleet": {"mode": "Dedicated"}, "provider": one_pod, "edge": {"className": "front"}});
    cluster.class("front-own", own).await;
    let authority = Authority::new("tenants");
    for (number, (namespace, class)) in (0..).zip(TENANTS) {
        apply_tenant(&cluster, &authority, number, namespace, class).await;
    }
    let (mut addresses, mut fleets) = (Vec::new(), Vec::new());
    for key in TENANTS.map(|(namespace, _)| format!("{namespace}/web")) {
        cluster.programmed(&key).await;
        addresses.push(cluster.get("Gateway", &key).await["status"]["addresses"].take());
        fleets.push(cluster.record(&key).await.tcp(80).fleet.clone());
    }
    fleets.sort();
    assert_eq!(fleets, ["front:0", "front:1", "own/web"]);
    let balancers =
        cluster.list("Service").await.into_iter().filter(|it| it["spec"]["type"] == "LoadBalancer");
    let [balancer] = &balancers.collect::<Vec<_>>()[..] else { panic!("there is not one load balancer") };
    let address: IpAddr = text(&balancer["status"]["loadBalancer"]["ingress"][0]["ip"]).parse().unwrap();
    assert_eq!(addresses, vec![json!([{"type": "IPAddress", "value": address}]); 3]);

    let pem = authority.pem();
    let direct: IpAddr = text(&cluster.service("one/web").await["spec"]["clusterIP"]).parse().unwrap();
    from_outside(async || {
        for (number, (namespace, _)) in (0..).zip(TENANTS) {
            assert_reached(address, &pem, number, namespace).await;
        }
        assert_eq!(Request::to((address, 80)).host("nobody.example.com").send().await.unwrap().status, 404);
        for (port, request) in [(80, "GET / HTTP/1.1\r\nhost: www.one.example.com\r\n\r\n"), (9000, "")] {
            let mut stream = TcpStream::connect(SocketAddr::new(direct, port)).await.unwrap();
            let header = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xcb\0\x71\x09\xc0\0\x02\x01\x10\0\0\x50";
            stream.write_all(&[header, request.as_bytes()].concat()).await.unwrap();
            assert!(stream.read_u8().await.is_err(), "a forged address was believed on port {port}");
        }
    });

    // A busy client that never reconnects by itself is told to, before the pod that it passes through ends.
    let www = "www.one.example.com";
    let secure = Request::to((address, 443)).tls(www, &pem);
    let mut load = Load::default().without_reconnecting();
    for request in [Request::to((address, 80)).host(www), secure.clone(), secure.http2()] {
        load.add(request, &["one/web"]);
    }
    let before: Vec<_> = cluster.pods_where("front-edge", 2, |_| true).await.iter().map(key_of).collect();
    let louder = json!({"spec": {"edge": {"logging": {"level": {"default": "info"}}}}});
    cluster.patch("EnvoyProxy", &format!("{NAMESPACE}/front"), louder).await;
    for pod in &before {
        let (namespace, name) = pod.split_once('/').unwrap();
        run("kubectl", &format!("wait --for=delete --namespace {namespace} pod/{name} --timeout 3m")).await;
    }
    load.run_for(100).await;
    load.stop().await.assert_clean();

    // The same edge on the node's own ports, as on bare metal.
    cluster.enforce(NAMESPACE, "privileged").await;
    let on_host = json!({
        "envoyDeployment": null, "envoyPDB": null, "envoyService": {"disable": true},
        "envoyDaemonSet": {"pod": {"hostNetwork": true}, "container": {"resources": {"requests": {"cpu": "10m"}}}},
    });
    let change = json!({"spec": {"edge": {"provider": {"kubernetes": on_host}}}});
    cluster.patch("EnvoyProxy", &format!("{NAMESPACE}/front"), change).await;
    let is_on_node = |gateway: &Value| gateway["status"]["addresses"][0]["value"] == NODE.to_string();
    cluster.until("Gateway", "two/web", "the node's address", is_on_node).await;
    from_outside(async || assert_reached(NODE.into(), &pem, 1, "two").await);
}
