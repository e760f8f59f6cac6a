//! Encodes a protobuf message to the same bytes on every replica.
//!
//! The generated types hold maps as `HashMap`s, which encode in a random order. Every message that is a
//! resource, or is packed in an `Any`, must therefore be encoded here, where its maps are sorted.

use envoy_types::pb::google::protobuf::Any;
use prost::{
    Message, Name,
    encoding::{WireType, decode_key, decode_varint},
};

/// A type of message that is an entry of a map, or can hold one at some depth.
struct Layout {
    name: &'static str,
    is_map_entry: bool,
    /// The number of each field that is of such a type, and that type's position in [`LAYOUTS`].
    fields: &'static [(u32, usize)],
}

/// Sorted by name. The build script derives it from Envoy's descriptors.
static LAYOUTS: &[Layout] = include!(concat!(env!("OUT_DIR"), "/envoy-maps.rs"));

pub(super) fn encode<M: Message + Name>(message: &M) -> Vec<u8> {
    let mut bytes = message.encode_to_vec();
    let name = M::full_name();
    if let Ok(at) = LAYOUTS.binary_search_by(|layout| layout.name.cmp(&name)) {
        sort_maps(&mut bytes, &LAYOUTS[at]);
    }
    // Encoding can leave as much again to spare, and resources are kept.
    bytes.shrink_to_fit();
    bytes
}

pub(super) fn pack<M: Message + Name>(message: &M) -> Any {
    Any { type_url: M::type_url(), value: encode(message) }
}

/// Appends an encoded message to another, as one more item of its repeated field `number`.
pub(crate) fn append(message: &mut Vec<u8>, number: u32, item: &[u8]) {
    prost::encoding::encode_key(number, WireType::LengthDelimited, message);
    prost::encoding::encode_varint(item.len() as u64, message);
    message.extend_from_slice(item);
}

/// Sorts the entries of each map, which prost writes one after another, by their bytes. No length changes.
fn sort_maps(message: &mut [u8], layout: &Layout) {
    let (mut at, mut entries) = (0, Vec::new());
    while at < message.len() {
        let (number, payload, end) = field(message, at);
        if let Some((_, inner)) = layout.fields.iter().find(|(known, _)| *known == number) {
            sort_maps(&mut message[payload..end], &LAYOUTS[*inner]);
            if LAYOUTS[*inner].is_map_entry {
                entries.push((number, at..end));
            }
        }
        at = end;
    }
    for map in entries.chunk_by(|a, b| a.0 == b.0) {
        if let [(_, first), .., (_, last)] = map {
            let mut sorted: Vec<&[u8]> = map.iter().map(|(_, entry)| &message[entry.clone()]).collect();
            sorted.sort_unstable();
            let sorted = sorted.concat();
            message[first.start..last.end].copy_from_slice(&sorted);
        }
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

    use envoy_types::pb::{
        envoy::config::{
            cluster::v3::Cluster,
            core::v3::Metadata,
            route::v3::{
                Route, RouteAction, VirtualHost, WeightedCluster, route, route_action, weighted_cluster,
            },
        },
        google::protobuf::{Struct, Value, value},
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
    fn a_map_is_sorted_at_any_depth_and_within_another_map() {
        let within = |fields| Value { kind: Some(value::Kind::StructValue(Struct { fields })) };
        let fields = |make: &dyn Fn() -> Value| (0..12).map(|key| (key.to_string(), make())).collect();
        assert_canonical(|| {
            let nested = Struct { fields: fields(&|| within(fields(&Value::default))) };
            let metadata =
                Metadata { filter_metadata: [("a".into(), nested)].into(), typed_filter_metadata: map() };
            Cluster { metadata: Some(metadata), ..Default::default() }
        });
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
