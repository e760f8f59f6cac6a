//! A rate limit's selectors, as actions that each add an entry to a descriptor or give it up.

use envoy_types::pb::{
    envoy::{
        config::route::v3::{
            HeaderMatcher, QueryParameterMatcher, RateLimit,
            header_matcher::HeaderMatchSpecifier,
            query_parameter_matcher::QueryParameterMatchSpecifier,
            rate_limit::{
                Action, XRateLimitOption,
                action::{
                    ActionSpecifier, GenericKey, HeaderValueMatch, QueryParameterValueMatch,
                    RemoteAddressMatch,
                },
            },
        },
        r#type::matcher::v3::AddressMatcher,
    },
    xds::core::v3::CidrRange,
};

use crate::translate::{
    envoy::proto,
    model::{
        Listener,
        http::Text,
        traffic::{Part, Selector},
    },
};

/// Clients choose the values, so those that start with the same bytes are counted together.
const VALUE_BYTES: usize = 512;

/// The value of an entry that only says that its selector matched.
pub(super) const MATCHED: &str = "1";

/// For the rules that do not say.
pub(super) fn sends_headers(listener: &Listener) -> bool {
    !listener.client.as_ref().is_some_and(|client| client.http.headers.hides_rate_limits)
}

/// Unless `headers` says whether to send any, the filter does.
pub(super) fn rate_limit(headers: Option<bool>, actions: Vec<ActionSpecifier>) -> RateLimit {
    let actions = actions.into_iter().map(|action| Action { action_specifier: Some(action) }).collect();
    let headers = match headers {
        Some(true) => XRateLimitOption::DraftVersion03,
        Some(false) => XRateLimitOption::Off,
        None => XRateLimitOption::Unspecified,
    };
    RateLimit { actions, x_ratelimit_option: headers.into(), ..Default::default() }
}

/// If both `format` and `otherwise` give nothing, there is no descriptor.
pub(super) fn entry(key: &str, format: String, otherwise: &str) -> ActionSpecifier {
    ActionSpecifier::GenericKey(GenericKey {
        descriptor_key: key.into(),
        descriptor_value: format,
        default_value: otherwise.into(),
    })
}

/// Envoy reads the value of an entry as a format, which the bootstrap turns on.
pub(super) fn action(key: &str, selector: &Selector) -> ActionSpecifier {
    let key = key.to_owned();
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
