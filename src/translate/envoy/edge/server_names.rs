//! Builds the filters that look up a TLS connection's server name.
//!
//! They are RBAC filters that enforce nothing, since that is the one network filter that can look a name up and say
//! what it found. They come by ECDS, so a change neither reloads the listener nor drains it. A later filter's match
//! replaces an earlier one's.

use envoy_types::pb::{
    envoy::{
        config::{core::v3 as core, rbac::v3::Action},
        extensions::{
            filters::network::rbac::v3::Rbac, matching::common_inputs::network::v3::ServerNameInput,
        },
    },
    xds::{
        core::v3::TypedExtensionConfig,
        r#type::matcher::v3::{
            Matcher, StringMatcher,
            matcher::{
                MatcherList, MatcherTree, MatcherType, OnMatch,
                matcher_list::{
                    FieldMatcher, Predicate,
                    predicate::{MatchType, SinglePredicate, single_predicate},
                },
                matcher_tree::{MatchMap, TreeType},
                on_match,
            },
            string_matcher::MatchPattern,
        },
    },
};

use super::target::shared_name;
use crate::translate::{
    envoy::{
        canonical,
        resource::{Resource, ResourceKind},
    },
    model::Hostname,
};

/// The expression that gives what the filters found.
pub(super) const FOUND: &str =
    "metadata.filter_metadata['envoy.filters.network.rbac'].shadow_effective_policy_id";

/// Exact names are divided by Gateway among this many filters, so that a change reloads a small part of them.
pub(super) const SHARDS: u64 = 16;

/// It is no target, so the connection is closed.
pub(super) const CLOSED: &str = "closed";

/// A list of this many wildcards is tried in turn.
const SHORT_LIST: usize = 8;
/// Envoy refuses a message that is nested 100 deep, and each level takes four.
const DEEPEST: usize = 12;

/// With no shard, the first filter, which has the wildcards and the closed names.
pub(super) fn filter_name(port: u16, shard: Option<u64>) -> String {
    match shard {
        Some(shard) => shared_name(format_args!("tls/{port}/{shard}")),
        None => shared_name(format_args!("tls/{port}/wildcards")),
    }
}

/// `targets` has each hostname once.
pub(super) fn filter<'a>(name: String, targets: impl Iterator<Item = (&'a Hostname, &'a str)>) -> Resource {
    let (exact, mut wildcards): (Vec<_>, Vec<_>) = targets.partition(|(hostname, _)| hostname.is_precise());
    wildcards.sort_by(|(a, _), (b, _)| a.key().bytes().rev().cmp(b.key().bytes().rev()));
    let wildcards: Vec<_> =
        wildcards.into_iter().map(|(hostname, target)| (hostname.key(), target)).collect();
    let by_suffix = (!wildcards.is_empty()).then(|| by_suffix(&wildcards, None, DEEPEST));
    let shadow_matcher = if exact.is_empty() {
        by_suffix
    } else {
        let map = exact.into_iter().map(|(hostname, target)| (hostname.to_string(), found(target))).collect();
        let tree =
            MatcherTree { input: server_name(), tree_type: Some(TreeType::ExactMatchMap(MatchMap { map })) };
        let on_no_match = by_suffix.map(|matcher| Box::new(nested(matcher)));
        Some(Matcher { matcher_type: Some(MatcherType::MatcherTree(tree)), on_no_match })
    };
    let lookup = Rbac { stat_prefix: "berth_edge_names".into(), shadow_matcher, ..Default::default() };
    let config =
        core::TypedExtensionConfig { name: name.clone(), typed_config: Some(canonical::pack(&lookup)) };
    Resource::new(ResourceKind::Filter, name, canonical::encode(&config))
}

