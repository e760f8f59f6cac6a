//! A message in; the same bytes for it on every replica out.
//!
//! The generated types hold maps as `HashMap`s, which encode in a random order. Every message that is a
//! resource, or is packed in an `Any`, must therefore be encoded here, and list its maps in [`maps`].

use envoy_types::pb::google::protobuf::Any;
use prost::{
    Message, Name,
    encoding::{WireType, decode_key, decode_varint},
};

/// The maps that may have several entries, each as the field numbers that lead to it.
fn maps(package: &str, name: &str) -> &'static [&'static [u32]] {
    match (package, name) {
        // typed_per_filter_config, and route.weighted_clusters.clusters.typed_per_filter_config
        ("envoy.config.route.v3", "Route") => &[&[13], &[2, 3, 1, 10]],
        // typed_per_filter_config
        ("envoy.config.route.v3", "VirtualHost") => &[&[15]],
        // typed_extension_protocol_options
        ("envoy.config.cluster.v3", "Cluster") => &[&[36]],
        // log_format.json_format.fields
        ("envoy.extensions.access_loggers.stream.v3", "StdoutAccessLog") => &[&[1, 2, 1]],
        ("envoy.extensions.access_loggers.file.v3", "FileAccessLog") => &[&[5, 2, 1]],
        // attributes
        (
            "envoy.extensions.tracers.opentelemetry.resource_detectors.v3",
            "StaticConfigResourceDetectorConfig",
        ) => &[&[1]],
        // providers, and requirement_map
        ("envoy.extensions.filters.http.jwt_authn.v3", "JwtAuthentication") => &[&[1], &[5]],
        // check_settings.context_extensions
        ("envoy.extensions.filters.http.ext_authz.v3", "ExtAuthzPerRoute") => &[&[2, 1]],
        _ => &[],
    }
}

pub fn encode<M: Message + Name>(message: &M) -> Vec<u8> {
    let mut bytes = message.encode_to_vec();
    for path in maps(M::PACKAGE, M::NAME) {
        sort(&mut bytes, path);
    }
    // Encoding can leave as much again to spare, and resources are kept.
    bytes.shrink_to_fit();
    bytes
}

pub fn pack<M: Message + Name>(message: &M) -> Any {
    Any { type_url: M::type_url(), value: encode(message) }
}

/// Appends an encoded message to another, as one more item of its repeated field `number`.
pub fn append(message: &mut Vec<u8>, number: u32, item: &[u8]) {
    prost::encoding::encode_key(number, WireType::LengthDelimited, message);
    prost::encoding::encode_varint(item.len() as u64, message);
    message.extend_from_slice(item);
}

/// Sorts a map's entries, which prost writes one after another, by their bytes. No length changes.
fn sort(message: &mut [u8], path: &[u32]) {
    let Some((number, deeper)) = path.split_first() else { return };
    let (mut at, mut entries) = (0, Vec::new());
    while at < message.len() {
        let (found, payload, end) = field(message, at);
        if found == *number && deeper.is_empty() {
            entries.push(at..end);
        } else if found == *number {
            sort(&mut message[payload..end], deeper);
        }
        at = end;
    }
    if let [first, .., last] = &entries[..] {
        let mut sorted: Vec<&[u8]> = entries.iter().map(|entry| &message[entry.clone()]).collect();
        sorted.sort_unstable();
        let sorted = sorted.concat();
        message[first.start..last.end].copy_from_slice(&sorted);
    }
}

/// The number of the field that starts at `at`, and where its payload starts and ends.
fn field(message: &[u8], at: usize) -> (u32, usize, usize) {
    const VALID: &str = "prost has just encoded it";
    let mut rest = &message[at..];
    let (number, wire_type) = decode_key(&mut rest).expect(VALID);
    let length = match wire_type {
        WireType::Varint => decode_varint(&mut rest).map(|_| 0).expect(VALID),
        WireType::LengthDelimited => decode_varint(&mut rest).expect(VALID) as usize,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => 0,
    };
    let payload = message.len() - rest.len();
    (number, payload, payload + length)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use envoy_types::pb::envoy::config::{
        cluster::v3::Cluster,
        route::v3::{
            Route, RouteAction, VirtualHost, WeightedCluster, route, route_action, weighted_cluster,
        },
    };

    use super::*;

    fn map() -> HashMap<String, Any> {
        (0..12).map(|key| (key.to_string(), Any { type_url: "t".into(), value: vec![key] })).collect()
    }

    fn assert_canonical<M: Message + Name + Default + PartialEq + std::fmt::Debug>(make: impl Fn() -> M) {
        assert_eq!(encode(&make()), encode(&make()));
        assert_eq!(M::decode(&encode(&make())[..]).unwrap(), make());
    }

    #[test]
    fn equal_messages_give_equal_bytes_that_read_back() {
        assert_canonical(|| Cluster {
            typed_extension_protocol_options: map(),
            lb_policy: 1,
            ..Default::default()
        });
        assert_canonical(|| VirtualHost { typed_per_filter_config: map(), ..Default::default() });
        assert_canonical(|| {
            let weight =
                || weighted_cluster::ClusterWeight { typed_per_filter_config: map(), ..Default::default() };
            let clusters = WeightedCluster { clusters: vec![weight(), weight()], ..Default::default() };
            let cluster_specifier = Some(route_action::ClusterSpecifier::WeightedClusters(clusters));
            let action = Some(route::Action::Route(RouteAction { cluster_specifier, ..Default::default() }));
            Route { typed_per_filter_config: map(), action, ..Default::default() }
        });
    }
}
