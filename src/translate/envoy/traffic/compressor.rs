//! Compression of responses. Envoy has a filter for each encoding, and they agree on one among themselves.

use envoy_types::pb::envoy::{
    config::core::v3::TypedExtensionConfig,
    extensions::{
        common::matching::v3::{ExtensionWithMatcher, ExtensionWithMatcherPerRoute},
        compression::{
            brotli::compressor::v3::Brotli, gzip::compressor::v3::Gzip, zstd::compressor::v3::Zstd,
        },
        filters::common::matcher::action::v3::SkipFilter,
        filters::http::compressor::v3::{Compressor, CompressorPerRoute, compressor_per_route::Override},
    },
    r#type::matcher::v3::HttpResponseHeaderMatchInput,
};

use envoy_types::pb::xds::r#type::matcher::v3::{
    Matcher,
    matcher::{MatcherList, MatcherType, matcher_list::FieldMatcher},
    string_matcher::MatchPattern,
};

use super::{Settings, predicate};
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
        // A route cannot set the compressor's shortest length, but it can replace this matcher.
        let matched = ExtensionWithMatcher {
            xds_matcher: skipping(MatchPattern::Exact("0".into())),
            extension_config: Some(TypedExtensionConfig {
                name: name(encoding).into(),
                typed_config: Some(canonical::pack(&compressor)),
            }),
            ..Default::default()
        };
        (name(encoding), canonical::pack(&matched))
    })
}

pub(super) fn for_route(encoding: Encoding, shortest: Option<u32>) -> Settings {
    let on = match shortest {
        Some(length) => canonical::pack(&ExtensionWithMatcherPerRoute {
            xds_matcher: skipping(predicate::regex(&below(length))),
        }),
        None => {
            canonical::pack(&CompressorPerRoute { r#override: Some(Override::Overrides(Default::default())) })
        }
    };
    (name(encoding), on)
}

/// Skips the filter for responses of these lengths.
fn skipping(lengths: MatchPattern) -> Option<Matcher> {
    let input = canonical::pack(&HttpResponseHeaderMatchInput { header_name: "content-length".into() });
    let skip = FieldMatcher {
        predicate: Some(predicate::test(input, lengths)),
        on_match: Some(predicate::action(canonical::pack(&SkipFilter {}))),
    };
    Some(Matcher {
        matcher_type: Some(MatcherType::MatcherList(MatcherList { matchers: vec![skip] })),
        on_no_match: None,
    })
}

/// A regular expression for the numbers below one of two digits or more: those with fewer digits, and those that first
/// differ from it in a lower one.
fn below(number: u32) -> String {
    let digits = number.to_string();
    let lower = digits.bytes().enumerate().filter(|(_, digit)| *digit > b'0').map(|(at, digit)| {
        format!("{}[0-{}][0-9]{{{}}}", &digits[..at], char::from(digit - 1), digits.len() - at - 1)
    });
    let shorter = format!("[0-9]{{1,{}}}", digits.len() - 1);
    lower.chain([shorter]).collect::<Vec<_>>().join("|")
}
