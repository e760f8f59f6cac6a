//! Compression of responses. Envoy has a filter for each encoding, and they agree on one among themselves.

use envoy_types::pb::envoy::{
    config::core::v3::TypedExtensionConfig,
    extensions::{
        compression::{
            brotli::compressor::v3::Brotli, gzip::compressor::v3::Gzip, zstd::compressor::v3::Zstd,
        },
        filters::http::compressor::v3::{Compressor, CompressorPerRoute, compressor_per_route::Override},
    },
};

use super::Settings;
use crate::translate::{envoy::canonical, model::traffic::Encoding};

fn name(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Gzip => "berth.gzip",
        Encoding::Brotli => "berth.brotli",
        Encoding::Zstd => "berth.zstd",
    }
}

/// Browsers list gzip first, so by their order alone Brotli would never be chosen.
pub(super) fn filters() -> [Settings; 3] {
    let libraries = [
        (Encoding::Gzip, canonical::pack(&Gzip::default())),
        (Encoding::Brotli, canonical::pack(&Brotli::default())),
        (Encoding::Zstd, canonical::pack(&Zstd::default())),
    ];
    libraries.map(|(encoding, library)| {
        let compressor = Compressor {
            compressor_library: Some(TypedExtensionConfig {
                name: "berth".into(),
                typed_config: Some(library),
            }),
            choose_first: encoding == Encoding::Brotli,
            ..Default::default()
        };
        (name(encoding), canonical::pack(&compressor))
    })
}

pub(super) fn for_route(encoding: &Encoding) -> Settings {
    let on = CompressorPerRoute { r#override: Some(Override::Overrides(Default::default())) };
    (name(*encoding), canonical::pack(&on))
}
