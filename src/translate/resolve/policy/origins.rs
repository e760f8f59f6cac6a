//! Says which of the merged policies each value in force came from.

use serde_json::Value;

use super::{
    claims::Claim,
    layers::{HEADER_EDITS, at, header_name},
};
use crate::translate::model::policy::Origin;

/// `claims` are in order of precedence. No origin shows what is in a list, which may be a key or a header's value.
pub(super) fn origins(merged: &Value, claims: &[Claim]) -> Box<[Origin]> {
    let mut found = Vec::new();
    collect(merged, "", claims, &mut found);
    found.into()
}

fn collect(value: &Value, pointer: &str, claims: &[Claim], found: &mut Vec<Origin>) {
    let mut note = |suffix: &str, shown: String, wrote: &dyn Fn(&Value) -> bool| {
        let written = claims.iter().filter_map(|claim| Some((claim, at(&claim.policy.settings, pointer)?)));
        // A list that was joined is no one policy's.
        let author = written.clone().find(|(_, own)| wrote(own)).or(written.clone().next());
        found.extend(author.map(|(claim, _)| Origin {
            field: format!("{}{suffix}", pointer[1..].replace('/', ".")).into(),
            value: shown.into(),
            policy: claim.meta.key.clone(),
        }));
    };
    match value {
        Value::Null => {}
        Value::Object(fields) if !fields.is_empty() || pointer.is_empty() => {
            fields
                .iter()
                .for_each(|(name, inner)| collect(inner, &format!("{pointer}/{name}"), claims, found));
        }
        Value::Array(edits) if HEADER_EDITS.iter().any(|field| pointer.starts_with(field)) => {
            for edit in edits {
                let has = |own: &Value| own.as_array().is_some_and(|own| own.contains(edit));
                note(&format!("[{}]", header_name(edit)), String::new(), &has);
            }
        }
        Value::Array(items) => note("", format!("a list of {}", items.len()), &|own| own == value),
        Value::String(text) => note("", text[..text.floor_char_boundary(80)].into(), &|own| own == value),
        _ => note("", value.to_string(), &|own| own == value),
    }
}
