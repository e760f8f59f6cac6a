//! The filter that limits how many large request bodies a filter chain holds at once.
//!
//! It runs on the routes that read a body whole, and before any filter that does. Its limit depends on the
//! namespace's other Gateways, so it comes by ECDS, which drains no listener.

use envoy_types::pb::{
    envoy::{
        config::core::v3::{ExtensionConfigSource, TypedExtensionConfig},
        extensions::{
            common::matching::v3::ExtensionWithMatcher,
            filters::{
                common::matcher::action::v3::SkipFilter,
                http::{
                    adaptive_concurrency::v3::{
                        AdaptiveConcurrency, GradientControllerConfig,
                        adaptive_concurrency::ConcurrencyControllerConfig,
                        gradient_controller_config::{
                            ConcurrencyLimitCalculationParams, MinimumRttCalculationParams,
                        },
                    },
                    buffer::v3::Buffer,
                    composite::v3::{Composite, ExecuteFilterAction, FilterChainConfiguration},
                    filter_chain::v3::{FilterChain, FilterChainConfig, FilterChainConfigPerRoute},
                    header_mutation::v3::HeaderMutation,
                },
                network::http_connection_manager::v3::{HttpFilter, http_filter::ConfigType},
            },
        },
        r#type::matcher::v3::HttpRequestHeaderMatchInput,
    },
    google::protobuf::Any,
    xds::r#type::matcher::v3::{
        Matcher,
        matcher::{MatcherList, MatcherType, OnMatch, matcher_list::FieldMatcher},
    },
};
use prost::Name;

use super::predicate::{self, action, all, not};
use crate::{
    base::key::ObjectKey,
    translate::{
        envoy::{
            canonical, proto,
            resource::{Resource, ResourceKind},
        },
        model::traffic::SMALL_BODY,
    },
};

/// Those below [`SMALL_BODY`].
const SMALL_LENGTHS: &str = "[0-5]?[0-9]{1,4}";

fn name(gateway: &ObjectKey) -> String {
    format!("{gateway}/large-bodies")
}

fn inner(part: &str, config: Any) -> TypedExtensionConfig {
    TypedExtensionConfig { name: format!("large-bodies/{part}"), typed_config: Some(config) }
}

/// Without its resource, as on a dedicated fleet, it limits nothing.
pub(crate) fn filter(gateway: &ObjectKey) -> HttpFilter {
    let source = ExtensionConfigSource {
        config_source: proto::from_ads(),
        default_config: Some(canonical::pack(&FilterChainConfig::default())),
        apply_default_config_without_warming: true,
        type_urls: vec![FilterChainConfig::type_url()],
    };
    let config_type = Some(ConfigType::ConfigDiscovery(source));
    HttpFilter { name: name(gateway), disabled: true, config_type, ..Default::default() }
}

/// Turns the filter on. Envoy takes no empty chain, so this has a filter that does nothing.
pub(super) fn for_route(gateway: &ObjectKey) -> (String, Any) {
    let filters = vec![inner("on", canonical::pack(&HeaderMutation::default()))];
    let chain = FilterChainConfigPerRoute { filter_chain: Some(FilterChain { filters }) };
    (name(gateway), canonical::pack(&chain))
}

/// Keeps each filter chain to `bytes`. Further bodies get 503, and one that alone is too large 413.
pub(crate) fn resource(gateway: &ObjectKey, largest: u32, bytes: u64) -> Resource {
    let header = |name: &str, pattern: &str| {
        let input = HttpRequestHeaderMatchInput { header_name: name.into() };
        predicate::test(canonical::pack(&input), predicate::regex(pattern))
    };
    let skip = || Some(action(canonical::pack(&SkipFilter {})));
    // Over HTTP/2 no header says that a request has no body, so these go uncounted but must stay small.
    let seldom_has_body =
        vec![header(":method", "GET|HEAD|DELETE|OPTIONS"), not(header("content-length", ".+"))];
    let matchers = vec![
        FieldMatcher { predicate: Some(header("content-length", SMALL_LENGTHS)), on_match: skip() },
        // No filter reads a WebSocket whole.
        FieldMatcher { predicate: Some(header("upgrade", "(?i)websocket")), on_match: skip() },
        FieldMatcher { predicate: all(seldom_has_body), on_match: Some(run(vec![at_most(SMALL_BODY)])) },
    ];
    let counted = match u32::try_from(bytes / u64::from(largest)).unwrap_or(u32::MAX) {
        0 => vec![at_once(1), at_most((bytes as u32).max(SMALL_BODY))],
        requests => vec![at_once(requests)],
    };
    let matched = ExtensionWithMatcher {
        xds_matcher: Some(Matcher {
            matcher_type: Some(MatcherType::MatcherList(MatcherList { matchers })),
            on_no_match: Some(Box::new(run(counted))),
        }),
        extension_config: Some(inner("composite", canonical::pack(&Composite::default()))),
        ..Default::default()
    };
    let filters = vec![inner("limit", canonical::pack(&matched))];
    let chain = FilterChainConfig { default_filter_chain: Some(FilterChain { filters }) };
    let config = TypedExtensionConfig { name: name(gateway), typed_config: Some(canonical::pack(&chain)) };
    Resource::new(ResourceKind::Filter, name(gateway), canonical::encode(&config))
}

fn run(filters: Vec<TypedExtensionConfig>) -> OnMatch {
    let filter_chain = Some(FilterChainConfiguration { typed_config: filters });
    action(canonical::pack(&ExecuteFilterAction { filter_chain, ..Default::default() }))
}

fn at_most(bytes: u32) -> TypedExtensionConfig {
    inner("size", canonical::pack(&Buffer { max_request_bytes: proto::count(bytes) }))
}

/// This is Envoy's one filter that counts requests in flight over all workers. Equal bounds keep it from adapting.
fn at_once(requests: u32) -> TypedExtensionConfig {
    let controller = GradientControllerConfig {
        concurrency_limit_params: Some(ConcurrencyLimitCalculationParams {
            max_concurrency_limit: proto::count(requests),
            concurrency_update_interval: proto::seconds(3600),
            ..Default::default()
        }),
        min_rtt_calc_params: Some(MinimumRttCalculationParams {
            fixed_value: proto::seconds(1),
            min_concurrency: proto::count(requests),
            ..Default::default()
        }),
        ..Default::default()
    };
    let concurrency_controller_config =
        Some(ConcurrencyControllerConfig::GradientControllerConfig(controller));
    inner(
        "count",
        canonical::pack(&AdaptiveConcurrency { concurrency_controller_config, ..Default::default() }),
    )
}
