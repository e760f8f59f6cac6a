//! Encodes edits of headers.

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
