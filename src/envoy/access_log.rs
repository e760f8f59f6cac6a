//! A Gateway's telemetry settings in; the access logs of one of its proxies out.

use envoy_types::pb::{
    envoy::{
        config::{
            accesslog::v3::{AccessLog, access_log::ConfigType},
            core::v3::{SubstitutionFormatString, substitution_format_string::Format},
        },
        extensions::access_loggers::{
            file::v3::{FileAccessLog, file_access_log},
            stream::v3::{StdoutAccessLog, stdout_access_log},
        },
    },
    google::protobuf::{Struct, Value, value::Kind},
};

use super::{canonical, proto, scope::Scope};
use crate::{key::ListenerPort, parameters::LogFormat};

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
pub const HTTP: Fields = &[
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

/// `own` are the proxy's fields in the default format. Every JSON format names the Gateway.
pub fn access_logs(scope: Scope, port: ListenerPort, own: Fields) -> Vec<AccessLog> {
    let port = port.to_string();
    let identity = [("gateway_namespace", &*scope.gateway.namespace), ("gateway_name", &*scope.gateway.name)];
    let logs = scope.options.telemetry.access_logs.iter().map(|log| {
        let format = match &log.format {
            LogFormat::Default => {
                json(COMMON.iter().chain(own).chain(&identity).copied().chain([("listener_port", &*port)]))
            }
            LogFormat::Json(fields) => {
                json(fields.iter().map(|(key, value)| (&**key, &**value)).chain(identity))
            }
            LogFormat::Text(text) => Format::TextFormatSource(proto::inline(text)),
        };
        sink(&log.path, SubstitutionFormatString { format: Some(format), ..Default::default() })
    });
    logs.collect()
}

fn json<'a>(fields: impl Iterator<Item = (&'a str, &'a str)>) -> Format {
    let text = |value: &str| Value { kind: Some(Kind::StringValue(value.into())) };
    Format::JsonFormat(Struct { fields: fields.map(|(key, value)| (key.to_owned(), text(value))).collect() })
}

fn sink(path: &str, format: SubstitutionFormatString) -> AccessLog {
    // A container's standard output cannot always be opened by its path.
    let (name, config) = if path == "/dev/stdout" {
        let access_log_format = Some(stdout_access_log::AccessLogFormat::LogFormat(format));
        ("envoy.access_loggers.stdout", canonical::pack(&StdoutAccessLog { access_log_format }))
    } else {
        let access_log_format = Some(file_access_log::AccessLogFormat::LogFormat(format));
        (
            "envoy.access_loggers.file",
            canonical::pack(&FileAccessLog { path: path.into(), access_log_format }),
        )
    };
    AccessLog { name: name.into(), config_type: Some(ConfigType::TypedConfig(config)), ..Default::default() }
}
