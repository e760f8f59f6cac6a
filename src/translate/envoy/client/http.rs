//! What a ClientTrafficPolicy changes in a connection manager.

use envoy_types::pb::envoy::{
    config::{
        common::mutation_rules::v3::{
            HeaderMutation,
            header_mutation::{Action, RemoveOnMatch},
        },
        core::v3::{
            CidrRange, HeaderValue, HeaderValueOption, HttpProtocolOptions, TypedExtensionConfig,
            header_value_option::HeaderAppendAction, http_protocol_options::HeadersWithUnderscoresAction,
        },
        route::v3::{HeaderMatcher, header_matcher::HeaderMatchSpecifier},
    },
    extensions::{
        filters::{
            http::{header_mutation::v3 as late, health_check::v3::HealthCheck},
            network::http_connection_manager::v3::{
                HttpConnectionManager, HttpFilter,
                http_connection_manager::{
                    ForwardClientCertDetails, PathWithEscapedSlashesAction, SetCurrentClientCertDetails,
                },
            },
        },
        http::original_ip_detection::{
            custom_header::v3::CustomHeaderConfig,
            xff::v3::{XffConfig, XffTrustedCidrs},
        },
    },
    r#type::v3::{HttpStatus, StatusCode},
};

use super::http1;
use crate::translate::{
    envoy::{
        aliases, canonical, codec, headers, local_reply,
        proto::{self, http_filter},
        values,
    },
    model::{
        Listener,
        aliases::Aliases,
        client::{
            CertDetail, Client, ClientAddress, Edits, EscapedSlashes, Fingerprint, ForwardMode, Http,
            RequestId, Underscores,
        },
        policy::TextMatch,
    },
};

const EXTERNAL_ADDRESS: &str = "x-envoy-external-address";

/// Envoy removes or replaces these for a client only while it takes the client's address from the connection.
const EDGE_HEADERS: [&str; 6] = [
    "x-envoy-decorator-operation",
    "x-envoy-downstream-service-cluster",
    "x-envoy-downstream-service-node",
    EXTERNAL_ADDRESS,
    "x-envoy-original-host",
    "x-envoy-original-path",
];

/// `listeners` are those that share the manager.
pub(crate) fn connection_manager(
    client: &Client,
    listeners: &[Listener],
    manager: &mut HttpConnectionManager,
) {
    let http = &client.http;
    let underscores = match http.headers.underscores.unwrap_or(Underscores::Allow) {
        Underscores::Allow => HeadersWithUnderscoresAction::Allow,
        Underscores::RejectRequest => HeadersWithUnderscoresAction::RejectRequest,
        Underscores::DropHeader => HeadersWithUnderscoresAction::DropHeader,
    };
    let common = HttpProtocolOptions {
        idle_timeout: http.idle_timeout.map(proto::duration),
        max_connection_duration: client.connections.max_age.map(proto::duration),
        max_stream_duration: http.max_stream_age.map(proto::duration),
        max_requests_per_connection: http.max_requests.and_then(proto::count),
        headers_with_underscores_action: underscores.into(),
        ..codec::common()
    };
    manager.common_http_protocol_options = Some(common);
    manager.http1_safe_max_connection_duration =
        client.connections.max_age.is_some() && !http.http1.closes_abruptly;
    manager.http_protocol_options = Some(http1::options(&http.http1, listeners));
    manager.http2_protocol_options = Some(values::http2(&http.http2));
    manager.request_timeout = http.request_timeout.map(proto::duration);
    manager.request_headers_timeout =
        http.headers_timeout.map(proto::duration).or(manager.request_headers_timeout);
    manager.stream_idle_timeout = http.stream_idle_timeout.map(proto::duration);
    manager.merge_slashes = !http.keeps_slashes;
    if let Some(action) = http.escaped_slashes {
        manager.set_path_with_escaped_slashes_action(match action {
            EscapedSlashes::KeepUnchanged => PathWithEscapedSlashesAction::KeepUnchanged,
            EscapedSlashes::RejectRequest => PathWithEscapedSlashesAction::RejectRequest,
            EscapedSlashes::UnescapeAndForward => PathWithEscapedSlashesAction::UnescapeAndForward,
            EscapedSlashes::UnescapeAndRedirect => PathWithEscapedSlashesAction::UnescapeAndRedirect,
        });
    }
    http.address.iter().for_each(|address| detect(address, manager));
    request_headers(http, &client.tls.fingerprints, manager);
    manager.http_filters.splice(..0, outermost_filters(http));
    let late = actions(&http.headers.late).filter_map(|action| match action {
        Action::Append(header) => Some(header),
        _ => None,
    });
    if let late @ [_, ..] = &late.collect::<Vec<_>>()[..] {
        manager
            .local_reply_config
            .get_or_insert_default()
            .mappers
            .push(local_reply::on_override(late.to_vec()));
    }
}

