//! Measures what a start and each kind of change cost Envoy, for one way of delivering routes and one size.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{
    probe::{self, Answer},
    resources::{Route, removal, update},
    server::{self, Step},
    stage::{Proxy, Stage},
    way::Way,
};
use crate::samples::Samples;

#[derive(Serialize)]
pub(super) struct Run {
    pub way: Way,
    pub routes: usize,
    pub start_seconds: f64,
    pub private_mib: f64,
    pub new_route: Cost,
    pub route_edit: Cost,
    /// It does not involve routes, so it is measured with the whole table alone.
    pub endpoint_change: Option<Cost>,
}

/// Medians for one change.
#[derive(Serialize)]
pub(super) struct Cost {
    pub ms: f64,
    pub cpu_ms: f64,
    pub bytes: usize,
}

struct Change {
    steps: Vec<Step>,
    hostname: String,
    before: Answer,
    after: Answer,
    /// Restores the Gateway, off the clock, so that every change meets the same size.
    undo: Vec<Step>,
}

pub(super) async fn run(stage: &Stage<'_>, way: Way, size: usize, changes: usize) -> Result<Run> {
    let routes: Vec<_> = (0..size).map(|number| stage.route(number)).collect();
    let (mut proxy, start) = stage.start(way, &routes).await?;
    let private_mib = proxy.idle().await?.private as f64 / f64::from(1 << 20);
    let gateway = Gateway { stage, way, routes };
    let new_route = cost(&mut proxy, changes, |turn| gateway.new_route(size + turn)).await?;
    let endpoint_change = match way {
        Way::Table => Some(cost(&mut proxy, changes, |_| gateway.endpoint_change()).await?),
        Way::Vhds | Way::Scoped => None,
    };
    // An edit needs a cluster with the other backend, which a Gateway of one route lacks.
    let spare = stage.route(2 * (size + changes) + 1);
    proxy.stream.play(vec![backend(&spare)]).await?;
    let route_edit = cost(&mut proxy, changes, |_| gateway.route_edit(&spare)).await?;
    proxy.stop();
    let start_seconds = start.as_secs_f64();
    Ok(Run { way, routes: size, start_seconds, private_mib, new_route, route_edit, endpoint_change })
}

/// Polling costs Envoy CPU too, so changes take turns: one is timed, and the next has its CPU counted.
async fn cost(proxy: &mut Proxy, changes: usize, make: impl Fn(usize) -> Change) -> Result<Cost> {
    let (mut times, mut cpu, mut sizes) = (Samples::default(), Samples::default(), Vec::new());
    for turn in 0..2 * changes {
        let Change { steps, hostname, before, after, undo } = make(turn);
        let request = proxy.request(&hostname);
        sizes.push(server::bytes(&steps));
        let answer = probe::answer(&request).await?;
        ensure!(answer == before, "{request} got {answer:?} before the change, not {before:?}");
        let at_rest = proxy.idle().await?;
        if turn % 2 == 0 {
            let seen = probe::watch(request.clone(), before.clone(), after.clone());
            let start = Instant::now();
            proxy.stream.play(steps).await?;
            times.push(seen.await?? - start);
        } else {
            proxy.stream.play(steps).await?;
            cpu.push(proxy.idle().await?.cpu - at_rest.cpu);
            probe::watch(request.clone(), before.clone(), after.clone()).await??;
        }
        proxy.stream.play(undo).await?;
        proxy.idle().await?;
        probe::watch(request, after, before).await??;
    }
    sizes.sort_unstable();
    Ok(Cost { ms: times.median(), cpu_ms: cpu.median(), bytes: sizes[changes] })
}

fn backend(route: &Route) -> Step {
    vec![update([route.cluster()]), update([route.endpoints()])]
}

struct Gateway<'a> {
    stage: &'a Stage<'a>,
    way: Way,
    routes: Vec<Route>,
}

impl Gateway<'_> {
    fn new_route(&self, number: usize) -> Change {
        let (way, new) = (self.way, [self.stage.route(number)]);
        Change {
            steps: vec![backend(&new[0]), way.add(&[&self.routes[..], &new].concat(), &new)],
            hostname: new[0].hostname.clone(),
            before: Answer::NotFound,
            after: self.stage.answer(number),
            undo: vec![way.remove(&self.routes, &new[0]), vec![removal(new[0].cluster())]],
        }
    }

    fn endpoint_change(&self) -> Change {
        let moved = Route { endpoint: self.stage.backend(1).address(), ..self.routes[0].clone() };
        self.flip(vec![update([moved.endpoints()])], vec![update([self.routes[0].endpoints()])])
    }

    fn route_edit(&self, spare: &Route) -> Change {
        let mut edited = self.routes.clone();
        edited[0].target = spare.number;
        self.flip(self.way.edit(&edited, &edited[..1]), self.way.edit(&self.routes, &self.routes[..1]))
    }

    /// Takes the first route to the other backend.
    fn flip(&self, step: Step, undo: Step) -> Change {
        Change {
            steps: vec![step],
            hostname: self.routes[0].hostname.clone(),
            before: self.stage.answer(0),
            after: self.stage.answer(1),
            undo: vec![undo],
        }
    }
}
