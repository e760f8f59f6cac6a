//! Builds the filter that asks an external authorization service.

use envoy_types::pb::{
    envoy::{
        config::core::v3::{ApiVersion, GrpcService, HttpUri, grpc_service, http_uri::HttpUpstreamType},
        extensions::filters::http::ext_authz::v3::{
            AuthorizationResponse, BufferSettings, CheckSettings, ExtAuthz, ExtAuthzPerRoute, HttpService,
            ext_authz::Services, ext_authz_per_route::Override,
        },
        r#type::{
            matcher::v3::{ListStringMatcher, string_matcher::MatchPattern},
            v3::HttpStatus,
        },
    },
    google::protobuf::Any,
};

use crate::translate::{
    envoy::{canonical, proto, scope::Scope},
    model::security::{AuthProtocol, ExtAuth, Security},
};

/// The service is a tenant's, so what it may make a shared Envoy hold is bounded.
const LARGEST_ANSWER: u32 = 1 << 20;

pub(super) fn filter(scope: Scope, external: &ExtAuth) -> Any {
    let (cluster, timeout) =
        (scope.cluster(Some(&external.backend)), Some(proto::duration(external.timeout)));
    let service = match &external.protocol {
        AuthProtocol::Grpc { authority, .. } => Services::GrpcService(GrpcService {
            target_specifier: Some(grpc_service::TargetSpecifier::EnvoyGrpc(grpc_service::EnvoyGrpc {
                cluster_name: cluster,
                authority: authority.clone(),
                max_receive_message_length: proto::count(LARGEST_ANSWER),
                ..Default::default()
            })),
            timeout,
            ..Default::default()
        }),
        AuthProtocol::Http { path_prefix, path_override, backend_headers } => {
            Services::HttpService(HttpService {
                // Envoy requires a URI, and does not use it.
                server_uri: Some(HttpUri {
                    uri: "http://unused".into(),
                    timeout,
                    http_upstream_type: Some(HttpUpstreamType::Cluster(cluster)),
                }),
                path_prefix: path_prefix.clone(),
                path_override: path_override.clone(),
                authorization_response: Some(AuthorizationResponse {
                    allowed_upstream_headers: names(backend_headers),
                    ..Default::default()
                }),
                ..Default::default()
            })
        }
    };
    canonical::pack(&ExtAuthz {
        services: Some(service),
        transport_api_version: ApiVersion::V3.into(),
        allowed_headers: names(&external.request_headers),
        with_request_body: (external.max_body)
            .map(|max_request_bytes| BufferSettings { max_request_bytes, ..Default::default() }),
        failure_mode_allow: external.fail_open,
        status_on_error: Some(HttpStatus { code: external.status_on_error.into() }),
        // Without it, Envoy trusts the service not to send a malformed header.
        validate_mutations: true,
        ..Default::default()
    })
}

pub(crate) fn on_route(external: &ExtAuth) -> Option<Any> {
    let AuthProtocol::Grpc { context, .. } = &external.protocol else { return None };
    let settings =
        CheckSettings { context_extensions: context.clone().into_iter().collect(), ..Default::default() };
    let config = ExtAuthzPerRoute { r#override: Some(Override::CheckSettings(settings)) };
    (!context.is_empty()).then(|| canonical::pack(&config))
}

/// The headers that a backend takes for the service's word, but that the service never sees. When it does not
/// set one, the client's own would get through.
pub(super) fn forgeable<'a>(policy: &'a Security, external: &'a ExtAuth) -> impl Iterator<Item = &'a String> {
    let spared: Vec<_> = policy.identity_headers().chain(&external.request_headers).collect();
    external.backend_headers().iter().filter(move |name| *name != "authorization" && !spared.contains(name))
}

fn names(headers: &[String]) -> Option<ListStringMatcher> {
    let patterns = headers.iter().map(|name| proto::pattern(MatchPattern::Exact(name.clone()))).collect();
    (!headers.is_empty()).then_some(ListStringMatcher { patterns })
}
