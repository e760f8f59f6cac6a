//! Answers the operators' requests that `guard` has let through, with `wire`'s types as JSON.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

use super::wire::{self, Account, Config, PastRejection, Printed, Quarantined, Stream};
use crate::{
    base::{
        fleet::{FleetId, NodeId},
        key::ObjectKey,
    },
    controller::inspector::{Configuration, Inspector},
    replica::{lease::Roster, report},
    translate::envoy::{Resource, ResourceKind, print},
};

pub struct Endpoint {
    pub engine: Inspector,
    pub roster: watch::Receiver<Option<Roster>>,
    pub envoys: report::ReportStore,
    pub quarantine: Duration,
}

type Answer = Result<Response, (StatusCode, String)>;

impl Endpoint {
    pub fn router(self) -> Router {
        Router::new()
            .route(wire::ACCOUNT_PATH, get(account))
            .route(wire::QUARANTINE_PATH, get(quarantine))
            .route(&format!("{}/{{namespace}}/{{name}}", wire::CONFIG_PATH), get(config))
            .with_state(Arc::new(self))
    }
}

fn unsynced() -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, "it has not synced yet".to_owned())
}

/// Answers are made one at a time and off the threads that serve Envoys, so inspection takes one core at most.
async fn answer<T: Serialize>(make: impl FnOnce() -> T + Send + 'static) -> Answer {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let made = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Json(make()).into_response()
    });
    made.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

async fn account(State(endpoint): State<Arc<Endpoint>>) -> Answer {
    let served = endpoint.engine.stamps().await.unwrap_or_default();
    answer(move || {
        let mut stamps = BTreeMap::<FleetId, BTreeMap<ObjectKey, u64>>::new();
        for (fleet, gateway, stamp) in served {
            stamps.entry(fleet).or_default().insert(gateway, stamp);
        }
        let roster = endpoint.roster.borrow().clone().unwrap_or_default();
        let streams: Vec<Stream> =
            endpoint.envoys.each(|node, envoy| stream(node, envoy, stamps.get(&node.fleet)));
        let members = stamps.into_iter().map(|(fleet, stamps)| (fleet, stamps.into_keys().collect()));
        let (edges, mut fleets): (BTreeMap<_, Vec<_>>, BTreeMap<_, _>) =
            members.partition(|(fleet, _)| matches!(fleet, FleetId::Edge(_)));
        let served = edges.iter().filter(|(edge, _)| streams.iter().any(|it| it.node.fleet == **edge));
        fleets.extend(served.map(|(edge, gateways)| (edge.clone(), gateways.clone())));
        Account {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ring: roster.ring().into_keys().collect(),
            leader: roster.leader,
            streams,
            fleets,
            edges,
        }
    })
    .await
}

fn stream(node: &NodeId, envoy: &report::Envoy, stamps: Option<&BTreeMap<ObjectKey, u64>>) -> Stream {
    let is_behind = |(gateway, stamp): &(&ObjectKey, &u64)| {
        envoy
            .gateways
            .get(gateway)
            .is_none_or(|held| held.stamp != Some(**stamp) || !held.rejections.is_empty())
    };
    Stream {
        node: node.clone(),
        connected: wire::time(envoy.connected),
        ready: envoy.ready,
        behind: stamps.into_iter().flatten().filter(is_behind).map(|(gateway, _)| gateway.clone()).collect(),
        rejections: envoy.gateways.values().flat_map(|held| held.rejections.iter().cloned()).collect(),
        last_rejection: (envoy.last_rejection.clone())
            .map(|(at, rejection)| PastRejection { time: wire::time(at), rejection }),
    }
}

async fn quarantine(State(endpoint): State<Arc<Endpoint>>) -> Answer {
    let released = endpoint.engine.quarantined().await.ok_or_else(unsynced)?;
    answer(move || {
        let ports = released.into_iter().map(|(slot, released)| {
            let until =
                wire::time(SystemTime::UNIX_EPOCH + Duration::from_secs(released.at) + endpoint.quarantine);
            Quarantined { slot, gateway: released.gateway, listener: released.listener, until }
        });
        ports.collect::<Vec<_>>()
    })
    .await
}

async fn config(
    State(endpoint): State<Arc<Endpoint>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Answer {
    /// As a request meets them.
    const ORDER: [ResourceKind; ResourceKind::ALL.len()] = {
        use ResourceKind::*;
        [Listener, Secret, Filter, Routes, Cluster, Endpoints]
    };
    let gateway = ObjectKey::new(namespace, name);
    let configuration = endpoint.engine.configuration(gateway.clone()).await.ok_or_else(unsynced)?;
    let Configuration { fleet, served, mut resources } =
        configuration.map_err(|cause| (StatusCode::UNPROCESSABLE_ENTITY, cause.to_string()))?;
    answer(move || {
        resources.sort_by_key(|each| (ORDER.iter().position(|kind| *kind == each.kind), each.name.clone()));
        let printed = |resource: &Resource| Printed {
            kind: resource.kind,
            name: resource.name.clone(),
            version: resource.version.to_string(),
            resource: print::without_header_values(resource),
        };
        Config { gateway, fleet, served, resources: resources.iter().map(printed).collect() }
    })
    .await
}
