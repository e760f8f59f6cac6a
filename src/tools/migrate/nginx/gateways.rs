//! Gives each host its listeners, on Gateways in the namespace that owns the host.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use super::{Context, hosts::Host};
use crate::{
    api::Kind,
    base::key::ObjectKey,
    tools::migrate::output::{Output, fitted, target},
};

/// A Gateway may have 64 listeners, and a host has up to two.
const HOSTS_PER_GATEWAY: usize = 32;

/// The listeners of one host.
pub(super) struct Parent {
    gateway: ObjectKey,
    pub plain: String,
    /// The one on port 443.
    pub secure: Option<String>,
}

impl Parent {
    /// A `parentRefs` for a route in `namespace`.
    pub(super) fn references<'a>(
        &self,
        namespace: &str,
        listeners: impl IntoIterator<Item = &'a String>,
    ) -> Value {
        let elsewhere = Some(&self.gateway.namespace).filter(|own| ***own != *namespace);
        let reference =
            |listener| json!({"namespace": elsewhere, "name": self.gateway.name, "sectionName": listener});
        listeners.into_iter().map(reference).collect()
    }
}

/// `defaults` is the BackendTrafficPolicy of a route that has none of its own.
pub(super) fn write<'h, 'a>(
    hosts: &'h [Host<'a>],
    defaults: &Value,
    cx: &Context,
    output: &mut Output,
) -> Vec<(&'h Host<'a>, Parent)> {
    // cert-manager has one issuer for all of a Gateway's listeners.
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        groups.entry((&host.owner().source.key.namespace, &host.owner().issuer)).or_default().push(host);
    }
    let mut parents = Vec::new();
    for ((namespace, issuer), hosts) in &groups {
        for hosts in hosts.chunks(HOSTS_PER_GATEWAY) {
            let (source, key) = (hosts[0].owner().source, output.new_key(namespace, "ingress"));
            let mut all = Vec::new();
            for host in hosts {
                parents.push((*host, listeners(host, &key, &mut all, output)));
            }
            let gateway = output.add(
                source,
                Kind::Gateway,
                &key,
                json!({"gatewayClassName": cx.class, "listeners": all}),
            );
            if !issuer.is_empty() {
                gateway["metadata"]["annotations"] = issuer.iter().copied().collect();
            }
            let mut traffic = defaults.clone();
            traffic["targetRefs"] = target(Kind::Gateway, &key.name);
            output.add(source, Kind::BackendTrafficPolicy, &key, traffic);
            if let Some(value) =
                cx.controller.hsts().filter(|_| hosts.iter().any(|host| host.certificate().is_some()))
            {
                let headers = json!({"lateResponseHeaders": {"set": [{"name": "Strict-Transport-Security", "value": value}]}});
                let secure = json!({"targetRefs": target(Kind::Gateway, &key.name), "headers": headers});
                output.add(source, Kind::ClientTrafficPolicy, &key, secure);
            }
        }
    }
    if cx.is_on_edge() {
        report_names_under_wildcards(hosts, output);
    }
    parents
}

fn listeners(host: &Host, gateway: &ObjectKey, all: &mut Vec<Value>, output: &mut Output) -> Parent {
    let sharing: BTreeSet<_> = host.ingresses.iter().map(|ingress| &ingress.source.key.namespace).collect();
    let among = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": sharing});
    let allowed = json!({"namespaces": {"from": "Selector", "selector": {"matchExpressions": [among]}}});
    let (allowed, hostname) =
        ((sharing.len() > 1).then_some(allowed), Some(&host.name).filter(|it| !it.is_empty()));
    let mut add = |protocol: &str, port: u16, tls: Option<Value>| {
        let name = fitted(format!("{}-{}", protocol.to_lowercase(), host.name).trim_end_matches('-'), "");
        all.push(json!({"name": name, "hostname": hostname, "port": port, "protocol": protocol, "tls": tls, "allowedRoutes": allowed}));
        name
    };
    let plain = add("HTTP", 80, None);
    let secure = match (host.passthrough(), host.certificate()) {
        (Some(_), _) => Some(add("TLS", 443, Some(json!({"mode": "Passthrough"})))),
        (None, Some(secret)) => {
            output.grant(host.owner().source, Kind::Gateway, &gateway.namespace, Kind::Secret, secret);
            let elsewhere = Some(&secret.namespace).filter(|it| **it != gateway.namespace);
            Some(add(
                "HTTPS",
                443,
                Some(json!({"certificateRefs": [{"namespace": elsewhere, "name": secret.name}]})),
            ))
        }
        (None, None) => None,
    };
    Parent { gateway: gateway.clone(), plain, secure }
}

/// On the edge a wildcard covers every name below it, and nginx has no such rule.
fn report_names_under_wildcards(hosts: &[Host], output: &mut Output) {
    let wildcards: HashMap<_, _> =
        hosts.iter().filter_map(|it| Some((it.name.strip_prefix('*')?, it.owner().source))).collect();
    for host in hosts {
        let own = host.owner().source;
        let mut above = host.name.match_indices('.').filter_map(|(at, _)| wildcards.get(&host.name[at..]));
        if let Some(other) = above.find(|other| other.key.namespace != own.key.namespace) {
            let message = format!(
                "{} is under the wildcard of Ingress {}: on the edge, an operator must give it to this namespace with a HostnameClaim",
                host.name, other.key
            );
            output.problems.push(own.error("spec.rules", message));
        }
    }
}
