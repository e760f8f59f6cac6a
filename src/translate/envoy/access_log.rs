//! Builds the access logs of a listener's HTTP, TCP or UDP proxy from its Gateway's telemetry settings.

use std::collections::BTreeMap;

use envoy_types::pb::{
    envoy::{
        config::{
            accesslog::v3::{AccessLog, access_log::ConfigType},
            core::v3::{SubstitutionFormatString, substitution_format_string::Format},
        },
        extensions::access_loggers::{
            file::v3::{FileAccessLog, file_access_log},
            open_telemetry::v3::OpenTelemetryAccessLogConfig,
            stream::v3::{StdoutAccessLog, stdout_access_log},
        },
    },
    google::protobuf::{Any, Struct, Value, value::Kind},
    opentelemetry::proto::common::v1::{AnyValue, KeyValue, KeyValueList, any_value},
};

use super::{canonical, collector, proto, scope::Scope};
use crate::{
    base::key::ListenerPort,
    translate::parameters::{LogFormat, LogSink, Otlp},
};

type Fields<'a> = &'a [(&'a str, &'a str)];

const COMMON: Fields = &[
    ("start_time", "%START_TIME%"),
    ("duration", "%DURATION%"),
    ("response_flags", "%RESPONSE_FLAGS%"),
    ("bytes_received", "%BYTES_RECEIVED%"),
    ("bytes_sent", "%BYTES_SENT%"),
    ("downstream_remote_address", "%DOWNSTREAM_REMOTE_ADDRESS%"),
    ("requested_server_name", "%REQUESTED_SERVER_NAME%"),
    ("upstream_cluster", "%UPSTREAM_CLUSTER%"),
    ("upstream_host", "%UPSTREAM_HOST%"),
    ("upstream_transport_failure_reason", "%UPSTREAM_TRANSPORT_FAILURE_REASON%"),
];

/// The query is left out, since it often holds credentials and the log is shared between tenants.
pub(super) const HTTP: Fields = &[
    ("route_name", "%ROUTE_NAME%"),
    ("method", "%REQ(:METHOD)%"),
    ("authority", "%REQ(:AUTHORITY)%"),
    ("path", "%PATH(NQ:ORIG_OR_PATH)%"),
    ("protocol", "%PROTOCOL%"),
    ("response_code", "%RESPONSE_CODE%"),
    ("response_code_details", "%RESPONSE_CODE_DETAILS%"),
    ("request_id", "%REQ(X-REQUEST-ID)%"),
    ("user_agent", "%REQ(USER-AGENT)%"),
    ("x_forwarded_for", "%REQ(X-FORWARDED-FOR)%"),
];

/// `own` are the proxy's fields in the default format. Every format but text in a file names the Gateway, and has
/// the field of the `tenant`.
pub(crate) fn access_logs(
    scope: Scope,
    port: ListenerPort,
    own: Fields,
    tenant: Option<(&str, &str)>,
) -> Vec<AccessLog> {
    let port = port.to_string();
    let logs = scope.options.telemetry.access_logs.iter().map(|log| {
        let (text, mut fields): (_, BTreeMap<&str, &str>) = match &log.format {
            LogFormat::Default => {
                (None, COMMON.iter().chain(own).copied().chain([("listener_port", &*port)]).collect())
            }
            LogFormat::Json(fields) => (None, fields.iter().map(|(key, value)| (&**key, &**value)).collect()),
            LogFormat::Text(text) => (Some(text.as_str()), BTreeMap::new()),
        };
        fields.extend(scope.identity().into_iter().chain(tenant));
        let (name, config) = match &log.sink {
            LogSink::File(path) => file(
                path,
                text.map_or_else(|| json(fields), |text| Format::TextFormatSource(proto::inline(text))),
            ),
            LogSink::OpenTelemetry(otlp) => ("open_telemetry", open_telemetry(scope, otlp, text, fields)),
        };
        let config_type = Some(ConfigType::TypedConfig(config));
        AccessLog { name: format!("envoy.access_loggers.{name}"), config_type, ..Default::default() }
    });
    logs.collect()
}

fn json(fields: BTreeMap<&str, &str>) -> Format {
    let text = |value: &str| Value { kind: Some(Kind::StringValue(value.into())) };
    Format::JsonFormat(Struct {
        fields: fields.into_iter().map(|(key, value)| (key.to_owned(), text(value))).collect(),
    })
}

fn file(path: &str, format: Format) -> (&'static str, Any) {
    let format = SubstitutionFormatString { format: Some(format), ..Default::default() };
    // A container's standard output cannot always be opened by its path.
    if path == "/dev/stdout" {
        let access_log_format = Some(stdout_access_log::AccessLogFormat::LogFormat(format));
        ("stdout", canonical::pack(&StdoutAccessLog { access_log_format }))
    } else {
        let access_log_format = Some(file_access_log::AccessLogFormat::LogFormat(format));
        ("file", canonical::pack(&FileAccessLog { path: path.into(), access_log_format }))
    }
}

/// A line of text is the record's body, and fields are its attributes.
fn open_telemetry(scope: Scope, otlp: &Otlp, text: Option<&str>, fields: BTreeMap<&str, &str>) -> Any {
    let value = |text: &str| AnyValue { value: Some(any_value::Value::StringValue(text.into())) };
    let list = |entries: BTreeMap<&str, &str>| {
        let entry = |(key, text): (&str, &str)| KeyValue {
            key: key.into(),
            value: Some(value(text)),
            ..Default::default()
        };
        Some(KeyValueList { values: entries.into_iter().map(entry).collect() })
    };
    let service = collector::service_name(scope);
    let mut resource = BTreeMap::from([("service.name", &*service)]);
    resource.extend(otlp.resource.iter().map(|(key, value)| (&**key, &**value)));
    canonical::pack(&OpenTelemetryAccessLogConfig {
        grpc_service: Some(collector::grpc_service(scope, otlp)),
        log_name: "access".into(),
        resource_attributes: list(resource),
        body: text.map(|text| value(text.trim_end_matches('\n'))),
        attributes: list(fields),
        ..Default::default()
    })
}
