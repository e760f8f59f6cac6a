//! Reads from an Envoy's admin interface the resources that it holds, without the times at which they came.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::Result;
use berth_testbed::{Envoy, Value};

/// A list in the dump, the type of its entries, and where each has its resource.
const LISTS: [(&str, &str, &str); 9] = [
    ("dynamic_listeners", "listener", "/active_state/listener"),
    ("dynamic_listeners", "warming-listener", "/warming_state/listener"),
    ("dynamic_listeners", "draining-listener", "/draining_state/listener"),
    ("dynamic_route_configs", "routes", "/route_config"),
    ("dynamic_active_clusters", "cluster", "/cluster"),
    ("dynamic_warming_clusters", "warming-cluster", "/cluster"),
    ("dynamic_endpoint_configs", "endpoints", "/endpoint_config"),
    ("dynamic_active_secrets", "secret", "/secret"),
    ("dynamic_warming_secrets", "warming-secret", "/secret"),
];

/// Envoy lists the credentials that it reads from files among the dynamic secrets.
const BOOTSTRAPS_OWN: [&str; 2] = ["berth_xds_certificate", "berth_xds_authority"];

/// Less the line that Berth may put after a certificate, to have Envoy judge it afresh.
fn canonical(mut resource: Value) -> String {
    if let Some(Value::String(chain)) =
        resource.pointer_mut("/tls_certificate/certificate_chain/inline_string")
    {
        chain.truncate(chain.rfind("-----").unwrap_or(chain.len()));
    }
    resource.sort_all_objects();
    resource.to_string()
}

/// Each as JSON text, by `TYPE NAME`. Envoy has redacted the private keys.
pub(super) async fn resources(envoy: &Envoy) -> Result<BTreeMap<String, String>> {
    let dump = envoy.try_admin("GET", "/config_dump?include_eds").await?.ok()?;
    let dump: Value = serde_json::from_slice(&dump.body)?;
    let mut resources = BTreeMap::new();
    for section in dump["configs"].as_array().into_iter().flatten() {
        for (list, kind, pointer) in LISTS {
            for resource in
                section[list].as_array().into_iter().flatten().filter_map(|entry| entry.pointer(pointer))
            {
                let name =
                    resource["name"].as_str().or(resource["cluster_name"].as_str()).unwrap_or_default();
                if !BOOTSTRAPS_OWN.contains(&name) {
                    resources.insert(format!("{kind} {name}"), canonical(resource.clone()));
                }
            }
        }
    }
    Ok(resources)
}

pub(super) fn digest(text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
