//! How long one tenant's route change takes to reach Envoy and its status while another tenant churns.
//!
//! In a control round the same churn goes to routes that are not Berth's, which shows what the API server
//! and the shared cores cost. The three kinds of round alternate, so that a slow spell of the machine falls
//! on all. A change's clock starts at the API server's reply.

use std::time::{Duration, Instant};

use berth_testbed::{Bed, Envoy, Value, http_route, json};
use futures::StreamExt;
use kube::{
    api::{Api, ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::{
    samples::Samples,
    table::{Table, figure},
};

const EDITS_PER_SECOND: u32 = 100;
const NOISY_ROUTES: usize = 100;
const BETWEEN_CHANGES: Duration = Duration::from_millis(150);
const POLL: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Rounds of each kind
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Changes in each round
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    changes: u16,
}

fn rules(path: &str, mark: usize) -> Value {
    let set = json!({"set": [{"name": "mark", "value": mark.to_string()}]});
    json!({"spec": {"rules": [{
        "matches": [{"path": {"value": path}}],
        "filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": set}],
        "backendRefs": [{"name": "web", "port": 80}],
    }]}})
}

#[derive(Default)]
struct Rounds {
    served: Samples,
    status: Samples,
    noisy_edits: usize,
    elapsed: Duration,
}

struct Quiet<'a> {
    bed: &'a Bed,
    envoy: Envoy,
    port: u16,
    marks: usize,
    changes: u16,
}

impl Quiet<'_> {
    async fn round(&mut self, samples: &mut Rounds) {
        let kind =
            ApiResource::from_gvk(&GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", "HTTPRoute"));
        let routes: Api<DynamicObject> = Api::namespaced_with(self.bed.client(), "quiet", &kind);
        let mut events = watcher(routes, watcher::Config::default()).applied_objects().boxed();
        events.next().await.expect("the route").expect("the route");
        let request = self.envoy.request(self.port);
        let mut connection = request.connect().await.expect("a connection to Envoy");
        for _ in 0..self.changes {
            sleep(BETWEEN_CHANGES).await;
            self.marks += 1;
            let route = self.bed.patch("HTTPRoute", "quiet/web", rules("/", self.marks)).await;
            let (start, mark) = (Instant::now(), self.marks.to_string());
            let served = async {
                loop {
                    let echo = connection
                        .send(&request)
                        .await
                        .and_then(|it| it.echo())
                        .expect("the backend's answer");
                    if echo.headers.get("mark") == Some(&mark) {
                        return start.elapsed();
                    }
                    sleep(POLL).await;
                }
            };
            let status = async {
                loop {
                    if let Some(Ok(seen)) = events.next().await
                        && seen.data["status"]["parents"][0]["conditions"][0]["observedGeneration"]
                            == route["metadata"]["generation"]
                    {
                        return start.elapsed();
                    }
                }
            };
            let (served, status) =
                timeout(PATIENCE, async { tokio::join!(served, status) }).await.expect("the change");
            samples.served.push(served);
            samples.status.push(status);
        }
    }
}

/// Edits at a fixed rate until it is dropped, without waiting for one edit before it sends the next.
async fn churn(bed: &Bed, namespace: &str, done: &mut usize) {
    let mut ticks = interval(Duration::from_secs(1) / EDITS_PER_SECOND);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
    let first = *done;
    let edit = async |n: usize| {
        let route = n % NOISY_ROUTES;
        bed.patch("HTTPRoute", &format!("{namespace}/r{route}"), rules(&format!("/{route}"), n)).await;
    };
    let ticks = tokio_stream::wrappers::IntervalStream::new(ticks).enumerate();
    let mut edits = std::pin::pin!(ticks.map(|(n, _)| edit(first + n)).buffer_unordered(NOISY_ROUTES / 2));
    while edits.next().await.is_some() {
        *done += 1;
    }
}

pub(crate) fn run(args: &Args) {
    Bed::options().run_main("One tenant's propagation time while another churns", async |bed| {
        bed.class("berth", json!({})).await;
        bed.start_replicas(1).await;
        bed.tenant("quiet/web", "berth").await;
        bed.tenant("noisy/web", "berth").await;
        bed.namespace("foreign").await;
        for route in 0..NOISY_ROUTES {
            for namespace in ["noisy", "foreign"] {
                bed.apply(http_route(&format!("{namespace}/r{route}"), "web", "web")).await;
            }
        }
        let envoy = bed.add_envoy();
        envoy.start(&bed.bootstrap(&envoy, "berth:0").await, &["--ignore-unknown-dynamic-fields"]).await;
        envoy.ready().await;
        let mut tenant = Quiet { bed, envoy, port: bed.target_port("quiet/web", 80).await, marks: 0, changes: args.changes };
        let [mut quiet, mut control, mut busy] = <[Rounds; 3]>::default();
        for _ in 0..args.rounds {
            bed.at_rest().await;
            tenant.round(&mut quiet).await;
            for (namespace, samples) in [("foreign", &mut control), ("noisy", &mut busy)] {
                bed.at_rest().await;
                let (start, mut edits) = (Instant::now(), samples.noisy_edits);
                tokio::select! { () = tenant.round(samples) => {}, () = churn(bed, namespace, &mut edits) => {} }
                (samples.noisy_edits, samples.elapsed) = (edits, samples.elapsed + start.elapsed());
            }
        }

        let rate = busy.noisy_edits as f64 / busy.elapsed.as_secs_f64();
        let changes = u32::from(args.rounds) * u32::from(args.changes);
        println!("{changes} changes each; the other namespace made {rate:.0} edits a second\n");
        let mut table = Table::new(["ms", "quiet", "control", "busy", "busy / quiet"]);
        let measures = [
            ("served", [quiet.served, control.served, busy.served]),
            ("status", [quiet.status, control.status, busy.status]),
        ];
        for (name, rounds) in measures {
            for (statistic, percentile) in [("median", 50.0), ("90th percentile", 90.0)] {
                let [quiet, control, busy] = rounds.each_ref().map(|it| it.percentile(percentile));
                let figures = [quiet, control, busy, busy / quiet].map(figure);
                table.row([format!("{name}, {statistic}")].into_iter().chain(figures));
            }
        }
        println!("{table}");
    });
}
