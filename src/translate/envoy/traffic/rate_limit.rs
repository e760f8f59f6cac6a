//! Local rate limits.
//!
//! Envoy makes a route's filters anew whenever its route table changes. So the token buckets are in a filter that
//! comes by ECDS, one for each route table, with a named chain for each policy. A route only names the chain.
//!
//! A descriptor names a bucket, and an entry with no value stands for a bucket for each value. The first entry is
//! the route's rule, so a policy's chain stays the same as routes come and go.

use std::{collections::BTreeMap, time::Duration};

use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{CidrRange, ExtensionConfigSource, TypedExtensionConfig},
            route::v3::RateLimit,
        },
        extensions::{
            common::ratelimit::v3::{LocalRateLimitDescriptor, rate_limit_descriptor::Entry},
            filters::{
                http::{
                    composite::v3::{
                        Composite, CompositePerRoute, ExecuteFilterAction, FilterChainConfiguration,
                    },
                    filter_chain::v3::{FilterChain, FilterChainConfig},
                    local_ratelimit::v3::LocalRateLimit,
                },
                network::http_connection_manager::v3::{HttpFilter, http_filter::ConfigType},
            },
            matching::{common_inputs::network::v3::SourceIpInput, input_matchers::ip::v3::Ip},
        },
        r#type::{
            matcher::v3::{HttpRequestHeaderMatchInput, HttpRequestQueryParamMatchInput},
            v3::TokenBucket,
        },
    },
    google::protobuf::Any,
    xds::r#type::matcher::v3::{
        Matcher,
        matcher::{
            MatcherList, MatcherType,
            matcher_list::{FieldMatcher, Predicate},
        },
        string_matcher::MatchPattern,
    },
};
use prost::Name;

use super::{Settings, predicate, selector};
use crate::{
    base::key::ListenerPort,
    translate::{
        envoy::{
            canonical, proto,
            resource::{Resource, ResourceKind},
            scope::{Scope, stat_name},
        },
        model::{
            Hostname, Listener, Protocol,
            http::{Text, WHOLE},
            policy::Applied,
            traffic::{Part, RateRule, Selector, Traffic},
        },
    },
};

/// Of the composite filter inside the one that is discovered.
const INNER: &str = "rate-limits";

/// How many buckets a rule has before the one that was used longest ago is forgotten. Clients choose `Distinct`
/// values, and the others are for the rules of routes, of which one route may have 16.
const DISTINCT_VALUES: usize = 4096;
const LEAST_BUCKETS: usize = 16;

fn name(scope: Scope, port: ListenerPort, https: Option<&Hostname>) -> String {
    let host = https.map_or_else(String::new, |hostname| stat_name(&format!("{hostname}/")));
    scope.name(format_args!("{}/{host}{INNER}", port.number))
}

/// For the connection manager of `listeners`. Without its resource it does nothing.
pub(crate) fn filter(scope: Scope, port: ListenerPort, listeners: &[Listener]) -> HttpFilter {
    let source = ExtensionConfigSource {
        config_source: proto::from_ads(),
        default_config: Some(canonical::pack(&FilterChainConfig::default())),
        apply_default_config_without_warming: true,
        type_urls: vec![FilterChainConfig::type_url()],
    };
    let name = name(scope, port, listeners.iter().find_map(https));
    HttpFilter { name, config_type: Some(ConfigType::ConfigDiscovery(source)), ..Default::default() }
}

fn https(listener: &Listener) -> Option<&Hostname> {
    matches!(listener.protocol, Protocol::Https(_)).then_some(&listener.hostname)
}

/// Those of a port's filters that have something to do.
pub(crate) fn resources(scope: Scope, port: ListenerPort, listeners: &[Listener]) -> Vec<Resource> {
    let mut tables: BTreeMap<_, BTreeMap<&str, (&Applied<Traffic>, usize)>> = BTreeMap::new();
    for listener in listeners {
        let entries = listener.routes.iter().flat_map(|route| route.entries());
        let policies = entries.filter_map(|entry| entry.rule.policies.traffic.as_deref());
        for policy in policies.filter(|policy| !policy.rate_limits.is_empty()) {
            tables
                .entry((https(listener), selector::sends_headers(listener)))
                .or_default()
                .entry(&policy.name)
                .or_insert((policy, 0))
                .1 += 1;
        }
    }
    let resources = tables.into_iter().map(|((https, headers), policies)| {
        let chains =
            policies.into_values().flat_map(|(policy, matches)| chains(scope, policy, matches, headers));
        let composite = Composite { named_filter_chains: chains.collect(), matcher: None };
        let filters = vec![extension(INNER, canonical::pack(&composite))];
        let chain = FilterChainConfig { default_filter_chain: Some(FilterChain { filters }) };
        let config = extension(&name(scope, port, https), canonical::pack(&chain));
        Resource::new(ResourceKind::Filter, config.name.as_str(), canonical::encode(&config))
    });
    resources.collect()
}

fn extension(name: &str, config: Any) -> TypedExtensionConfig {
    TypedExtensionConfig { name: name.into(), typed_config: Some(config) }
}

/// The enforced rules that have selectors, and the one that takes the rest. Each comes with the name of its chain.
/// A policy whose rules are all in shadow mode has the second chain, with no rule.
fn parts(policy: &Applied<Traffic>) -> [Option<(String, Vec<&RateRule>)>; 2] {
    let enforced = policy.rate_limits.iter().filter(|rule| rule.is_enforced);
    let (rest, selective): (Vec<_>, Vec<_>) = enforced.partition(|rule| rule.selectors.is_empty());
    let has_rest = !rest.is_empty() || (selective.is_empty() && !policy.rate_limits.is_empty());
    [("selected", !selective.is_empty(), selective), ("rest", has_rest, rest)]
        .map(|(part, is_used, rules)| is_used.then(|| (format!("{}/{part}", policy.name), rules)))
}

