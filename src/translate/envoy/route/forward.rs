//! How a request goes to its backends: weights, rewrites, mirrors, timeouts and retries.

use envoy_types::pb::envoy::{
    config::route::v3::{
        RetryPolicy, RouteAction, WeightedCluster, retry_policy,
        route_action::{
            ClusterNotFoundResponseCode, ClusterSpecifier, HostRewriteSpecifier, RequestMirrorPolicy,
        },
        weighted_cluster::ClusterWeight,
    },
    r#type::matcher::v3::RegexMatchAndSubstitute,
};
use envoy_types::pb::google::protobuf::BoolValue;

use super::{Branch, url::substitution};
use crate::translate::{
    envoy::{
        proto,
        retry::{retry_elsewhere, timeout},
        scope::Scope,
    },
    model::{
        http::{Destination, Mirror, PathEdit, Retry, Rule, WHOLE},
        route_filter::{HostEdit, HostSource},
    },
};

/// The failures after which the backend is known not to have processed the request, and the rule's codes.
const RETRY_ON: &str =
    "connect-failure,refused-stream,reset-before-request,unavailable,retriable-status-codes";

pub(super) fn forward(scope: Scope, rule: &Rule, branch: &Branch, edit: Option<PathEdit>) -> RouteAction {
    let mut action = RouteAction {
        cluster_specifier: Some(clusters(scope, branch.destinations)),
        timeout: Some(proto::duration(timeout(rule, rule.request_timeout, rule.retry.is_some()))),
        retry_policy: rule.retry.as_ref().map(|retry| retry_policy(rule, retry)),
        host_rewrite_specifier: branch.filters.host_rewrite.as_ref().map(host),
        append_x_forwarded_host: branch.filters.host_rewrite.as_ref().is_some_and(|it| it.forwards_original),
        request_mirror_policies: branch
            .filters
            .mirrors
            .iter()
            .map(|each| mirror(scope, branch, each))
            .collect(),
        ..Default::default()
    };
    // For gRPC, Envoy's default of 503 becomes UNAVAILABLE.
    if !rule.grpc && branch.destinations.iter().any(|destination| destination.share.backend.is_none()) {
        action.cluster_not_found_response_code = ClusterNotFoundResponseCode::InternalServerError.into();
    }
    match edit {
        None => {}
        Some(PathEdit::Prefix(prefix)) => action.prefix_rewrite = prefix,
        Some(PathEdit::Regex(edit)) => action.regex_rewrite = Some(substitution(&edit)),
        Some(PathEdit::Full(path)) => {
            let (pattern, substitution) = (Some(proto::regex("^.*$")), path.replace('\\', r"\\"));
            action.regex_rewrite = Some(RegexMatchAndSubstitute { pattern, substitution });
        }
    }
    action
}

fn host(edit: &HostEdit) -> HostRewriteSpecifier {
    match &edit.source {
        HostSource::Literal(name) => HostRewriteSpecifier::HostRewriteLiteral(name.clone()),
        HostSource::Header(name) => HostRewriteSpecifier::HostRewriteHeader(name.clone()),
        HostSource::Endpoint => HostRewriteSpecifier::AutoHostRewrite(BoolValue { value: true }),
        HostSource::Path(edit) => HostRewriteSpecifier::HostRewritePathRegex(substitution(edit)),
    }
}

fn clusters(scope: Scope, destinations: &[Destination]) -> ClusterSpecifier {
    let name = |destination: &Destination| scope.cluster(destination.share.backend.as_deref());
    if let [only] = destinations {
        return ClusterSpecifier::Cluster(name(only));
    }
    let weighted = |destination: &Destination| ClusterWeight {
        name: name(destination),
        weight: proto::count(destination.share.weight),
        ..Default::default()
    };
    ClusterSpecifier::WeightedClusters(WeightedCluster {
        clusters: destinations.iter().map(weighted).collect(),
        ..Default::default()
    })
}

fn mirror(scope: Scope, branch: &Branch, mirror: &Mirror) -> RequestMirrorPolicy {
    let within = branch.draws.len() as u64 * u64::from(mirror.fraction) / u64::from(WHOLE);
    RequestMirrorPolicy {
        cluster: scope.cluster(Some(&mirror.backend)),
        runtime_fraction: proto::millionths(branch.draws.start + within as u32)
            .filter(|_| mirror.fraction < WHOLE),
        disable_shadow_host_suffix_append: true,
        ..Default::default()
    }
}

fn retry_policy(rule: &Rule, retry: &Retry) -> RetryPolicy {
    RetryPolicy {
        // Envoy counts an attempt that timed out as a reset.
        retry_on: if rule.backend_timeout.is_some() { format!("{RETRY_ON},reset") } else { RETRY_ON.into() },
        num_retries: proto::count(retry.attempts),
        retriable_status_codes: retry.codes.clone(),
        per_try_timeout: rule.backend_timeout.map(proto::duration),
        retry_back_off: retry.backoff.map(|base| retry_policy::RetryBackOff {
            base_interval: Some(proto::duration(base)),
            max_interval: None,
        }),
        ..retry_elsewhere()
    }
}
