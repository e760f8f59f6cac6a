//! What an edge costs among few Gateways and among thousands, with real Envoys.
//!
//! Each tenant has a namespace, a certificate, a Gateway on ports 80 and 443, and a route with four hostnames. The
//! edge and the newest fleet have an Envoy each. The older fleets have none, which makes no difference to the edge.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_testbed::{
    Authority, Backend, Bed, Envoy, NAMESPACE, Replica, Request, ServiceProxy, Usage, Value, gateway,
    http_route, json, within,
};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::time::sleep;

use crate::{
    count::count,
    progress,
    samples::Samples,
    table::{Table, figure},
};

const CLASS: &str = "berth-edge";
const EDGE: &str = "berth-edge:edge";
/// The class's default.
const GATEWAYS_PER_FLEET: usize = 250;
/// As Berth runs its Envoys.
const FLAGS: [&str; 3] = ["--ignore-unknown-dynamic-fields", "--concurrency", "4"];
const WRITES_AT_ONCE: usize = 8;
const CONNECTIONS: usize = 4;
const ROUNDS: usize = 5;
const POLL: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_mins(20);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The numbers of Gateways to measure at, the timed ones included. Each is compared with the first
    #[arg(long, value_delimiter = ',', default_value = "50,5000", value_parser = count(2..=100_000))]
    gateways: Vec<usize>,
    /// New tenants that are timed at each size
    #[arg(long, default_value_t = 20, value_parser = count(1..=200))]
    changes: usize,
    /// Requests on each connection, in each round of the CPU's measurement
    #[arg(long, default_value_t = 2000, value_parser = count(1..=100_000))]
    requests: usize,
}

fn hostnames(namespace: &str) -> [String; 4] {
    ["www", "api", "cdn", "admin"].map(|name| format!("{name}.{namespace}.example.com"))
}

struct Site<'a> {
    bed: &'a Bed,
    replica: Replica,
    proxy: ServiceProxy,
    authority: Authority,
    backend: Backend,
    edge: Envoy,
    /// The newest fleet, and its Envoy.
    fleet: Option<(String, Envoy)>,
    tenants: usize,
}

impl<'a> Site<'a> {
    async fn start(bed: &'a Bed) -> Self {
        for class in ["berth", CLASS] {
            bed.class(class, json!({})).await;
        }
        bed.patch("EnvoyProxy", &format!("{NAMESPACE}/{CLASS}"), json!({"spec": {"edge": {}}})).await;
        bed.start_load_balancer();
        let (proxy, replica) = (bed.start_service_proxy(), bed.start_replicas(1).await.remove(0));
        let (authority, backend) = (Authority::new("tenants"), bed.start_backend("app").await);
        let edge = start_envoy(bed, &proxy, EDGE).await;
        Self { bed, replica, proxy, authority, backend, edge, fleet: None, tenants: 0 }
    }

    /// The certificate, the Gateway and the route. Only a tenant that is asked for an answer has the route's Service.
    fn manifests(&self, namespace: &str, class: &str) -> [Value; 3] {
        let (key, hostnames) = (format!("{namespace}/web"), hostnames(namespace));
        let mut web = gateway(&key, class, &[80]);
        let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "cert"}]}});
        web["spec"]["listeners"] = json!([web["spec"]["listeners"][0], https]);
        let mut route = http_route(&key, "web", "web");
        route["spec"]["hostnames"] = json!(hostnames);
        let certificate = self.authority.issue(&hostnames.each_ref().map(String::as_str));
        [certificate.secret(&format!("{namespace}/cert")), web, route]
    }

    async fn add_backend(&self, namespace: &str) {
        let key = format!("{namespace}/web");
        self.bed.apply(Backend::service(&key)).await;
        self.bed.apply(Backend::endpoint_slice(&key, &[&self.backend])).await;
    }

    fn request(&self, namespace: &str) -> Request {
        self.edge.request(10443).tls(&hostnames(namespace)[0], &self.authority.pem())
    }

    /// Adds tenants until there are this many, and gives the fleet of the next one an Envoy.
    async fn grow(&mut self, tenants: usize) -> Result<()> {
        let add = async |tenant: usize| {
            progress::count("tenants", tenant, tenants);
            for manifest in self.manifests(&format!("tenant-{tenant}"), CLASS) {
                self.bed.try_apply(manifest).await?;
            }
            anyhow::Ok(())
        };
        stream::iter(self.tenants..tenants).map(add).buffered(WRITES_AT_ONCE).try_collect::<()>().await?;
        self.tenants = self.tenants.max(tenants);
        let name = format!("{CLASS}:{}", self.tenants / GATEWAYS_PER_FLEET);
        if self.fleet.as_ref().is_none_or(|(held, _)| *held != name) {
            let envoy = start_envoy(self.bed, &self.proxy, &name).await;
            self.fleet.replace((name, envoy)).inspect(|(_, old)| old.kill());
        }
        self.calm().await
    }

    fn envoy(&self) -> &Envoy {
        &self.fleet.as_ref().expect("the site has grown").1
    }

    async fn calm(&self) -> Result<()> {
        within(PATIENCE, "the replica to calm down", async || {
            let before = Usage::of(self.replica.pid())?.cpu;
            sleep(Duration::from_secs(1)).await;
            let used = Usage::of(self.replica.pid())?.cpu - before;
            progress::count(
                "waiting for the replica, which uses this share of a core",
                used.as_millis() as usize / 10,
                100,
            );
            ensure!(used < Duration::from_millis(80), "it uses {used:?} a second");
            Ok(())
        })
        .await
    }

    /// From before the first of its three objects is created until a new connection gets a 200.
    async fn time_new_tenant(&mut self) -> Result<Duration> {
        let namespace = format!("tenant-{}", self.tenants);
        self.tenants += 1;
        self.add_backend(&namespace).await;
        let (manifests, request) = (self.manifests(&namespace, CLASS), self.request(&namespace));
        let start = Instant::now();
        for manifest in manifests {
            self.bed.try_apply(manifest).await?;
        }
        while !request.send().await.is_ok_and(|answer| answer.status == 200) {
            ensure!(start.elapsed() < Duration::from_mins(2), "{namespace} is not served");
            sleep(POLL).await;
        }
        let took = start.elapsed();
        self.bed.programmed(&format!("{namespace}/web")).await;
        Ok(took)
    }

    /// How many updates the edge gets while a tenant's route and endpoints change.
    async fn updates_for_edits(&self, namespace: &str) -> Result<u64> {
        let updates = async || -> u64 {
            let stats = self.edge.stats().await.into_iter();
            stats.filter(|(name, _)| name.ends_with(".update_attempt")).map(|(_, count)| count).sum()
        };
        let table = async || {
            self.edge.admin("/config_dump?resource=dynamic_route_configs&mask=last_updated").await.text()
        };
        let (key, before, routes) = (format!("{namespace}/web"), updates().await, table().await);
        let other = self.bed.start_backend("other").await;
        self.bed.apply(Backend::endpoint_slice(&key, &[&other])).await;
        self.request(namespace).reaches("other").await;
        let redirect = json!({"type": "RequestRedirect", "requestRedirect": {"statusCode": 301}});
        self.bed.try_patch("HTTPRoute", &key, json!({"spec": {"rules": [{"filters": [redirect]}]}})).await?;
        self.request(namespace).answers(301).await;
        self.calm().await?;
        Ok(updates().await - before + u64::from(table().await != routes))
    }
}

