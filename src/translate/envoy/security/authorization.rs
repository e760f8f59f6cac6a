//! Builds an RBAC filter that admits the same requests as a list of ordered rules.

use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::CidrRange,
            rbac::v3::{
                self as rbac, Permission, Principal, SourcedMetadata, permission,
                principal::{Identifier, Set},
            },
            route::v3::{HeaderMatcher, header_matcher::HeaderMatchSpecifier},
        },
        extensions::filters::http::rbac::v3::Rbac,
        r#type::matcher::v3::{
            ListMatcher, MetadataMatcher, OrMatcher, PathMatcher, StringMatcher, ValueMatcher, list_matcher,
            metadata_matcher::{PathSegment, path_segment::Segment},
            path_matcher,
            string_matcher::MatchPattern::{self, Contains, Exact, Prefix, SafeRegex, Suffix},
            value_matcher::MatchPattern as Value,
        },
    },
    google::protobuf::Any,
};
use ipnet::IpNet;

use super::{checkpoint::Layer, jwt};
use crate::translate::{
    envoy::{canonical, proto, values::text_match},
    model::{
        http::Path,
        respellings::Respellings,
        security::{AccessRule, Authorization, Condition},
    },
};

pub(super) fn filter(layer: &Layer, authorization: &Authorization) -> Any {
    let rule = |rule: &AccessRule| {
        (rule.allows, all(rule.conditions.iter().map(|each| condition(layer, each, rule.allows))))
    };
    let mut rules: Vec<_> = authorization.rules.iter().map(rule).collect();
    rules.push((authorization.allows_the_rest, all([])));
    admitting(allowed(&rules))
}

pub(super) fn deny_all() -> Any {
    admitting(None)
}

/// Admits a request for which each of these keys is true.
pub(super) fn require_metadata(namespace: &str, keys: impl Iterator<Item = String>) -> Any {
    admitting(Some(all(keys.map(|key| metadata(namespace, [key], value(Value::BoolMatch(true)))))))
}

/// Admits a request whose route has this key, and it is true.
pub(super) fn require_of_route(namespace: &str, key: String) -> Any {
    let mut who = metadata(namespace, [key], value(Value::BoolMatch(true)));
    if let Some(Identifier::SourcedMetadata(sourced)) = &mut who.identifier {
        sourced.set_metadata_source(rbac::MetadataSource::Route);
    }
    admitting(Some(who))
}

fn admitting(who: Option<Principal>) -> Any {
    let anything = || Permission { rule: Some(permission::Rule::Any(true)) };
    let policy =
        |who| rbac::Policy { permissions: vec![anything()], principals: vec![who], ..Default::default() };
    let policies = who.map(|who| ("allowed".to_owned(), policy(who))).into_iter().collect();
    let rules = rbac::Rbac { action: rbac::rbac::Action::Allow.into(), policies, ..Default::default() };
    canonical::pack(&Rbac { rules: Some(rules), ..Default::default() })
}

/// Whom the first matching rule allows. RBAC's policies have no order, and halving the list keeps the
/// expression both shallow and small.
fn allowed(rules: &[(bool, Principal)]) -> Option<Principal> {
    if rules.len() <= 1 {
        return rules.first().filter(|(allows, _)| *allows).map(|(_, who)| who.clone());
    }
    let (early, late) = rules.split_at(rules.len() / 2);
    let denied = early.iter().filter(|(allows, _)| !allows).map(|(_, who)| who.clone());
    let spared = denied.map(|who| principal(Identifier::NotId(Box::new(who))));
    let ways: Vec<_> =
        allowed(early).into_iter().chain(allowed(late).map(|who| all(spared.chain([who])))).collect();
    (!ways.is_empty()).then(|| any(ways))
}

fn condition(layer: &Layer, condition: &Condition, allows: bool) -> Principal {
    let claim = |provider, path: &[String], matcher| {
        metadata(
            jwt::METADATA,
            [jwt::provider_name(layer, provider)].into_iter().chain(path.to_vec()),
            matcher,
        )
    };
    match condition {
        Condition::Client(blocks) => {
            any(blocks.iter().map(|block| principal(Identifier::RemoteIp(range(block)))))
        }
        Condition::Header { name, values } if name == ":authority" && !allows => {
            any(values.iter().map(|it| host(it)))
        }
        Condition::Header { name, values } => any(values.iter().map(|value| header(name, value))),
        Condition::Path(wanted) => {
            let proper = match wanted {
                Path::Exact(exact) => path(Exact(exact.clone())),
                Path::Prefix(prefix) => any([Exact(prefix.clone()), Prefix(format!("{prefix}/"))].map(path)),
                Path::Regex(regex) => path_pattern(&regex.pattern),
            };
            // What a backend may take for the path is denied with it, and not allowed with it.
            let respelt = Respellings::of(wanted).filter(|_| !allows).map(|it| path_pattern(&it.pattern));
            any([proper].into_iter().chain(respelt))
        }
        Condition::AnyPathBut(excepted) => principal(Identifier::NotId(Box::new(self::condition(
            layer,
            &Condition::Path(excepted.clone()),
            !allows,
        )))),
        Condition::Text { header: Some(name), text } => header_matching(name, text_match(text)),
        Condition::Text { header: None, text } => principal(Identifier::UrlPath(PathMatcher {
            rule: Some(path_matcher::Rule::Path(text_match(text))),
        })),
        Condition::Claim { provider, path, is_list, values } => {
            let matcher = either(values.iter().map(|each| text(Exact(each.clone()))).collect());
            claim(*provider, path, if *is_list { item(matcher) } else { matcher })
        }
        // Scopes are a list, or one text with spaces between them.
        Condition::Scope { provider, scope } => {
            let words =
                [Prefix(format!("{scope} ")), Contains(format!(" {scope} ")), Suffix(format!(" {scope}"))];
            let alone = text(Exact(scope.clone()));
            let matcher = either(words.map(text).into_iter().chain([alone.clone(), item(alone)]).collect());
            any(["scope", "scp"].map(|name| claim(*provider, &[name.into()], matcher.clone())))
        }
    }
}

