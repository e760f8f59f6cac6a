//! What a certificate, or the lack of one, gets from a replica.

use std::time::{Duration, SystemTime};

use berth::{
    replica::pki::{Authority, Credentials, client_config},
    translate::envoy::{ResourceKind, bootstrap::NODE_HEADER},
};
use berth_testbed::{Bed, Envoy, ensure, eventually, json};
use tonic::Code;

use super::stream::{Connection, DELTA_ADS, credentials_in, subscription};

const OWN: &str = "team-a/web";
const OTHERS: [&str; 2] = ["team-b/web", "team-c/web"];

#[test]
fn a_certificate_gets_its_own_fleet_and_nothing_else() {
    Bed::run(async |bed| {
        bed.class("dedicated", json!({"mode": "Dedicated"})).await;
        bed.class("berth", json!({})).await;
        let replica = bed.start_replicas(1).await.remove(0);
        for (gateway, class) in [(OWN, "dedicated"), (OTHERS[0], "dedicated"), (OTHERS[1], "berth")] {
            bed.tenant(gateway, class).await;
            bed.record(gateway).await;
        }
        // The other fleets are built, so there is something to leak.
        let _others = [bed.start_envoy(OTHERS[0]).await, bed.start_envoy("berth:0").await];

        let envoy = bed.add_envoy();
        let mut bootstrap = bed.bootstrap(&envoy, OWN).await;
        let credentials = credentials_in(envoy.directory());
        refusals(replica.xds_address(), &credentials).await;

        bootstrap["node"]["id"] = "team-b/web/envoy".into();
        bootstrap["node"]["cluster"] = "team-b/web".into();
        envoy.start(&bootstrap, &[]).await;
        envoy.ready().await;
        assert_eq!(gateways_in(&envoy).await, [OWN], "with another fleet's node ID");
        envoy.kill();

        let header =
            &mut bootstrap["dynamic_resources"]["ads_config"]["grpc_services"][0]["initial_metadata"][0];
        *header = json!({"key": NODE_HEADER, "value": "team-b/web/envoy"});
        envoy.start(&bootstrap, &[]).await;
        envoy.logged(&["closed: 7", "certificate", "team-a/web"]).await;
        assert_eq!(gateways_in(&envoy).await, [""; 0], "with another fleet's header");
        envoy.kill();

        let mut bootstrap = bed.bootstrap(&envoy, OWN).await;
        let tls = &mut bootstrap["static_resources"]["clusters"][0]["transport_socket"]["typed_config"];
        tls["common_tls_context"]["tls_certificate_sds_secret_configs"] = json!([]);
        let refused = async || replica.metric("berth_xds_connections_refused_total").await;
        let before = refused().await;
        envoy.start(&bootstrap, &[]).await;
        eventually("the Envoy to be refused several times", async || {
            ensure!(refused().await >= before + 3);
            Ok(())
        })
        .await;
        assert_eq!(gateways_in(&envoy).await, [""; 0], "with no certificate");
    });
}

async fn gateways_in(envoy: &Envoy) -> Vec<&'static str> {
    let dump = envoy.config_dump().await.to_string();
    [OWN, OTHERS[0], OTHERS[1]]
        .into_iter()
        .filter(|gateway| dump.contains(&format!("\"name\":\"{gateway}/")))
        .collect()
}

async fn refusals(address: std::net::SocketAddr, credentials: &Credentials) {
    const NODE: &str = "team-a/web/pod";
    let connection = Connection::open(address, credentials).await.expect("the certificate is good");
    for (method, header, code) in [
        (DELTA_ADS, Some("team-b/web/pod"), Code::PermissionDenied),
        (DELTA_ADS, Some("berth:0/pod"), Code::PermissionDenied),
        (DELTA_ADS, Some("nonsense"), Code::InvalidArgument),
        (DELTA_ADS, None, Code::InvalidArgument),
        (
            "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources",
            Some(NODE),
            Code::Unimplemented,
        ),
        ("/envoy.service.secret.v3.SecretDiscoveryService/DeltaSecrets", Some(NODE), Code::Unimplemented),
        ("/berth.report.v1.Reports/Stream", Some(NODE), Code::PermissionDenied),
    ] {
        let answer = connection.call(method, header, vec![subscription(ResourceKind::Cluster, NODE)]).await;
        assert_eq!(answer.err().map(|status| status.code()), Some(code), "{method} as {header:?}");
    }

    // Past tonic's own limit of 4 MiB, and asking for other fleets' resources by name.
    let mut large = subscription(ResourceKind::Cluster, "team-b/web/pod");
    large.initial_resource_versions = (0..5000).map(|i| (format!("{OWN}/{i:01000}"), "0".into())).collect();
    let theirs =
        connection.subscribe(NODE).await.expect("it is served").0.resources[0].name.replace(OWN, OTHERS[0]);
    large.resource_names_subscribe = vec!["*".into(), theirs];
    let (response, _) =
        connection.call(DELTA_ADS, Some("team-a/web/large"), vec![large]).await.expect("it is served");
    let names: Vec<_> = response.resources.iter().map(|resource| &resource.name).collect();
    assert!(!names.is_empty() && names.iter().all(|name| name.starts_with(OWN)), "{names:?}");

    let now = SystemTime::now();
    let stranger = Authority::generate(now, Duration::from_hours(1)).expect("a CA can be made");
    let foreign = stranger.issue(&OWN.parse().expect("it is a fleet"), now).expect("it can sign");
    let foreign =
        client_config(&Credentials { trust: credentials.trust.clone(), ..foreign }).expect("it is PEM");
    // In TLS 1.3 a client learns of its refusal only after the handshake.
    if let Ok(connection) = Connection::with_config(address, foreign).await {
        assert!(connection.subscribe(NODE).await.is_err(), "with another CA's certificate");
    }
}
