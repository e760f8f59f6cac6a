//! Splits the filter chain of a TCPRoute or a TLSRoute into chains that serve only the allowed source
//! addresses.
//!
//! Envoy's network RBAC decides at the client's first byte, by when a backend that speaks first has been heard.
//! A chain is chosen before anything is connected: the one with the longest block that has the address.

use std::collections::BTreeSet;

use envoy_types::pb::envoy::config::listener::v3::{FilterChain, FilterChainMatch};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::authorization::range;
use crate::translate::model::{Route, security::Authorization};

pub(crate) fn by_source(route: Option<&Route>, chain: FilterChain) -> Vec<FilterChain> {
    let policies = route.iter().flat_map(|route| &route.policies.security);
    let layers: Vec<_> = policies.filter_map(|layer| layer.authorization.as_ref()).collect();
    if layers.is_empty() {
        return vec![chain];
    }
    let rules = layers.iter().flat_map(|layer| &layer.rules);
    let mut blocks: BTreeSet<IpNet> =
        rules.filter_map(|rule| rule.only_clients()).flatten().copied().collect();
    let admitted = |block: &IpNet| layers.iter().all(|layer| allows(layer, block));

    // On a kernel without IPv6 Envoy cannot parse `::/0`, so a chain without blocks stands for both families
    // where they agree. Where they differ, the one that is denied needs no chain to be closed.
    let (v4, v6) = (IpNet::from(Ipv4Net::default()), IpNet::from(Ipv6Net::default()));
    let rest = (admitted(&v4) == admitted(&v6)).then(|| admitted(&v4));
    blocks.extend([v4, v6]);
    blocks.retain(|block| block.prefix_len() > 0 || rest.is_none() && admitted(block));
    let (allowed, denied): (Vec<_>, Vec<_>) = blocks.into_iter().partition(admitted);

    let variant = |label: &str, admits: bool, blocks: &[IpNet]| FilterChain {
        name: format!("{}/{label}", chain.name),
        filter_chain_match: Some(FilterChainMatch {
            source_prefix_ranges: blocks.iter().map(range).collect(),
            ..chain.filter_chain_match.clone().unwrap_or_default()
        }),
        ..if admits { chain.clone() } else { FilterChain::default() }
    };
    let listed = [("allowed", true, allowed), ("denied", false, denied)];
    let listed = listed.iter().filter(|(.., blocks)| !blocks.is_empty());
    let listed = listed.map(|(label, admits, blocks)| variant(label, *admits, blocks));
    listed.chain(rest.map(|admits| variant("rest", admits, &[]))).collect()
}

/// The verdict on the addresses of a block that are in no smaller one.
fn allows(authorization: &Authorization, block: &IpNet) -> bool {
    let covers = |blocks: &[IpNet]| blocks.iter().any(|outer| outer.contains(block));
    let first = authorization.rules.iter().find(|rule| rule.only_clients().is_some_and(covers));
    first.map_or(authorization.allows_the_rest, |rule| rule.allows)
}