fn detect(address: &ClientAddress, manager: &mut HttpConnectionManager) {
    let (name, config) = match address {
        ClientAddress::Hops { count, append } => {
            (manager.xff_num_trusted_hops, manager.skip_xff_append) = (*count, !append);
            return;
        }
        ClientAddress::Beyond { trusted, append } => {
            let cidrs = trusted.iter().map(|block| CidrRange {
                address_prefix: block.addr().to_string(),
                prefix_len: proto::count(block.prefix_len().into()),
            });
            let xff_trusted_cidrs = Some(XffTrustedCidrs { cidrs: cidrs.collect() });
            let config = XffConfig {
                xff_trusted_cidrs,
                skip_xff_append: proto::flag(!append),
                xff_num_trusted_hops: 0,
            };
            ("xff", canonical::pack(&config))
        }
        ClientAddress::Header { name, required } => {
            let config = CustomHeaderConfig {
                header_name: name.clone(),
                allow_extension_to_set_address_as_trusted: false,
                reject_with_status: required.then_some(HttpStatus { code: StatusCode::Forbidden.into() }),
            };
            ("custom_header", canonical::pack(&config))
        }
    };
    let name = format!("envoy.http.original_ip_detection.{name}");
    manager.original_ip_detection_extensions =
        vec![TypedExtensionConfig { name, typed_config: Some(config) }];
    manager.use_remote_address = proto::flag(false);
}

fn request_headers(http: &Http, fingerprints: &[Fingerprint], manager: &mut HttpConnectionManager) {
    let headers = &http.headers;
    manager.strip_trailing_host_dot = !headers.keeps_host_dot;
    manager.max_request_headers_kb = headers.max_kib.and_then(proto::count);
    if let Some((mode, details)) = &headers.client_cert {
        manager.set_forward_client_cert_details(match mode {
            ForwardMode::Sanitize => ForwardClientCertDetails::Sanitize,
            ForwardMode::ForwardOnly => ForwardClientCertDetails::ForwardOnly,
            ForwardMode::AppendForward => ForwardClientCertDetails::AppendForward,
            ForwardMode::SanitizeSet => ForwardClientCertDetails::SanitizeSet,
            ForwardMode::AlwaysForwardOnly => ForwardClientCertDetails::AlwaysForwardOnly,
        });
        manager.set_current_client_cert_details = Some(SetCurrentClientCertDetails {
            subject: proto::flag(details.contains(&CertDetail::Subject)),
            cert: details.contains(&CertDetail::Cert),
            chain: details.contains(&CertDetail::Chain),
            dns: details.contains(&CertDetail::Dns),
            uri: details.contains(&CertDetail::Uri),
            ..Default::default()
        });
    }

    let id = headers.request_id.unwrap_or(RequestId::Generate);
    let preserves = matches!(id, RequestId::Preserve | RequestId::PreserveOrGenerate);
    manager.preserve_external_request_id = preserves;
    manager.generate_request_id =
        proto::flag(false).filter(|_| matches!(id, RequestId::Preserve | RequestId::Disable));
    let at_edge = manager.original_ip_detection_extensions.is_empty();
    let drops_id = id == RequestId::Disable || (id == RequestId::Generate && !at_edge);
    let untrusted = EDGE_HEADERS.into_iter().filter(|_| !at_edge).chain(drops_id.then_some("x-request-id"));
    let mutations: Vec<_> = untrusted
        .map(|name| Action::Remove(name.into()))
        .chain(actions(&headers.early))
        .chain(fingerprints.iter().flat_map(|kind| fingerprint(*kind)))
        .map(mutation)
        .collect();
    manager
        .early_header_mutation_extensions
        .extend(aliases::on_arrival(&Aliases::of_listener(http).patterns(), mutations));
}

