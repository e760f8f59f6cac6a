//! Global rate limits. A route's descriptors carry its rules whole, so the service needs no word of a policy.

use envoy_types::pb::envoy::{
    config::{
        core::v3::{ApiVersion, GrpcService, RetryPolicy, grpc_service},
        ratelimit::v3::RateLimitServiceConfig,
        route::v3 as pb,
    },
    extensions::filters::{
        http::ratelimit::v3::{
            RateLimit, RateLimitPerRoute, rate_limit::XRateLimitHeadersRfcVersion as HeadersVersion,
        },
        network::http_connection_manager::v3::HttpFilter,
    },
    r#type::v3::{HttpStatus, StatusCode},
};

use super::{Settings, selector};
use crate::translate::{
    envoy::{canonical, proto, scope::Scope},
    model::{
        Listener,
        descriptor::{COST, COUNTER, DOMAIN, LIMIT, OWN_LIMIT, VALUE},
        traffic::{Cost, GlobalRule, RateLimitService},
    },
};

/// In the bootstrap, since only there are the paths of the fleet's certificate known.
pub(crate) const CLUSTER: &str = "berth_rate_limit";

const ENFORCING: &str = "envoy.filters.http.ratelimit";
/// Rules in shadow mode have a filter apart, which refuses nothing even while the service is down.
const SHADOW: &str = "envoy.filters.http.ratelimit/shadow";

/// The first sees a response last, so the headers of enforced rules win.
pub(crate) fn filters(scope: Scope, listeners: &[Listener]) -> impl Iterator<Item = HttpFilter> + use<> {
    let sends_headers = listeners.iter().all(selector::sends_headers);
    let filters =
        scope.options.rate_limit_service.into_iter().flat_map(move |it| settings(it, sends_headers));
    filters.map(|(name, config)| HttpFilter { disabled: true, ..proto::http_filter(name, config) })
}

fn settings(service: RateLimitService, sends_headers: bool) -> [Settings; 2] {
    let headers = if sends_headers { HeadersVersion::DraftVersion03 } else { HeadersVersion::Off };
    let target = grpc_service::EnvoyGrpc {
        cluster_name: CLUSTER.into(),
        // Neither has been counted.
        retry_policy: Some(RetryPolicy {
            retry_on: "connect-failure,refused-stream".into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let grpc = GrpcService {
        target_specifier: Some(grpc_service::TargetSpecifier::EnvoyGrpc(target)),
        ..Default::default()
    };
    let common = RateLimit {
        domain: DOMAIN.into(),
        timeout: proto::seconds(1),
        enable_x_ratelimit_headers: headers.into(),
        disable_x_envoy_ratelimited_header: true,
        rate_limit_service: Some(RateLimitServiceConfig {
            grpc_service: Some(grpc),
            transport_api_version: ApiVersion::V3.into(),
        }),
        ..Default::default()
    };
    let enforcing = RateLimit {
        failure_mode_deny: !service.fails_open,
        status_on_error: Some(HttpStatus { code: StatusCode::ServiceUnavailable.into() }),
        ..common.clone()
    };
    let shadow = RateLimit { stat_prefix: "shadow".into(), filter_enforced: proto::millionths(0), ..common };
    [(ENFORCING, canonical::pack(&enforcing)), (SHADOW, canonical::pack(&shadow))]
}

/// `route` is `KIND/NAMESPACE/NAME`.
pub(super) fn for_route(scope: Scope, route: &str, rules: &[GlobalRule]) -> impl Iterator<Item = Settings> {
    [(ENFORCING, true), (SHADOW, false)].into_iter().filter_map(move |(filter, is_enforced)| {
        let own = rules.iter().filter(|rule| rule.rate.is_enforced == is_enforced);
        let rate_limits: Vec<_> = own.flat_map(|rule| limits(counter(scope, route, rule), rule)).collect();
        let is_used = !rate_limits.is_empty();
        is_used.then(|| (filter, canonical::pack(&RateLimitPerRoute { rate_limits, ..Default::default() })))
    })
}

/// It starts with the namespace that pays for it.
fn counter(scope: Scope, route: &str, rule: &GlobalRule) -> String {
    let counter = &rule.counter;
    match (rule.is_operators, rule.is_shared) {
        (false, true) => counter.clone(),
        (false, false) => format!("{counter}/{route}"),
        (true, true) => scope.name(counter),
        (true, false) => format!("{}/{counter}/{route}", route.split('/').nth(1).unwrap_or_default()),
    }
}

/// The cost is an entry, because Envoy skips a descriptor whose `hits_addend` is missing from the metadata.
fn limits(counter: String, rule: &GlobalRule) -> impl Iterator<Item = pb::RateLimit> {
    let limit = |cost: Option<&Cost>, apply_on_stream_done: bool| {
        let selectors = rule.rate.selectors.iter();
        let selectors =
            selectors.map(|it| selector::action(if it.is_distinct() { VALUE } else { "matched" }, it));
        let own_limit = rule.own_limit.iter().map(|key| {
            let format =
                format!("%DYNAMIC_METADATA({key}:requests_per_unit)%/%DYNAMIC_METADATA({key}:unit)%");
            selector::entry(OWN_LIMIT, format, "")
        });
        let cost = cost.map(|cost| match cost {
            Cost::Number(number) => selector::entry(COST, number.to_string(), ""),
            Cost::Metadata(key) => {
                let otherwise = if apply_on_stream_done { "" } else { "1" };
                selector::entry(COST, format!("%DYNAMIC_METADATA({key})%"), otherwise)
            }
        });
        let fixed = [
            (COUNTER, counter.clone()),
            (LIMIT, format!("{}/{}", rule.rate.requests, rule.rate.unit.name())),
        ];
        let fixed = fixed.map(|(key, value)| selector::entry(key, value, ""));
        let actions = selectors.chain(fixed).chain(own_limit).chain(cost).collect();
        pb::RateLimit { apply_on_stream_done, ..selector::rate_limit(rule.rate.headers, actions) }
    };
    let afterwards = rule.response_cost.as_ref().map(|cost| limit(Some(cost), true));
    [limit(rule.request_cost.as_ref(), false)].into_iter().chain(afterwards)
}
