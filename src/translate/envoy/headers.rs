//! Encodes edits of headers.

use std::time::Duration;

use envoy_types::pb::envoy::config::core::v3::{
    HeaderValue, HeaderValueOption, header_value_option::HeaderAppendAction,
};

use super::proto;
use crate::translate::model::http::{HeaderAction, HeaderEdit};

/// The headers to add, and those to remove.
pub(super) fn edits(edits: &[HeaderEdit]) -> (Vec<HeaderValueOption>, Vec<String>) {
    let (mut add, mut remove) = (Vec::new(), Vec::new());
    for HeaderEdit { name, action } in edits {
        match action {
            HeaderAction::Set(value) => {
                add.push(option(name, value, HeaderAppendAction::OverwriteIfExistsOrAdd))
            }
            HeaderAction::Add(value) => {
                add.push(option(name, value, HeaderAppendAction::AppendIfExistsOrAdd))
            }
            HeaderAction::Remove => remove.push(name.clone()),
        }
    }
    (add, remove)
}

fn option(name: &str, value: &str, action: HeaderAppendAction) -> HeaderValueOption {
    let header = HeaderValue { key: name.into(), value: proto::literal_format(value), ..Default::default() };
    HeaderValueOption {
        header: Some(header),
        append_action: action.into(),
        keep_empty_value: value.is_empty(),
        ..Default::default()
    }
}

/// Adds a cookie that scripts cannot read, as Envoy's own are. `value` is a format. With a `lifetime` of zero it lasts
/// until the browser closes.
pub(super) fn set_cookie(
    name: &str,
    value: &str,
    lifetime: Duration,
    attributes: &[(String, String)],
) -> HeaderValueOption {
    let has_path = attributes.iter().any(|(name, _)| name.eq_ignore_ascii_case("path"));
    let age = (!lifetime.is_zero()).then(|| format!("; Max-Age={}", lifetime.as_secs()));
    let own = attributes.iter().map(|(name, value)| match &**value {
        "" => format!("; {name}"),
        value => format!("; {name}={value}"),
    });
    let rest: String = age.into_iter().chain((!has_path).then(|| "; Path=/".into())).chain(own).collect();
    let value = format!("{}={value}{}; HttpOnly", proto::literal_format(name), proto::literal_format(&rest));
    let header = Some(HeaderValue { key: "set-cookie".into(), value, ..Default::default() });
    HeaderValueOption { header, ..Default::default() }
}
