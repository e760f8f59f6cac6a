//! Checks a replacement of a pattern's matches, and that it cannot make a long text much longer.

use regex_syntax::hir::{Hir, HirKind, Look};

use super::{check, work::parse};
use crate::translate::{
    model::{http::Regex, route_filter::Substitution},
    resolve::fault::{At, Fault, quoted},
};

/// The result has at most this many times the bytes of the text, and the template's twice more.
const MOST_GROWTH: usize = 3;
const LONGEST_TEMPLATE: usize = 1024;

/// The fields of a fault are `pattern` and `substitution`.
pub(crate) fn substitution(pattern: &str, template: String) -> Result<Substitution, Fault> {
    let regex = Regex { replaces: true, ..check(pattern).at("pattern")? };
    let unreadable = || Fault::unsupported(format!("{} is not supported in a rewrite", quoted(pattern)));
    let hir = parse(pattern).ok_or_else(unreadable).at("pattern")?;
    bounded(&hir, &template)
        .map_err(|cause| Fault::unsupported(format!("{} {cause}", quoted(&template))))
        .at("substitution")?;
    Ok(Substitution { regex, template })
}

fn bounded(hir: &Hir, template: &str) -> Result<(), String> {
    if template.len() > LONGEST_TEMPLATE || template.bytes().any(|it| !it.is_ascii_graphic() || it == b'#') {
        return Err(format!(
            "must have at most {LONGEST_TEMPLATE} characters, all of ASCII and none a space or a #"
        ));
    }
    let (mut uses, mut own, mut bytes) = ([0; 10], 0_usize, template.bytes());
    while let Some(byte) = bytes.next() {
        match (byte == b'\\').then(|| bytes.next()) {
            None | Some(Some(b'\\')) => own += 1,
            Some(Some(digit @ b'0'..=b'9')) => uses[usize::from(digit - b'0')] += 1,
            Some(_) => return Err(r"has a \ that no digit follows".into()),
        }
    }
    let properties = hir.properties();
    if let Some(group) =
        uses.iter().rposition(|count| *count > 0).filter(|it| *it > properties.explicit_captures_len())
    {
        return Err(format!("needs a group {group}, which the pattern lacks"));
    }
    // For each byte that is matched. A match of nothing still has the byte after it to itself.
    let added = match properties.minimum_len() {
        _ if matches_once(hir) || own == 0 => 0,
        Some(0) => own + 1,
        shortest => own.div_ceil(shortest.unwrap_or(own)),
    };
    if uses[0] + copies(hir, &uses) + added > MOST_GROWTH {
        return Err(format!(
            "could make a path over {MOST_GROWTH} times as long; repeat fewer groups, or start the pattern with ^"
        ));
    }
    Ok(())
}

/// How often the template may repeat one byte through the groups that hold it.
fn copies(hir: &Hir, uses: &[usize]) -> usize {
    let own = match hir.kind() {
        HirKind::Capture(group) => uses.get(group.index as usize).copied().unwrap_or(0),
        _ => 0,
    };
    own + hir.kind().subs().iter().map(|part| copies(part, uses)).max().unwrap_or(0)
}

/// Whether it starts where the text does, or leaves none of the text.
fn matches_once(hir: &Hir) -> bool {
    hir.properties().look_set_prefix().contains(Look::Start) || takes_the_rest(hir)
}

fn takes_the_rest(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Look(Look::End) => true,
        HirKind::Capture(group) => takes_the_rest(&group.sub),
        HirKind::Concat(parts) => parts.last().is_some_and(takes_the_rest),
        HirKind::Alternation(parts) => parts.iter().all(takes_the_rest),
        HirKind::Repetition(repeated) => {
            repeated.greedy && repeated.max.is_none() && parse(".").is_some_and(|dot| dot == *repeated.sub)
        }
        HirKind::Empty | HirKind::Literal(_) | HirKind::Class(_) | HirKind::Look(_) => false,
    }
}
