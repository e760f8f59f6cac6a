//! Removes the headers that the patterns of [`crate::translate::model::aliases`] match.

use envoy_types::pb::{
    envoy::{
        config::{
            common::mutation_rules::v3::{
                HeaderMutation,
                header_mutation::{Action, RemoveOnMatch},
            },
            core::v3::TypedExtensionConfig,
        },
        extensions::{
            filters::{http::header_mutation::v3 as late, network::http_connection_manager::v3::HttpFilter},
            http::early_header_mutation::header_mutation::v3 as early,
        },
        r#type::matcher::v3::string_matcher::MatchPattern,
    },
    google::protobuf::Any,
};

use super::{canonical, proto};

pub(super) const FILTER: &str = "berth.header_aliases";

fn removals(patterns: &[String]) -> impl Iterator<Item = HeaderMutation> {
    patterns.iter().map(|pattern| {
        let key_matcher = Some(proto::pattern(MatchPattern::SafeRegex(proto::regex(pattern))));
        HeaderMutation { action: Some(Action::RemoveOnMatch(RemoveOnMatch { key_matcher })) }
    })
}

/// Removes them from a request as it arrives, and then makes the `edits`.
pub(super) fn on_arrival(patterns: &[String], edits: Vec<HeaderMutation>) -> Option<TypedExtensionConfig> {
    let mutations: Vec<_> = removals(patterns).chain(edits).collect();
    (!mutations.is_empty()).then(|| TypedExtensionConfig {
        name: "envoy.http.early_header_mutation.header_mutation".into(),
        typed_config: Some(canonical::pack(&early::HeaderMutation { mutations })),
    })
}

/// Off until a route turns it on. It comes last, so that every policy can still read what it removes.
pub(super) fn filter() -> HttpFilter {
    let config = canonical::pack(&late::HeaderMutation::default());
    HttpFilter { disabled: true, ..proto::http_filter(FILTER, config) }
}

/// An entry for a route's `typed_per_filter_config`.
pub(super) fn on_route(patterns: &[String]) -> Option<(String, Any)> {
    let mutations =
        Some(late::Mutations { request_mutations: removals(patterns).collect(), ..Default::default() });
    (!patterns.is_empty())
        .then(|| (FILTER.into(), canonical::pack(&late::HeaderMutationPerRoute { mutations })))
}