/// Finds the longest of the suffixes, which are sorted by their reversed bytes, or else gives `fallback`.
///
/// Envoy's matcher for domains is marked as work in progress, and logs so for each entry. So this is a tree of lists,
/// each of which branches at the first byte from the end in which its suffixes differ.
fn by_suffix(suffixes: &[(&str, &str)], fallback: Option<&str>, depth: usize) -> Matcher {
    let matchers = if suffixes.len() <= SHORT_LIST || depth == 0 {
        suffixes.iter().rev().map(|(suffix, target)| ends_with(suffix, found(target))).collect()
    } else {
        let common = common_suffix(suffixes).len();
        let (whole, longer) = suffixes.split_at(usize::from(suffixes[0].0.len() == common));
        let fallback = whole.first().map(|(_, target)| *target).or(fallback);
        let branch = |(suffix, _): &(&str, &str)| suffix.as_bytes()[suffix.len() - common - 1];
        let branches = longer.chunk_by(|a, b| branch(a) == branch(b));
        let branches =
            branches.map(|all| ends_with(common_suffix(all), nested(by_suffix(all, fallback, depth - 1))));
        branches.chain(whole.iter().map(|(suffix, target)| ends_with(suffix, found(target)))).collect()
    };
    Matcher {
        matcher_type: Some(MatcherType::MatcherList(MatcherList { matchers })),
        on_no_match: fallback.map(|target| Box::new(found(target))),
    }
}

fn common_suffix<'a>(sorted: &[(&'a str, &str)]) -> &'a str {
    let (first, last) = (sorted[0].0, sorted[sorted.len() - 1].0);
    let common = first.bytes().rev().zip(last.bytes().rev()).take_while(|(a, b)| a == b).count();
    &first[first.len() - common..]
}

fn ends_with(suffix: &str, on_match: OnMatch) -> FieldMatcher {
    let text = StringMatcher { match_pattern: Some(MatchPattern::Suffix(suffix.into())), ignore_case: false };
    let single =
        SinglePredicate { input: server_name(), matcher: Some(single_predicate::Matcher::ValueMatch(text)) };
    let predicate = Predicate { match_type: Some(MatchType::SinglePredicate(single)) };
    FieldMatcher { predicate: Some(predicate), on_match: Some(on_match) }
}

fn server_name() -> Option<TypedExtensionConfig> {
    Some(TypedExtensionConfig {
        name: "name".into(),
        typed_config: Some(canonical::pack(&ServerNameInput {})),
    })
}

fn found(target: &str) -> OnMatch {
    let typed_config = Some(canonical::pack(&Action { name: target.into(), ..Default::default() }));
    let action = TypedExtensionConfig { name: "target".into(), typed_config };
    OnMatch { on_match: Some(on_match::OnMatch::Action(action)), keep_matching: false }
}

fn nested(matcher: Matcher) -> OnMatch {
    OnMatch { on_match: Some(on_match::OnMatch::Matcher(Box::new(matcher))), keep_matching: false }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn look_up(matcher: &Matcher, name: &str) -> Option<String> {
        let Some(MatcherType::MatcherList(list)) = &matcher.matcher_type else { panic!("not a list") };
        let matches = |field: &&FieldMatcher| {
            let predicate = field.predicate.clone().unwrap().match_type;
            let Some(MatchType::SinglePredicate(SinglePredicate {
                matcher: Some(single_predicate::Matcher::ValueMatch(text)),
                ..
            })) = predicate
            else {
                panic!("not a text")
            };
            matches!(text.match_pattern, Some(MatchPattern::Suffix(suffix)) if name.ends_with(&suffix))
        };
        let next = list.matchers.iter().find(matches).map(|field| field.on_match.as_ref().unwrap());
        match next.or(matcher.on_no_match.as_deref())?.on_match.as_ref().unwrap() {
            on_match::OnMatch::Matcher(inner) => look_up(inner, name),
            on_match::OnMatch::Action(action) => {
                Some(Action::decode(&action.typed_config.as_ref().unwrap().value[..]).unwrap().name)
            }
        }
    }

    #[test]
    fn the_tree_of_wildcards_finds_the_longest_that_covers_a_name() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut name = || -> String {
            (0..random.usize(1..6)).map(|_| [".a", ".b", ".ab", ".ba", ".c"][random.usize(..5)]).collect()
        };
        for (count, depth) in [(5, DEEPEST), (40, DEEPEST), (400, DEEPEST), (400, 1)] {
            let mut all: Vec<String> = (0..count).map(|_| name()).collect();
            all.sort_by_key(|suffix| suffix.bytes().rev().collect::<Vec<_>>());
            all.dedup();
            let tree = by_suffix(&all.iter().map(|it| (&**it, &**it)).collect::<Vec<_>>(), None, depth);
            for asked in (0..500).map(|_| format!("x{}", name())) {
                let longest = all.iter().filter(|suffix| asked.ends_with(*suffix)).max_by_key(|it| it.len());
                assert_eq!(look_up(&tree, &asked).as_ref(), longest, "{asked}");
            }
        }
    }
}
