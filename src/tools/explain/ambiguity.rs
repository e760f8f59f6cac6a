//! Finds the requests that Envoy refuses because their spelling could get past a guard.

use super::{
    Answer,
    arrival::{Arrived, refusal},
    matching, pattern,
};
use crate::translate::model::{
    Route,
    http::{Entry, Match, Path},
    respellings::{AMBIGUOUS_HOST, AMBIGUOUS_METHOD, AMBIGUOUS_PATH, Respellings},
};

pub(super) fn before_any_rule<'a>(
    mut entries: impl ExactSizeIterator<Item = &'a Entry>,
    request: &Arrived,
) -> Result<(), Answer> {
    if entries.len() > 0 && pattern::matches(AMBIGUOUS_HOST, &request.authority) == Some(true) {
        return Err(refusal(
            400,
            "a backend may read the Host as another: it has two ports, a user or a final dot",
        ));
    }
    if !entries.any(|entry| entry.rule.may_refuse()) {
        return Ok(());
    }
    if pattern::matches(AMBIGUOUS_METHOD, &request.method) == Some(true) {
        return Err(refusal(
            400,
            "the host has a guarded rule, and a backend may read the method in capitals",
        ));
    }
    if pattern::matches(AMBIGUOUS_PATH, &request.target()) == Some(true) {
        return Err(refusal(
            400,
            "the host has a guarded rule, and a backend may drop a segment that is only dots and parameters",
        ));
    }
    Ok(())
}

/// For an entry that the request does not match.
pub(super) fn after_rule(route: &Route, entry: &Entry, request: &Arrived) -> Result<(), Answer> {
    // Compiling an expression is slow, and few requests or matches have these.
    let is_escaped =
        matches!(&entry.matcher.path, Path::Exact(text) | Path::Prefix(text) if text.contains('%'));
    let may_be_respelt = is_escaped || request.path.contains([';', '%']);
    let Some(respellings) = Respellings::of_entry(entry).filter(|_| may_be_respelt) else { return Ok(()) };
    let any_path = Match { path: Path::Prefix(String::new()), ..entry.matcher.clone() };
    if pattern::matches(&respellings.pattern, &request.path) == Some(true)
        && matching::failures(&Entry { matcher: any_path, ..entry.clone() }, request).is_empty()
    {
        let wanted = matching::describe(&entry.matcher);
        return Err(refusal(
            400,
            format!("a backend may read the path as {wanted}, which {} guards", route.name),
        ));
    }
    Ok(())
}
