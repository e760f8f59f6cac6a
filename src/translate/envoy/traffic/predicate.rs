//! The parts of Envoy's generic matchers.

use envoy_types::pb::{
    google::protobuf::Any,
    xds::{
        core::v3::TypedExtensionConfig,
        r#type::matcher::v3::{
            RegexMatcher, StringMatcher,
            matcher::{
                OnMatch,
                matcher_list::{
                    Predicate,
                    predicate::{MatchType, PredicateList, SinglePredicate, single_predicate},
                },
                on_match,
            },
            regex_matcher::EngineType,
            string_matcher::MatchPattern,
        },
    },
};

pub(super) fn regex(pattern: &str) -> MatchPattern {
    let engine_type = Some(EngineType::GoogleRe2(Default::default()));
    MatchPattern::SafeRegex(RegexMatcher { regex: pattern.into(), engine_type })
}

pub(super) fn test(input: Any, pattern: MatchPattern) -> Predicate {
    let text = StringMatcher { match_pattern: Some(pattern), ignore_case: false };
    single(input, single_predicate::Matcher::ValueMatch(text))
}

pub(super) fn custom(input: Any, matcher: Any) -> Predicate {
    single(input, single_predicate::Matcher::CustomMatch(extension(matcher)))
}

fn single(input: Any, matcher: single_predicate::Matcher) -> Predicate {
    let single = SinglePredicate { input: Some(extension(input)), matcher: Some(matcher) };
    Predicate { match_type: Some(MatchType::SinglePredicate(single)) }
}

pub(super) fn not(predicate: Predicate) -> Predicate {
    Predicate { match_type: Some(MatchType::NotMatcher(Box::new(predicate))) }
}

pub(super) fn all(mut predicates: Vec<Predicate>) -> Option<Predicate> {
    // Envoy refuses a conjunction of one.
    if predicates.len() == 1 {
        return predicates.pop();
    }
    Some(Predicate { match_type: Some(MatchType::AndMatcher(PredicateList { predicate: predicates })) })
}

pub(super) fn action(config: Any) -> OnMatch {
    OnMatch { on_match: Some(on_match::OnMatch::Action(extension(config))), keep_matching: false }
}

fn extension(config: Any) -> TypedExtensionConfig {
    TypedExtensionConfig { name: "berth".into(), typed_config: Some(config) }
}
