//! Local rate limits.
//!
//! A rule's selectors are actions, each of which adds an entry to a descriptor or gives it up. The descriptor
//! names a token bucket, and an entry with no value stands for a bucket for each value.

use std::time::Duration;

use envoy_types::pb::{
    envoy::{
        config::route::v3::{
            HeaderMatcher, QueryParameterMatcher, RateLimit,
            header_matcher::HeaderMatchSpecifier,
            query_parameter_matcher::QueryParameterMatchSpecifier,
            rate_limit::{
                Action, XRateLimitOption,
                action::{ActionSpecifier, HeaderValueMatch, QueryParameterValueMatch, RemoteAddressMatch},
            },
        },
        extensions::{
            common::ratelimit::v3::{
                LocalRateLimitDescriptor, XRateLimitHeadersRfcVersion, rate_limit_descriptor::Entry,
            },
            filters::http::local_ratelimit::v3::LocalRateLimit,
        },
        r#type::{matcher::v3::AddressMatcher, v3::TokenBucket},
    },
    xds::core::v3::CidrRange,
};

use super::Settings;
use crate::translate::{
    envoy::{
        canonical, proto,
        scope::{Scope, stat_name},
    },
    model::{
        http::{Text, WHOLE},
        traffic::{Part, RateRule, Selector},
    },
};

const NAME: &str = "envoy.filters.http.local_ratelimit";

/// Clients choose the values, so these two bound what a rule can make Envoy remember. The value that was seen
/// longest ago is forgotten, and values that start with the same bytes are counted together.
const DISTINCT_VALUES: u32 = 4096;
const VALUE_BYTES: usize = 512;

/// The value of an entry that only says that its selector matched.
const MATCHED: &str = "1";

pub(super) fn filter() -> Settings {
    (NAME, canonical::pack(&LocalRateLimit { stat_prefix: "berth".into(), ..Default::default() }))
}

pub(super) fn for_route(scope: Scope, rules: &[RateRule]) -> Option<Settings> {
    let fallback = rules.iter().find(|rule| rule.selectors.is_empty());
    let selective = rules.iter().enumerate().filter(|(_, rule)| !rule.selectors.is_empty());
    let (rate_limits, descriptors) = selective.map(|(position, rule)| limit(position, rule)).unzip();
    let headers = match fallback {
        Some(RateRule { headers: true, .. }) => XRateLimitHeadersRfcVersion::DraftVersion03,
        _ => XRateLimitHeadersRfcVersion::Off,
    };
    let unlimited = || bucket(u32::MAX, Duration::from_secs(1));
    let limits = LocalRateLimit {
        stat_prefix: format!("rate_limit.{}/http", stat_name(&scope.gateway.to_string())),
        token_bucket: fallback.map_or_else(unlimited, |rule| bucket(rule.requests, rule.period)),
        always_consume_default_token_bucket: proto::flag(false),
        filter_enabled: proto::millionths(WHOLE),
        filter_enforced: proto::millionths(WHOLE),
        enable_x_ratelimit_headers: headers.into(),
        max_dynamic_descriptors: proto::count(DISTINCT_VALUES),
        rate_limits,
        descriptors,
        ..Default::default()
    };
    (!rules.is_empty()).then(|| (NAME, canonical::pack(&limits)))
}

/// Envoy refuses to fill a bucket with nothing, even one that holds nothing.
fn bucket(requests: u32, period: Duration) -> Option<TokenBucket> {
    let fill_interval = Some(proto::duration(period));
    Some(TokenBucket { max_tokens: requests, tokens_per_fill: proto::count(requests.max(1)), fill_interval })
}

fn limit(position: usize, rule: &RateRule) -> (RateLimit, LocalRateLimitDescriptor) {
    let each = rule.selectors.iter().enumerate().map(|(at, selector)| {
        let key = format!("{position}.{at}");
        let distinct = matches!(selector, Selector::Distinct(_) | Selector::Source { distinct: true, .. });
        let value = if distinct { String::new() } else { MATCHED.into() };
        (Action { action_specifier: Some(action(key.clone(), selector)) }, Entry { key, value })
    });
    let (actions, entries) = each.unzip();
    let headers = if rule.headers { XRateLimitOption::DraftVersion03 } else { XRateLimitOption::Off };
    (
        RateLimit { actions, x_ratelimit_option: headers.into(), ..Default::default() },
        LocalRateLimitDescriptor {
            entries,
            token_bucket: bucket(rule.requests, rule.period),
            shadow_mode: false,
        },
    )
}

/// Envoy reads the value of an entry as a format, which the bootstrap turns on.
fn action(key: String, selector: &Selector) -> ActionSpecifier {
    match selector {
        Selector::Value { part, text, invert } => matching(key, MATCHED.into(), part, Some(text), *invert),
        Selector::Distinct(part) => {
            let value = match part {
                Part::Header(name) => format!("%REQ({name}):{VALUE_BYTES}%"),
                Part::Query(name) => format!("%QUERY_PARAM({name}):{VALUE_BYTES}%"),
            };
            matching(key, value, part, None, false)
        }
        Selector::Source { block, invert, distinct } => {
            let range = CidrRange {
                address_prefix: block.addr().to_string(),
                prefix_len: proto::count(block.prefix_len().into()),
            };
            ActionSpecifier::RemoteAddressMatch(RemoteAddressMatch {
                descriptor_key: key,
                descriptor_value: if *distinct {
                    "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
                } else {
                    MATCHED
                }
                .into(),
                address_matcher: Some(AddressMatcher { ranges: vec![range], invert_match: *invert }),
                ..Default::default()
            })
        }
    }
}

/// With no `text`, any value matches. An empty one needs a default, or it would be in no bucket.
fn matching(key: String, value: String, part: &Part, text: Option<&Text>, invert: bool) -> ActionSpecifier {
    let (text, expect_match, default_value) = (text.map(proto::text), proto::flag(!invert), "-".to_owned());
    match part {
        Part::Header(name) => {
            let specifier =
                text.map_or(HeaderMatchSpecifier::PresentMatch(true), HeaderMatchSpecifier::StringMatch);
            ActionSpecifier::HeaderValueMatch(HeaderValueMatch {
                descriptor_key: key,
                descriptor_value: value,
                default_value,
                expect_match,
                headers: vec![HeaderMatcher {
                    name: name.clone(),
                    header_match_specifier: Some(specifier),
                    ..Default::default()
                }],
            })
        }
        Part::Query(name) => {
            let specifier = text.map_or(
                QueryParameterMatchSpecifier::PresentMatch(true),
                QueryParameterMatchSpecifier::StringMatch,
            );
            let matcher = QueryParameterMatcher {
                name: name.clone(),
                query_parameter_match_specifier: Some(specifier),
            };
            ActionSpecifier::QueryParameterValueMatch(QueryParameterValueMatch {
                descriptor_key: key,
                descriptor_value: value,
                default_value,
                expect_match,
                query_parameters: vec![matcher],
            })
        }
    }
}