/// The first filter is the last to see a response.
fn outermost_filters(http: &Http) -> Vec<HttpFilter> {
    let mut filters = Vec::new();
    let response_mutations: Vec<_> = actions(&http.headers.late).map(mutation).collect();
    let mut request_mutations = Vec::new();
    // Envoy tells backends the client's address by itself only where no extension finds it.
    if let Some(ClientAddress::Beyond { .. } | ClientAddress::Header { .. }) = http.address {
        let value = "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%".into();
        let header = Some(HeaderValue { key: EXTERNAL_ADDRESS.into(), value, ..Default::default() });
        let append_action = HeaderAppendAction::OverwriteIfExistsOrAdd.into();
        request_mutations.push(mutation(Action::Append(HeaderValueOption {
            header,
            append_action,
            ..Default::default()
        })));
    }
    if !response_mutations.is_empty() || !request_mutations.is_empty() {
        let mutations = Some(late::Mutations { request_mutations, response_mutations, ..Default::default() });
        let config = late::HeaderMutation { mutations, ..Default::default() };
        filters.push(http_filter("berth.client_headers", canonical::pack(&config)));
    }
    if let Some(path) = &http.health_path {
        let exact = HeaderMatchSpecifier::StringMatch(values::text_match(&TextMatch::Exact(path.clone())));
        let path =
            HeaderMatcher { name: ":path".into(), header_match_specifier: Some(exact), ..Default::default() };
        let config =
            HealthCheck { pass_through_mode: proto::flag(false), headers: vec![path], ..Default::default() };
        filters.push(http_filter("envoy.filters.http.health_check", canonical::pack(&config)));
    }
    filters
}

fn actions(edits: &Edits) -> impl Iterator<Item = Action> {
    let (add, remove) = headers::edits(&edits.always);
    let (mut if_absent, _) = headers::edits(&edits.if_absent);
    if_absent.iter_mut().for_each(|option| option.set_append_action(HeaderAppendAction::AddIfAbsent));
    let matched = edits
        .removed
        .iter()
        .map(|names| Action::RemoveOnMatch(RemoveOnMatch { key_matcher: Some(values::text_match(names)) }));
    remove
        .into_iter()
        .map(Action::Remove)
        .chain(matched)
        .chain(add.into_iter().chain(if_absent).map(Action::Append))
}

/// Replaces a client's own header, also where there is no fingerprint to put in its place.
fn fingerprint(kind: Fingerprint) -> [Action; 2] {
    let (name, format) = match kind {
        Fingerprint::Ja3 => ("x-forwarded-ja3", "%TLS_JA3_FINGERPRINT%"),
        Fingerprint::Ja4 => ("x-forwarded-ja4", "%TLS_JA4_FINGERPRINT%"),
    };
    let header = Some(HeaderValue { key: name.into(), value: format.into(), ..Default::default() });
    [Action::Remove(name.into()), Action::Append(HeaderValueOption { header, ..Default::default() })]
}

fn mutation(action: Action) -> HeaderMutation {
    HeaderMutation { action: Some(action) }
}
