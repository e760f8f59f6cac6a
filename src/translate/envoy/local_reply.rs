//! Corrects the responses that Envoy makes by itself.

use envoy_types::pb::envoy::{
    config::{
        accesslog::v3::{
            AccessLogFilter, ExtensionFilter, access_log_filter::FilterSpecifier,
            extension_filter::ConfigType,
        },
        core::v3::HeaderValueOption,
    },
    extensions::{
        access_loggers::filters::cel::v3::ExpressionFilter,
        filters::network::http_connection_manager::v3::ResponseMapper,
    },
};

use super::{canonical, proto};

/// An attempt has failed and the body is too large to keep for another. Envoy's 507 would tell the client that a
/// WebDAV server's disk is full.
pub(super) fn too_large_to_retry() -> ResponseMapper {
    ResponseMapper {
        status_code: proto::count(503),
        ..with_details("request_payload_exceeded_retry_buffer_limit")
    }
}

/// The page of a `responseOverride` passes no filter on its way out. Of Envoy's responses, it alone has no details.
pub(super) fn on_override(headers_to_add: Vec<HeaderValueOption>) -> ResponseMapper {
    ResponseMapper { headers_to_add, ..with_details("") }
}

fn with_details(details: &str) -> ResponseMapper {
    let test =
        ExpressionFilter { expression: format!("response.code_details == '{details}'"), cel_config: None };
    let filter = FilterSpecifier::ExtensionFilter(ExtensionFilter {
        name: "envoy.access_loggers.extension_filters.cel".into(),
        config_type: Some(ConfigType::TypedConfig(canonical::pack(&test))),
    });
    ResponseMapper { filter: Some(AccessLogFilter { filter_specifier: Some(filter) }), ..Default::default() }
}
