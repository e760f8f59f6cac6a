//! Resolves the rules of an HTTPRoute or a GRPCRoute into an entry for each of their matches.
//!
//! An invalid rule keeps its valid matches, which answer with an error. Were it simply dropped, its
//! requests would reach a broader rule without the filter that could not be applied.

mod session;

use std::sync::Arc;

use super::{
    backend::{Backends, fallback},
    fault::{At, Fault, Reason},
    filter, matches, retry, values,
};
use crate::{
    api::{
        filter::FilterType,
        route::{Match, Rule},
    },
    translate::model::http::{self, Destination, Entry, Filters, Path, PathEdit},
};

/// Adds one fault to `invalid` for each rule that has any.
pub(super) fn entries(rules: &[Rule], backends: &mut Backends, invalid: &mut Vec<Fault>) -> Vec<Entry> {
    let grpc = backends.is_grpc();
    let every_request = [Match::default()];
    let mut entries = Vec::new();
    for (position, rule) in rules.iter().enumerate() {
        let field = format!("spec.rules[{position}]");
        let written = if rule.matches.is_empty() { &every_request[..] } else { &rule.matches };
        let (mut matchers, mut fault) = (Vec::new(), None);
        for (at, each) in written.iter().enumerate() {
            match if grpc { matches::grpc(each) } else { matches::http(each) } {
                Ok(matcher) => matchers.push(matcher),
                Err(cause) => fault = fault.or(Some(cause.at(format_args!("matches[{at}]")))),
            }
        }
        let prefixes = matchers.iter().all(|(matcher, _)| matches!(matcher.path, Path::Prefix(_)));
        let cookies = filter::extension::cookies(&rule.filters, backends);
        let checked = check(rule, &field, prefixes, backends);
        let checked = fault.map_or(checked, Err).map_err(|fault| invalid.push(fault.at(&field)));
        let name = rule.name.clone().filter(|name| crate::base::key::is_object_name(name));
        let name = name.unwrap_or_else(|| position.to_string());
        let rule = Arc::new(http::Rule { name, position, grpc, ..checked.unwrap_or_default() });
        entries.extend(matchers.iter().flat_map(|(matcher, rank)| {
            cookies.iter().map(|cookies| Entry {
                matcher: http::Match { cookies: cookies.clone(), ..matcher.clone() },
                rank: rank.with_cookies(cookies.len()),
                rule: rule.clone(),
            })
        }));
    }
    entries.shrink_to_fit();
    entries
}

/// Gives the backend a cluster apart from that of the rules without the credential.
fn give_credential(destination: &mut Destination, of_rule: &Filters) {
    let credential = &destination.filters.as_deref().unwrap_or(of_rule).credential;
    if let (Some(backend), Some(credential)) = (&mut destination.share.backend, credential) {
        let backend = Arc::make_mut(backend);
        backend.name = format!("{}/credential/{}", backend.name, credential.name).into();
        backend.credential = Some(credential.clone());
    }
}

/// `prefixes` says whether all its matches are of a path's prefix.
fn check(rule: &Rule, field: &str, prefixes: bool, backends: &mut Backends) -> Result<http::Rule, Fault> {
    // Every reference is followed before any fault is returned, so that `ResolvedRefs` is complete.
    let filters = filter::apply(Filters::default(), &rule.filters, field, backends);
    let mut destinations = Vec::with_capacity(rule.backend_refs.len());
    let mut fault = None;
    for (position, reference) in rule.backend_refs.iter().enumerate() {
        let own = format!("backendRefs[{position}]");
        let field = format!("{field}.{own}");
        let destination = backends.share(reference, &field).and_then(|share| {
            let inherited = (!reference.filters.is_empty()).then(|| filters.clone().unwrap_or_default());
            let filters = inherited.map(|base| filter::apply(base, &reference.filters, &field, backends));
            let filters = filters.transpose()?.map(Box::new);
            Ok(share.map(|share| Destination { share, filters }))
        });
        match destination {
            Ok(destination) => destinations.extend(destination),
            Err(cause) => fault = fault.or(Some(cause.at(own))),
        }
    }
    let filters = filters?;
    fault.map_or(Ok(()), Err)?;
    let mut own = destinations.iter().filter_map(|destination| destination.filters.as_deref());
    if own.any(|own| own.response != filters.response || own.cookie_filter != filters.cookie_filter) {
        let cause = "an HTTPRouteFilter with directResponse or matches must be among the rule's own filters";
        return Err(Fault::new(Reason::IncompatibleFilters, cause).at("backendRefs"));
    }
    let fallbacks =
        fallback::apply(&mut destinations, |destination| &mut destination.share).at("backendRefs")?;
    // Envoy turns to a fallback after it has applied the filters.
    if !fallbacks.is_empty() && destinations.iter().chain(&fallbacks).any(|each| each.filters.is_some()) {
        let cause = "cannot have filters of their own if one is a fallback";
        return Err(Fault::new(Reason::IncompatibleFilters, cause).at("backendRefs"));
    }
    let mut of_backends = rule.backend_refs.iter().flat_map(|reference| &reference.filters);
    if of_backends.any(|filter| filter.known_type() == Some(FilterType::ExternalAuth)) {
        let cause = "ExternalAuth must be among the rule's own filters";
        return Err(Fault::new(Reason::IncompatibleFilters, cause).at("backendRefs"));
    }
    if filters.response.is_some() {
        destinations.clear();
    }
    destinations.iter_mut().for_each(|destination| give_credential(destination, &filters));

    let all = destinations.iter().filter_map(|destination| destination.filters.as_deref()).chain([&filters]);
    let replaces_prefix = all
        .flat_map(|each| each.path_rewrite.iter().chain(each.redirect.iter().flat_map(|to| &to.path)))
        .any(|edit| matches!(edit, PathEdit::Prefix(_)));
    if replaces_prefix && !prefixes {
        let cause = "ReplacePrefixMatch needs every match of the rule to be a PathPrefix";
        return Err(Fault::new(Reason::IncompatibleFilters, cause));
    }
    let session = rule.session_persistence.as_deref().map(session::check);
    Ok(http::Rule {
        filters,
        destinations,
        request_timeout: rule
            .timeouts
            .request
            .as_deref()
            .map(values::duration)
            .transpose()
            .at("timeouts.request")?,
        backend_timeout: retry::timeout(rule.timeouts.backend_request.as_deref())
            .at("timeouts.backendRequest")?,
        retry: rule.retry.as_deref().map(retry::retry).transpose().at("retry")?.flatten().map(Box::new),
        session: session.transpose().at("sessionPersistence")?.map(Box::new),
        ..http::Rule::default()
    })
}
