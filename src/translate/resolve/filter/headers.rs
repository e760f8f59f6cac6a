//! Checks the RequestHeaderModifier and ResponseHeaderModifier filters.

use crate::{
    api::filter::{Header, HeaderModifier},
    translate::{
        model::http::{HeaderAction, HeaderEdit},
        resolve::{
            fault::{At, Fault, each, quoted},
            values,
        },
    },
};

/// A later `set` or `remove` replaces earlier edits of its header, so that the result does not depend on
/// the order in which Envoy applies the three.
pub(crate) fn apply(edits: &mut Vec<HeaderEdit>, modifier: &HeaderModifier) -> Result<(), Fault> {
    let remove = each("remove", &modifier.remove, |text| {
        Ok(HeaderEdit { name: name(text)?, action: HeaderAction::Remove })
    })?;
    let set = each("set", &modifier.set, |header| edit(header, HeaderAction::Set))?;
    let add = each("add", &modifier.add, |header| edit(header, HeaderAction::Add))?;
    for list in [remove, set, add] {
        for (position, edit) in list.iter().enumerate() {
            // Of several entries for one name in a list, only the first counts.
            if list[..position].iter().any(|earlier| earlier.name == edit.name) {
                continue;
            }
            if !matches!(edit.action, HeaderAction::Add(_)) {
                edits.retain(|earlier| earlier.name != edit.name);
            }
            edits.push(edit.clone());
        }
    }
    Ok(())
}

pub(crate) fn edit(header: &Header, action: fn(String) -> HeaderAction) -> Result<HeaderEdit, Fault> {
    Ok(HeaderEdit {
        name: name(&header.name).at("name")?,
        action: action(values::text(&header.value).at("value")?),
    })
}

pub(crate) fn name(text: &str) -> Result<String, Fault> {
    let name = values::token(text)?.to_ascii_lowercase();
    let cause = match name.as_str() {
        "host" => "use the hostname of a URLRewrite filter",
        // Routes share connections to a backend, so a false length would corrupt another route's request.
        "content-length" | "transfer-encoding" => "it marks where a message ends",
        _ => return Ok(name),
    };
    Err(Fault::unsupported(format!("header {} cannot be modified: {cause}", quoted(text))))
}
