//! Checks whether a way of delivering routes matches hostnames as Gateway API requires.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{probe, resources::Route, stage::Stage, way::Way};

/// Each route's backend differs from that of the last, which a request falls to if its own does not match.
const ROUTES: [(usize, &str); 3] = [(0, "shop.example.com"), (2, "*.example.org"), (1, "*")];

/// What is tried, its Host header, and the number of the route that must answer.
pub(super) const CASES: [(&str, &str, usize); 4] = [
    ("Host with a port", "shop.example.com:8080", 0),
    ("Host in upper case", "SHOP.example.com", 0),
    ("wildcard hostname", "a.b.example.org", 2),
    ("no hostname", "other.example.net", 1),
];

#[derive(Serialize)]
pub(super) struct Matching {
    pub way: Way,
    /// The cases that did not reach their route.
    pub missed: Vec<&'static str>,
}

pub(super) async fn check(stage: &Stage<'_>, way: Way) -> Result<Matching> {
    let routes = ROUTES.map(|(number, hostname)| Route { hostname: hostname.into(), ..stage.route(number) });
    let (proxy, _) = stage.start(way, &routes).await?;
    let mut missed = Vec::new();
    for (case, host, number) in CASES {
        if probe::answer(&proxy.request(host)).await? != stage.answer(number) {
            missed.push(case);
        }
    }
    proxy.stop();
    ensure!(way != Way::Table || missed.is_empty(), "these did not reach their route: {missed:?}");
    Ok(Matching { way, missed })
}