/// Rules in shadow mode have a filter apart, so that they take no request from an enforced rule.
fn chains(
    scope: Scope,
    policy: &Applied<Traffic>,
    matches: usize,
    headers: bool,
) -> impl Iterator<Item = (String, FilterChainConfiguration)> {
    parts(policy).into_iter().flatten().map(move |(name, enforced)| {
        let shadow: Vec<_> = policy.rate_limits.iter().filter(|rule| !rule.is_enforced).collect();
        let filters = [("http", WHOLE, enforced), ("shadow", 0, shadow)].into_iter();
        let filters = filters.filter(|(.., rules)| !rules.is_empty()).map(|(label, enforced, rules)| {
            let limits = LocalRateLimit {
                stat_prefix: format!("rate_limit.{}/{label}", stat_name(&scope.gateway.to_string())),
                filter_enforced: proto::millionths(enforced),
                ..buckets(rules, matches, headers)
            };
            extension(&format!("{INNER}/{label}"), canonical::pack(&limits))
        });
        (name, FilterChainConfiguration { typed_config: filters.collect() })
    })
}

fn buckets(rules: Vec<&RateRule>, matches: usize, headers: bool) -> LocalRateLimit {
    let is_distinct = rules.iter().flat_map(|rule| &rule.selectors).any(Selector::is_distinct);
    let buckets = matches.next_power_of_two().max(if is_distinct { DISTINCT_VALUES } else { LEAST_BUCKETS });
    let (rate_limits, descriptors) =
        rules.into_iter().enumerate().map(|(position, rule)| limit(position, rule, headers)).unzip();
    LocalRateLimit {
        token_bucket: bucket(u32::MAX, u32::MAX, Duration::from_secs(1)),
        always_consume_default_token_bucket: proto::flag(false),
        filter_enabled: proto::millionths(WHOLE),
        max_dynamic_descriptors: proto::count(buckets.try_into().unwrap_or(u32::MAX)),
        rate_limits,
        descriptors,
        ..Default::default()
    }
}

/// Envoy refuses to fill a bucket with nothing, even one that holds nothing.
fn bucket(max_tokens: u32, requests: u32, period: Duration) -> Option<TokenBucket> {
    let fill_interval = Some(proto::duration(period));
    Some(TokenBucket { max_tokens, tokens_per_fill: proto::count(requests.max(1)), fill_interval })
}

fn limit(position: usize, rule: &RateRule, headers: bool) -> (RateLimit, LocalRateLimitDescriptor) {
    let key = position.to_string();
    let route = (selector::entry(&key, "%ROUTE_NAME%".into(), ""), Entry { key, value: String::new() });
    let selectors = rule.selectors.iter().enumerate().map(|(at, selector)| {
        let key = format!("{position}.{at}");
        let value = if selector.is_distinct() { String::new() } else { selector::MATCHED.into() };
        (selector::action(&key, selector), Entry { key, value })
    });
    let (actions, entries) = [route].into_iter().chain(selectors).unzip();
    let token_bucket = bucket(rule.burst, rule.requests, rule.unit.period());
    (
        selector::rate_limit(rule.headers.or(Some(headers)), actions),
        LocalRateLimitDescriptor { entries, token_bucket, shadow_mode: false },
    )
}

/// No action says "none of the others", so a policy that has both parts is matched here as well.
pub(super) fn for_route(policy: &Applied<Traffic>) -> Option<Settings> {
    let run = |filter_chain_name| {
        predicate::action(canonical::pack(&ExecuteFilterAction { filter_chain_name, ..Default::default() }))
    };
    let (matcher_type, otherwise) = match parts(policy) {
        [Some((selected, rules)), Some((rest, _))] => {
            let matchers = rules.iter().map(|rule| FieldMatcher {
                predicate: predicate::all(rule.selectors.iter().map(selects).collect()),
                on_match: Some(run(selected.clone())),
            });
            (Some(MatcherType::MatcherList(MatcherList { matchers: matchers.collect() })), rest)
        }
        [selected, rest] => (None, selected.or(rest)?.0),
    };
    let matcher = Some(Matcher { matcher_type, on_no_match: Some(Box::new(run(otherwise))) });
    Some((INNER, canonical::pack(&CompositePerRoute { matcher })))
}

fn selects(selector: &Selector) -> Predicate {
    let input = |part: &Part| match part {
        Part::Header(name) => canonical::pack(&HttpRequestHeaderMatchInput { header_name: name.clone() }),
        Part::Query(name) => canonical::pack(&HttpRequestQueryParamMatchInput { query_param: name.clone() }),
    };
    let (test, invert) = match selector {
        Selector::Distinct(part) => (predicate::test(input(part), predicate::regex(r"\C*")), false),
        Selector::Value { part, text, invert } => {
            let pattern = match text {
                Text::Exact(value) => MatchPattern::Exact(value.clone()),
                Text::Regex(regex) => predicate::regex(&regex.pattern),
            };
            (predicate::test(input(part), pattern), *invert)
        }
        Selector::Source { block, invert, .. } => {
            let prefix_len = proto::count(block.prefix_len().into());
            let cidr_ranges = vec![CidrRange { address_prefix: block.addr().to_string(), prefix_len }];
            let ranges = canonical::pack(&Ip { cidr_ranges, stat_prefix: "berth".into() });
            (predicate::custom(canonical::pack(&SourceIpInput {}), ranges), *invert)
        }
    };
    if invert { predicate::not(test) } else { test }
}