async fn start_envoy(bed: &Bed, proxy: &ServiceProxy, fleet: &str) -> Envoy {
    let envoy = bed.add_envoy();
    envoy.start(&bed.bootstrap(&envoy, fleet).await, &FLAGS).await;
    envoy.ready().await;
    proxy.add(fleet, &envoy);
    envoy
}

/// The CPU time that `envoys` spend on each request, on kept connections.
async fn cost_of(request: &Request, requests: usize, envoys: &[&Envoy]) -> Result<Duration> {
    let cpu = || envoys.iter().map(|envoy| Ok(Usage::of(envoy.pid())?.cpu)).sum::<Result<Duration>>();
    let mut connections = try_join_all((0..CONNECTIONS).map(|_| request.connect())).await?;
    let before = cpu()?;
    try_join_all(connections.iter_mut().map(async |connection| {
        for _ in 0..requests {
            connection.send(request).await?.ok()?;
        }
        anyhow::Ok(())
    }))
    .await?;
    Ok((cpu()? - before) / (CONNECTIONS * requests) as u32)
}

async fn measure(bed: &Bed, args: &Args) -> Result<Table> {
    let mut site = Site::start(bed).await;
    site.add_backend("direct").await;
    try_join_all(site.manifests("direct", "berth").map(|manifest| bed.try_apply(manifest))).await?;
    let alone = start_envoy(bed, &site.proxy, "berth:0").await;
    let direct = alone.request(bed.target_port("direct/web", 443).await);
    let direct = direct.tls(&hostnames("direct")[0], &site.authority.pem());
    direct.reaches("app").await;

    let mut table = Table::new([
        "Gateways",
        "new tenant, median ms",
        "worst",
        "against the first",
        "edge's private MiB",
        "updates for edits",
        "request's CPU, µs",
        "without the edge",
        "ratio",
    ]);
    let mut first = None;
    for &gateways in &args.gateways {
        site.grow(gateways.saturating_sub(args.changes).max(1)).await?;
        let mut times = Samples::default();
        for _ in 0..args.changes {
            site.grow(site.tenants).await?;
            times.push(site.time_new_tenant().await?);
        }
        let newest = format!("tenant-{}", site.tenants - 1);
        let [mut behind, mut without] = <[Samples; 2]>::default();
        for _ in 0..ROUNDS {
            behind.push(cost_of(&site.request(&newest), args.requests, &[&site.edge, site.envoy()]).await?);
            without.push(cost_of(&direct, args.requests, &[&alone]).await?);
        }
        let private = Usage::of(site.edge.pid())?.private as f64 / f64::from(1 << 20);
        let updates = site.updates_for_edits(&newest).await?;
        let (median, behind, without) = (times.median(), behind.median() * 1e3, without.median() * 1e3);
        let growth = median / *first.get_or_insert(median);
        let figures =
            [median, times.worst(), growth, private, updates as f64, behind, without, behind / without];
        table.row([site.tenants.to_string()].into_iter().chain(figures.map(figure)));
        progress::say(format_args!("so far:\n{table}"));
    }
    Ok(table)
}

pub(crate) fn run(args: &Args) -> Result<()> {
    // Each Service's ports take a descriptor each here.
    crate::raise_descriptor_limit()?;
    Bed::options().run_main("An edge among few Gateways and among many", async |bed| {
        println!("{}", measure(bed, args).await.unwrap_or_else(|error| panic!("{error:#}")));
    });
    Ok(())
}
