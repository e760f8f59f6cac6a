//! Builds the filter that sends a request and its response through an external processor.

use envoy_types::pb::{
    envoy::{
        extensions::filters::http::buffer::v3::Buffer,
        extensions::filters::http::ext_proc::v3::{
            ExternalProcessor, MetadataOptions, ProcessingMode,
            external_processor::RouteCacheAction,
            metadata_options::MetadataNamespaces,
            processing_mode::{BodySendMode, HeaderSendMode},
        },
        r#type::v3::HttpStatus,
    },
    google::protobuf::Any,
};

use super::ext_auth::grpc_service;
use crate::translate::{
    envoy::{canonical, proto, scope::Scope},
    model::{
        policy::Policies,
        security::{Body, Processor, Sent},
    },
};

/// Each with its name.
pub(super) fn filters(scope: Scope, policies: &Policies) -> Vec<(String, Any)> {
    let limit = policies.traffic.as_ref().and_then(|traffic| traffic.request_buffer);
    let each = policies.processors().enumerate();
    let each = each.map(|(at, it)| (format!("processor/{at}"), filter(scope, it, limit.unwrap_or(0))));
    // The route's own buffer comes later, and a processor that waits for a whole body holds the request back from it.
    let buffer = limit.filter(|_| policies.processors().next().is_some()).map(|limit| {
        ("processor/buffer".to_owned(), canonical::pack(&Buffer { max_request_bytes: proto::count(limit) }))
    });
    buffer.into_iter().chain(each).collect()
}

/// `largest_body` is what the route buffers of a request, which the processor may send back.
fn filter(scope: Scope, processor: &Processor, largest_body: u32) -> Any {
    let headers =
        |sent: &Option<Sent>| if sent.is_some() { HeaderSendMode::Send } else { HeaderSendMode::Skip };
    let body = |sent: &Option<Sent>| match sent.as_ref().and_then(|sent| sent.body) {
        None => BodySendMode::None,
        Some(Body::Streamed) => BodySendMode::Streamed,
        Some(Body::Buffered) => BodySendMode::Buffered,
        Some(Body::BufferedPartial) => BodySendMode::BufferedPartial,
    };
    let attributes = |sent: &Option<Sent>| sent.iter().flat_map(|sent| sent.attributes.clone()).collect();
    let namespaces =
        |names: &[String]| Some(MetadataNamespaces { untyped: names.to_vec(), ..Default::default() });
    canonical::pack(&ExternalProcessor {
        grpc_service: Some(grpc_service(scope, &processor.backend, largest_body)),
        processing_mode: Some(ProcessingMode {
            request_header_mode: headers(&processor.request).into(),
            request_body_mode: body(&processor.request).into(),
            response_header_mode: headers(&processor.response).into(),
            response_body_mode: body(&processor.response).into(),
            ..Default::default()
        }),
        request_attributes: attributes(&processor.request),
        response_attributes: attributes(&processor.response),
        allow_mode_override: processor.may_change_modes,
        allowed_override_modes: if processor.may_change_modes { bounded_modes() } else { Vec::new() },
        message_timeout: Some(proto::duration(processor.message_timeout)),
        failure_mode_allow: processor.fail_open,
        status_on_error: Some(HttpStatus { code: processor.status_on_error.into() }),
        observability_mode: processor.only_observes,
        metadata_options: Some(MetadataOptions {
            forwarding_namespaces: namespaces(&processor.reads),
            receiving_namespaces: namespaces(&processor.writes),
            ..Default::default()
        }),
        // The request's filters were chosen for its first route, so another would be reached without its guards.
        route_cache_action: RouteCacheAction::Retain.into(),
        ..Default::default()
    })
}

/// Every mode without a full-duplex body. Envoy compares all fields but that for the request's headers.
fn bounded_modes() -> Vec<ProcessingMode> {
    use BodySendMode::{Buffered, BufferedPartial, Streamed};
    let headers = [HeaderSendMode::Default, HeaderSendMode::Send, HeaderSendMode::Skip].map(i32::from);
    let bodies = [BodySendMode::None, Streamed, Buffered, BufferedPartial].map(i32::from);
    let vary = |modes: Vec<ProcessingMode>, values: &[i32], field: fn(&mut ProcessingMode) -> &mut i32| {
        let with = |mut mode: ProcessingMode, value: &i32| {
            *field(&mut mode) = *value;
            mode
        };
        modes.iter().flat_map(|mode| values.iter().map(|value| with(*mode, value))).collect::<Vec<_>>()
    };
    let modes = vary(vec![ProcessingMode::default()], &headers, |mode| &mut mode.response_header_mode);
    let modes = vary(modes, &headers, |mode| &mut mode.request_trailer_mode);
    let modes = vary(modes, &headers, |mode| &mut mode.response_trailer_mode);
    let modes = vary(modes, &bodies, |mode| &mut mode.request_body_mode);
    vary(modes, &bodies, |mode| &mut mode.response_body_mode)
}
