//! `telemetry.accessLog` in; the logs to write, in formats that Envoy will accept, out.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Fault, fault};
use crate::api::envoy_proxy::{AccessLogSetting, AccessLogSpec, EnvoyProxySpec};

pub(super) const STANDARD_OUTPUT: &str = "/dev/stdout";

/// Operators that take no argument.
const PLAIN: &str = "BYTES_RECEIVED BYTES_SENT CONNECTION_ID CONNECTION_TERMINATION_DETAILS \
    DOWNSTREAM_DIRECT_REMOTE_ADDRESS DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT DOWNSTREAM_LOCAL_ADDRESS \
    DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT DOWNSTREAM_LOCAL_PORT DOWNSTREAM_PEER_FINGERPRINT_256 \
    DOWNSTREAM_PEER_ISSUER DOWNSTREAM_PEER_SERIAL DOWNSTREAM_PEER_SUBJECT DOWNSTREAM_PEER_URI_SAN \
    DOWNSTREAM_REMOTE_ADDRESS DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT DOWNSTREAM_REMOTE_PORT \
    DOWNSTREAM_TLS_CIPHER DOWNSTREAM_TLS_VERSION DOWNSTREAM_TRANSPORT_FAILURE_REASON \
    DOWNSTREAM_WIRE_BYTES_RECEIVED DOWNSTREAM_WIRE_BYTES_SENT DURATION GRPC_STATUS GRPC_STATUS_NUMBER HOSTNAME \
    PROTOCOL REQUESTED_SERVER_NAME REQUEST_DURATION REQUEST_HEADERS_BYTES REQUEST_TX_DURATION RESPONSE_CODE \
    RESPONSE_CODE_DETAILS RESPONSE_DURATION RESPONSE_FLAGS RESPONSE_FLAGS_LONG RESPONSE_HEADERS_BYTES \
    RESPONSE_TX_DURATION ROUTE_NAME START_TIME STREAM_ID TRACE_ID UPSTREAM_CLUSTER UPSTREAM_HOST \
    UPSTREAM_LOCAL_ADDRESS UPSTREAM_PROTOCOL UPSTREAM_REMOTE_ADDRESS UPSTREAM_REQUEST_ATTEMPT_COUNT \
    UPSTREAM_TLS_CIPHER UPSTREAM_TLS_VERSION UPSTREAM_TRANSPORT_FAILURE_REASON UPSTREAM_WIRE_BYTES_RECEIVED \
    UPSTREAM_WIRE_BYTES_SENT";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct AccessLog {
    pub format: LogFormat,
    /// A file in Envoy's container.
    pub path: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum LogFormat {
    /// Berth's own JSON.
    Default,
    /// Ends in a newline.
    Text(String),
    Json(BTreeMap<String, String>),
}

fn written(spec: &EnvoyProxySpec) -> Option<&AccessLogSpec> {
    spec.telemetry.as_ref()?.access_log.as_ref()
}

pub(super) fn effective(spec: &EnvoyProxySpec) -> Vec<AccessLog> {
    match written(spec) {
        Some(AccessLogSpec { disable: Some(true), .. }) => Vec::new(),
        Some(AccessLogSpec { settings: Some(settings), .. }) => settings.iter().flat_map(logs).collect(),
        _ => logs(&AccessLogSetting::default()),
    }
}

fn logs(setting: &AccessLogSetting) -> Vec<AccessLog> {
    let format = setting.format.clone().unwrap_or_default();
    let format = match (format.text, format.json) {
        (Some(text), _) => LogFormat::Text(format!("{}\n", text.trim_end_matches('\n'))),
        (_, Some(json)) if !json.is_empty() => LogFormat::Json(json),
        _ => LogFormat::Default,
    };
    let sinks = setting.sinks.clone().unwrap_or_else(|| vec![Default::default()]);
    let paths = sinks.into_iter().map(|sink| sink.file.and_then(|file| file.path));
    paths
        .map(|path| AccessLog { format: format.clone(), path: path.unwrap_or(STANDARD_OUTPUT.into()) })
        .collect()
}

pub(super) fn check(spec: &EnvoyProxySpec) -> Result<(), Fault> {
    let settings = written(spec).and_then(|log| log.settings.as_deref()).unwrap_or_default();
    for (index, setting) in settings.iter().enumerate() {
        let field = format!("spec.telemetry.accessLog.settings[{index}]");
        for log in logs(setting) {
            if !log.path.starts_with('/') || log.path.contains(char::is_control) {
                return fault(format!("{field}.sinks"), format!("{:?} is not an absolute path", log.path));
            }
            match &log.format {
                LogFormat::Default => {}
                LogFormat::Text(text) => {
                    check_format(text).or_else(|cause| fault(format!("{field}.format.text"), cause))?;
                }
                LogFormat::Json(json) => json.iter().try_for_each(|(key, text)| {
                    check_format(text).or_else(|cause| fault(format!("{field}.format.json[{key}]"), cause))
                })?,
            }
        }
    }
    Ok(())
}

/// Envoy rejects a whole listener for one operator that it does not know, so only known ones pass.
fn check_format(format: &str) -> Result<(), String> {
    if format.contains('\0') {
        return Err("holds a NUL character".into());
    }
    let mut rest = format;
    while let Some((_, after)) = rest.split_once('%') {
        let (name, tail) = after.split_at(after.find(['%', '(']).unwrap_or(after.len()));
        let (argument, tail) = match tail.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            Some((argument, tail)) => (Some(argument), tail),
            None => (None, tail),
        };
        let Some((length, tail)) = tail.split_once('%') else {
            return Err("has a % that is not closed; write %% for the character itself".into());
        };
        let is_header = |name: &str| {
            let name = name.strip_prefix(':').unwrap_or(name);
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        };
        let known = match (name, argument) {
            ("", None) => length.is_empty(),
            ("REQ" | "RESP" | "TRAILER", Some(headers)) => {
                headers.splitn(2, '?').all(is_header)
                    && (length.is_empty() || length.strip_prefix(':').is_some_and(is_length))
            }
            ("START_TIME", Some(time)) => length.is_empty() && !time.contains(['\n', 'n']),
            (name, None) => length.is_empty() && PLAIN.split_whitespace().any(|plain| plain == name),
            _ => false,
        };
        if !known {
            let written = &after[..after.len() - tail.len()];
            return Err(format!("%{written} is not a supported operator"));
        }
        rest = tail;
    }
    Ok(())
}

fn is_length(digits: &str) -> bool {
    (1..=5).contains(&digits.len()) && digits.bytes().all(|b| b.is_ascii_digit())
}
