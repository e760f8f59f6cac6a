//! The pure stages, with no API server and no Envoy: time and heap allocations, over a sweep of sizes.

use berth::{
    api::{Change, Kind, Object},
    base::{
        fleet::FleetId,
        key::{ListenerPort, ObjectKey, PortMap},
        names::CONTROLLER,
    },
    ports::{
        self, Claim, ClaimState, Claimant, Ledger, ObservedGateway, Policy, Record, Recorded, Request, Wants,
    },
    translate::{Settings, Translator},
};
use divan::{AllocProfiler, Bencher, bench};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: AllocProfiler = AllocProfiler::system();

const ROUTES: [usize; 4] = [10, 100, 1000, 5000];
const GATEWAYS: [usize; 3] = [50, 500, 5000];
const HTTP: ListenerPort = ListenerPort::tcp(80);

fn main() {
    divan::main();
}

fn object(kind: Kind, namespace: &str, name: &str, mut manifest: Value) -> Change {
    manifest["metadata"]["namespace"] = namespace.into();
    manifest["metadata"]["name"] = name.into();
    Change::Applied(Box::new(Object::decode(kind, &manifest).expect("it has a name")))
}

fn gateway(tenant: usize) -> ObjectKey {
    ObjectKey::new(format!("tenant-{tenant}"), "web")
}

fn route(tenant: usize, number: usize, edition: usize) -> Change {
    let name = format!("app-{number}");
    let rule = json!({"matches": [{"path": {"value": format!("/{edition}")}}], "backendRefs": [{"name": name, "port": 80}]});
    let spec = json!({"parentRefs": [{"name": "web"}], "hostnames": [format!("{name}.example.com")], "rules": [rule]});
    object(Kind::HttpRoute, &gateway(tenant).namespace, &name, json!({"spec": spec}))
}

fn endpoints(tenant: usize, number: usize, edition: usize) -> Change {
    let name = format!("app-{number}");
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": name}},
        "ports": [{"port": 8080}],
        "endpoints": (0..5).map(|at| json!({"addresses": [format!("10.0.{}.{at}", edition % 256)]})).collect::<Value>(),
    });
    object(Kind::EndpointSlice, &gateway(tenant).namespace, &name, slice)
}

/// Nothing is resolved yet. Each route has a hostname and a Service of its own.
fn cluster(gateways: usize, routes: usize) -> Translator {
    let (controller_name, namespace) = (CONTROLLER.into(), "berth".into());
    let mut translator = Translator::new(Settings {
        controller_name,
        namespace,
        cluster_domain: berth::base::names::CLUSTER_DOMAIN.into(),
        rate_limit_service: None,
        external_name_backends: false,
        local: None,
    });
    translator.apply(object(
        Kind::GatewayClass,
        "",
        "berth",
        json!({"spec": {"controllerName": CONTROLLER}}),
    ));
    for tenant in 0..gateways {
        let key = gateway(tenant);
        let spec = json!({"gatewayClassName": "berth", "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}]});
        translator.apply(object(Kind::Gateway, &key.namespace, &key.name, json!({"spec": spec})));
        for number in 0..routes {
            let service = json!({"spec": {"ports": [{"port": 80}]}});
            translator.apply(object(Kind::Service, &key.namespace, &format!("app-{number}"), service));
            translator.apply(endpoints(tenant, number, 0));
            translator.apply(route(tenant, number, 0));
        }
    }
    translator
}

fn resolved(gateways: usize, routes: usize) -> Translator {
    let mut translator = cluster(gateways, routes);
    (0..gateways).for_each(|tenant| drop(translator.resolve(&gateway(tenant), None)));
    translator
}

fn encode(translator: &mut Translator, routes: usize) {
    let config = translator.build(&gateway(0), &PortMap::from([(HTTP, 10080)]));
    assert_eq!(
        config.resources.len(),
        2 + 2 * routes,
        "a listener, its routes, and each backend with its endpoints"
    );
}

/// Applies one edit after another to the first Gateway, and does all that each calls for.
fn edit(bencher: Bencher, gateways: usize, routes: usize, change: fn(usize, usize, usize) -> Change) {
    let (mut translator, mut edition) = (resolved(gateways, routes), 0);
    encode(&mut translator, routes);
    let next = || {
        edition += 1;
        change(0, routes / 2, edition)
    };
    bencher.with_inputs(next).bench_local_values(|change| {
        let effects = translator.apply(change);
        assert_eq!(effects.gateways.len() + effects.endpoints.len(), 1);
        for gateway in effects.gateways {
            translator.resolve(&gateway, None);
            encode(&mut translator, routes);
        }
    });
}

#[bench(args = ROUTES, sample_count = 10)]
fn resolve_a_gateway_by_routes(bencher: Bencher, routes: usize) {
    bencher
        .with_inputs(|| cluster(1, routes))
        .bench_local_refs(|translator| translator.resolve(&gateway(0), None));
}

#[bench(args = ROUTES, sample_count = 10)]
fn encode_a_gateway_by_routes(bencher: Bencher, routes: usize) {
    bencher.with_inputs(|| resolved(1, routes)).bench_local_refs(|translator| encode(translator, routes));
}

#[bench(args = ROUTES)]
fn edit_a_route_by_routes(bencher: Bencher, routes: usize) {
    edit(bencher, 1, routes, route);
}

#[bench(args = ROUTES)]
fn change_endpoints_by_routes(bencher: Bencher, routes: usize) {
    edit(bencher, 1, routes, endpoints);
}

#[bench(args = GATEWAYS)]
fn edit_a_route_by_gateways(bencher: Bencher, gateways: usize) {
    edit(bencher, gateways, 2, route);
}

/// Finds a fleet and a port for one more Gateway.
#[bench(args = GATEWAYS)]
fn allocate_a_port_by_gateways(bencher: Bencher, gateways: usize) {
    let policy = Policy {
        dedicated: false,
        max_gateways: 250,
        gateways_per_namespace: 1000,
        range: 10_000..=29_999,
        budget: berth::translate::parameters::Parameters::default().port_budget(),
        host_network: false,
        service: true,
        behind_edge: false,
    };
    let mut ledger = Ledger::new(CONTROLLER.into(), Vec::new(), 0);
    for tenant in 0..gateways {
        let fleet = FleetId::Shared { class: "berth".into(), index: (tenant / policy.max_gateways) as u32 };
        let claim =
            Claim { fleet, port: 10_000 + (tenant % policy.max_gateways) as u16, state: ClaimState::Granted };
        let record = Record {
            controller: CONTROLLER.into(),
            class: "berth".into(),
            claims: [(HTTP, claim)].into(),
            other: None,
        };
        ledger.see_gateway(
            &gateway(tenant),
            Some(ObservedGateway { recorded: Recorded::Ours(record), created: "".into() }),
            0,
        );
    }
    let key = gateway(gateways);
    ledger.see_gateway(&key, Some(ObservedGateway { recorded: Recorded::Nothing, created: "".into() }), 0);
    let request = Request {
        key: &key,
        namespace: "berth",
        class: Some("berth"),
        claimant: Claimant::Ours(Wants {
            declared: &[HTTP],
            policy: Some(&policy),
            placeable: true,
            fits: &|_| true,
            destination: &ports::Destination::Anywhere,
            is_emptying: &|_| false,
        }),
        deleting: false,
        finalizer: true,
        annotation: None,
        progress: &[],
        schedule: ports::Schedule::default(),
    };
    bencher.bench_local(|| {
        let step = ports::plan(&ledger, &request).step;
        assert!(matches!(step, Some(ports::Step::Record { record: Some(_), .. })), "{step:?}");
    });
}
