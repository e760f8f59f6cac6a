//! Builds the values that Envoy's `set_filter_state` filters set, by which one filter directs another.

use envoy_types::pb::envoy::{
    config::core::v3::{SubstitutionFormatString, substitution_format_string::Format},
    extensions::filters::common::set_filter_state::v3::{
        FilterStateValue,
        filter_state_value::{Key, Value},
    },
};

use super::proto;

/// Overrides the cluster of a `tcp_proxy`.
pub(super) const TCP_PROXY_CLUSTER: &str = "envoy.tcp_proxy.cluster";
/// Where a cluster of type `ORIGINAL_DST` connects.
pub(super) const DESTINATION: &str = "envoy.network.transport_socket.original_dst_address";

pub(super) fn format(text: &str) -> SubstitutionFormatString {
    SubstitutionFormatString {
        format: Some(Format::TextFormatSource(proto::inline(text))),
        ..Default::default()
    }
}

/// `text` is a format.
pub(super) fn value(key: &str, text: String) -> FilterStateValue {
    FilterStateValue {
        key: Some(Key::ObjectKey(key.into())),
        value: Some(Value::FormatString(format(&text))),
        ..Default::default()
    }
}

pub(super) fn unless_empty(key: &str, text: String) -> FilterStateValue {
    let format = SubstitutionFormatString { omit_empty_values: true, ..format(&text) };
    FilterStateValue { skip_if_empty: true, value: Some(Value::FormatString(format)), ..value(key, text) }
}