pub(super) fn range(block: &IpNet) -> CidrRange {
    CidrRange {
        address_prefix: block.network().to_string(),
        prefix_len: proto::count(block.prefix_len().into()),
    }
}

fn principal(identifier: Identifier) -> Principal {
    Principal { identifier: Some(identifier) }
}

fn all(parts: impl IntoIterator<Item = Principal>) -> Principal {
    let ids: Vec<_> = parts.into_iter().collect();
    if ids.is_empty() { principal(Identifier::Any(true)) } else { joined(ids, Identifier::AndIds) }
}

/// There must be at least one part.
fn any(parts: impl IntoIterator<Item = Principal>) -> Principal {
    joined(parts.into_iter().collect(), Identifier::OrIds)
}

fn joined(ids: Vec<Principal>, join: fn(Set) -> Identifier) -> Principal {
    <[_; 1]>::try_from(ids).map_or_else(|ids| principal(join(Set { ids })), |[only]| only)
}

fn header(name: &str, value: &str) -> Principal {
    header_matching(name, proto::pattern(Exact(value.into())))
}

/// For a rule that denies, as a route's hostname is matched: in any case, and with any port unless it names one.
fn host(value: &str) -> Principal {
    let spellings = [Exact(value.into()), Prefix(format!("{value}:"))];
    let caseless = |pattern| StringMatcher { ignore_case: true, ..proto::pattern(pattern) };
    any(spellings.map(|pattern| header_matching(":authority", caseless(pattern))))
}

fn header_matching(name: &str, matcher: StringMatcher) -> Principal {
    let header_match_specifier = Some(HeaderMatchSpecifier::StringMatch(matcher));
    principal(Identifier::Header(HeaderMatcher {
        name: name.into(),
        header_match_specifier,
        ..Default::default()
    }))
}

fn path_pattern(pattern: &str) -> Principal {
    path(SafeRegex(proto::regex(pattern)))
}

fn path(pattern: MatchPattern) -> Principal {
    principal(Identifier::UrlPath(PathMatcher {
        rule: Some(path_matcher::Rule::Path(proto::pattern(pattern))),
    }))
}

fn metadata(namespace: &str, path: impl IntoIterator<Item = String>, value: ValueMatcher) -> Principal {
    let path = path.into_iter().map(|key| PathSegment { segment: Some(Segment::Key(key)) }).collect();
    let matcher = MetadataMatcher { filter: namespace.into(), path, value: Some(value), invert: false };
    principal(Identifier::SourcedMetadata(SourcedMetadata {
        metadata_matcher: Some(matcher),
        ..Default::default()
    }))
}

fn value(pattern: Value) -> ValueMatcher {
    ValueMatcher { match_pattern: Some(pattern) }
}

fn text(pattern: MatchPattern) -> ValueMatcher {
    value(Value::StringMatch(proto::pattern(pattern)))
}

fn item(matcher: ValueMatcher) -> ValueMatcher {
    let match_pattern = Some(list_matcher::MatchPattern::OneOf(Box::new(matcher)));
    value(Value::ListMatch(Box::new(ListMatcher { match_pattern })))
}

/// Envoy takes no list of one.
fn either(matchers: Vec<ValueMatcher>) -> ValueMatcher {
    <[_; 1]>::try_from(matchers)
        .map_or_else(|value_matchers| value(Value::OrMatch(OrMatcher { value_matchers })), |[only]| only)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it holds for a request that has the headers whose numbers are the bits of `request`.
    fn holds(who: &Principal, request: u32) -> bool {
        match who.identifier.as_ref().unwrap() {
            Identifier::AndIds(set) => set.ids.iter().all(|each| holds(each, request)),
            Identifier::OrIds(set) => set.ids.iter().any(|each| holds(each, request)),
            Identifier::NotId(inner) => !holds(inner, request),
            Identifier::Header(header) => request >> header.name.parse::<u32>().unwrap() & 1 == 1,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_first_matching_rule_decides_whatever_the_actions_and_the_matches() {
        for (count, actions) in (0..=7).flat_map(|count| (0..1 << count).map(move |actions| (count, actions)))
        {
            let rule = |at: u32| (actions >> at & 1 == 1, header(&at.to_string(), ""));
            let who = allowed(&(0..count).map(rule).collect::<Vec<_>>());
            for request in 0..1_u32 << count {
                let expected = request != 0 && actions >> request.trailing_zeros() & 1 == 1;
                assert_eq!(
                    who.as_ref().is_some_and(|who| holds(who, request)),
                    expected,
                    "{actions:b} {request:b}"
                );
            }
        }
    }
}
