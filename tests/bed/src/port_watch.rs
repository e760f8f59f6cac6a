//! Follows every version of every Gateway, so that a port that moved or was granted twice is noticed even if that
//! was put right a moment later.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::ensure;
use futures::StreamExt;
use kube::{
    api::{Api, ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::Value;

use crate::{Bed, Claim, Record, process::lock, wait::eventually};

/// Only for a test in which no Gateway changes its class.
pub struct PortWatch(Arc<Mutex<History>>);

#[derive(Default)]
struct History {
    /// By Gateway, then by listener port. A Gateway whose status was wiped keeps its entry.
    granted: BTreeMap<String, BTreeMap<String, Claim>>,
    faults: Vec<String>,
}

fn key(gateway: &Value) -> String {
    let part = |name| gateway["metadata"][name].as_str().unwrap_or_default();
    format!("{}/{}", part("namespace"), part("name"))
}

impl History {
    fn see(&mut self, gateway: &str, record: Record) {
        let before = self.granted.remove(gateway).unwrap_or_default();
        for (listener, claim) in &record.claims {
            if let Some(old) =
                before.get(listener).filter(|old| (&old.fleet, old.port) != (&claim.fleet, claim.port))
            {
                self.faults.push(format!("{listener} of {gateway} moved from {old:?} to {claim:?}"));
            }
        }
        let mut granted = record.claims;
        granted.retain(|_, claim| claim.state == "granted");
        for (listener, claim) in &granted {
            let transport = |listener: &str| listener.starts_with("UDP");
            let same =
                |(other, held): (&String, &Claim)| held == claim && transport(other) == transport(listener);
            for (holder, _) in self.granted.iter().filter(|(_, claims)| claims.iter().any(same)) {
                self.faults.push(format!("{claim:?} is both {holder}'s and {gateway}'s"));
            }
        }
        self.granted.insert(gateway.to_owned(), granted);
    }
}

impl PortWatch {
    /// How many Gateways have been seen with a record, and how many of those with a granted port.
    pub fn progress(&self) -> (usize, usize) {
        let history = lock(&self.0);
        (history.granted.len(), history.granted.values().filter(|claims| !claims.is_empty()).count())
    }

    /// Waits until it has seen each Gateway's present record, and fails the test if it ever saw a fault.
    pub async fn assert_no_fault(&self, bed: &Bed) {
        eventually("the watch of ports to catch up", async || {
            for gateway in bed.try_list("Gateway").await? {
                let Ok(record) = Record::settled(&gateway) else { continue };
                let key = key(&gateway);
                ensure!(lock(&self.0).granted.get(&key) == Some(&record.claims), "it is behind on {key}");
            }
            Ok(())
        })
        .await;
        let faults = &lock(&self.0).faults;
        assert!(faults.is_empty(), "{faults:#?}");
    }
}

impl Bed {
    pub fn watch_ports(&self) -> PortWatch {
        let kind =
            ApiResource::from_gvk(&GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", "Gateway"));
        let kind = ApiResource { plural: "gateways".into(), ..kind };
        let gateways = Api::<DynamicObject>::all_with(self.client(), &kind);
        let history = Arc::new(Mutex::new(History::default()));
        let watch = PortWatch(history.clone());
        tokio::spawn(watcher(gateways, watcher::Config::default()).default_backoff().for_each(
            move |event| {
                match event {
                    Ok(watcher::Event::Apply(gateway) | watcher::Event::InitApply(gateway)) => {
                        let gateway = serde_json::json!(gateway);
                        if let Ok(record) = Record::of(&gateway) {
                            lock(&history).see(&key(&gateway), record);
                        }
                    }
                    Ok(watcher::Event::Delete(gateway)) => {
                        drop(lock(&history).granted.remove(&key(&serde_json::json!(gateway))))
                    }
                    _ => {}
                }
                async {}
            },
        ));
        watch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(history: &[(&str, &str)]) -> usize {
        let mut seen = History::default();
        for (gateway, claims) in history {
            seen.see(gateway, format!("v1 controller=c class=k {claims}").parse().unwrap());
        }
        seen.faults.len()
    }

    #[test]
    fn a_granted_port_may_neither_move_nor_be_shared_but_a_pending_one_may() {
        let granted = "TCP/80=k:0,1,granted";
        assert_eq!(faults(&[("a", granted), ("a", "TCP/80=k:0,2,pending")]), 1);
        assert_eq!(faults(&[("a", granted), ("b", "TCP/81=k:0,1,granted")]), 1);
        assert_eq!(
            faults(&[("a", granted), ("b", "TCP/80=k:0,1,pending"), ("b", "TCP/80=k:0,2,granted")]),
            0
        );
        assert_eq!(
            faults(&[("a", granted), ("b", "UDP/80=k:0,1,granted"), ("c", "TCP/80=k:1,1,granted")]),
            0
        );
    }
}
