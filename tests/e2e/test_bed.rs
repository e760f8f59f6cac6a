//! The bed's own instruments: the other tests mean nothing unless these can see a fault.

use std::time::Duration;

use berth_testbed::{Authority, Backend, Bed, Channel, Crds, Load, Request, Value, gateway, json, within};

fn tcp_proxy_to(backend: &Backend, port: u16) -> Value {
    let address = |ip: String, port: u16| json!({"socket_address": {"address": ip, "port_value": port}});
    let endpoint = json!({"endpoint": {"address": address(backend.ip.to_string(), Backend::HTTP_PORT)}});
    let proxy = json!({
        "@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy",
        "stat_prefix": "proxy", "cluster": "backend",
    });
    json!({"static_resources": {
        "listeners": [{
            "address": address("0.0.0.0".into(), port),
            "filter_chains": [{"filters": [{"name": "proxy", "typed_config": proxy}]}],
        }],
        "clusters": [{
            "name": "backend",
            "load_assignment": {"cluster_name": "backend", "endpoints": [{"lb_endpoints": [endpoint]}]},
        }],
    }})
}

#[test]
fn envoys_have_ports_of_their_own_and_load_counts_crossings_and_failures() {
    Bed::options().without_api_server().run(async |bed| {
        let (first, second) = (bed.add_envoy(), bed.add_envoy());
        for (envoy, name) in [(&first, "a"), (&second, "b")] {
            envoy.start(&tcp_proxy_to(&bed.start_backend(name).await, 80), &[]).await;
            envoy.request(80).reaches(name).await;
            assert_eq!(envoy.listening().await, [80]);
        }

        let mut load = Load::default();
        load.add(first.request(80), &["a"]);
        load.run_for(30).await;
        load.tally().assert_clean();
        load.add(second.request(80), &["a"]);
        first.kill();
        berth_testbed::eventually("a failure and a crossing", async || {
            berth_testbed::ensure!(load.tally().failed > 0 && load.tally().crossed > 0, "{:?}", load.tally());
            Ok(())
        })
        .await;
        let tally = load.stop().await;
        assert_eq!(tally.crossed, tally.by_backend["b"]);
        assert!(second.stat("tcp.proxy.downstream_cx_total").await > 0);

        second.host().unplug();
        let answer =
            within(Duration::from_millis(300), "an answer", async || second.request(80).send().await);
        assert!(answer.await.is_err());
        second.host().plug();
        second.request(80).reaches("b").await;
    });
}

#[test]
fn a_backend_echoes_what_it_received_over_tls_and_http2() {
    Bed::options().without_api_server().run(async |bed| {
        let (authority, backend) = (Authority::new("test"), bed.start_backend("a").await);
        let certificate = authority.issue(&["a.example"]);
        backend.serve_tls(&certificate, Some(&authority.pem())).await;
        let request = Request::to((backend.ip, Backend::TLS_PORT)).tls("a.example", &authority.pem()).http2();
        assert!(request.send().await.is_err(), "no client certificate");

        let request = request.client_certificate(&authority.issue(&["client"])).method("PUT").path("/x?y=1");
        let response = request.header("x-echo-status", "418").body("hello").send().await.unwrap();
        assert_eq!((response.status, &response.certificate), (418, &Some(certificate.der())));
        let echo = response.echo().unwrap();
        assert_eq!(
            [echo.method, echo.host, echo.path, echo.version, echo.body, echo.server_name.unwrap()],
            ["PUT", "a.example", "/x?y=1", "HTTP/2.0", "hello", "a.example"]
        );
    });
}

#[test]
#[should_panic(expected = "its logs are in")]
fn a_failure_inside_the_bed_fails_the_test() {
    Bed::options().without_api_server().run(async |_| {});
    Bed::options().without_api_server().run(async |bed| {
        // The logs of a failure are kept, and nobody wants these.
        std::fs::remove_dir_all(bed.directory()).unwrap();
        panic!("on purpose");
    });
}

#[test]
fn crds_can_come_late_and_outlast_a_restart_of_the_api_server() {
    let standard = || Crds::gateway_api(Crds::RELEASES[0], Channel::Standard);
    Bed::options().crds(standard().without("gateways")).run(async |bed| {
        assert!(!bed.exists("CustomResourceDefinition", "gateways.gateway.networking.k8s.io").await);
        bed.install(standard()).await;
        bed.apply(gateway("team-a/web", "berth", &[80])).await;
        let refusal = bed.try_apply(gateway("team-a/twice", "berth", &[80, 80])).await.unwrap_err();
        assert!(format!("{refusal:#}").contains("listeners"), "{refusal:#}");

        bed.api_server().kill();
        bed.etcd().kill();
        bed.start_api_server().await;
        bed.condition("Gateway", "team-a/web", "Accepted", "Pending").await;
        bed.delete("Gateway", "team-a/web").await;
        bed.gone("Gateway", "team-a/web").await;
    });
}
