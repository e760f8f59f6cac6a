//! Combines the filters of a rule, or of one of its backends, into their overall effect.

pub(super) mod cors;
pub(super) mod headers;
mod mirror;
mod url;

use super::{
    backend::Backends,
    fault::{At, Fault, Reason},
    values,
};
use crate::{
    api::filter::{Filter, FilterType},
    translate::model::http::Filters,
};

/// Applies `filters` after those that `combined` already holds. `field` is that of their owner.
pub(super) fn apply(
    mut combined: Filters,
    filters: &[Filter],
    field: &str,
    backends: &mut Backends,
) -> Result<Filters, Fault> {
    for (position, filter) in filters.iter().enumerate() {
        let own = format!("filters[{position}]");
        let is_repeated = filters[..position].iter().any(|earlier| earlier.r#type == filter.r#type);
        if is_repeated && !filter.known_type().is_some_and(FilterType::is_repeatable) {
            return Err(Fault::new(Reason::IncompatibleFilters, "is the second of its type").at(own));
        }
        one(&mut combined, filter, &format!("{field}.{own}"), backends)
            .and(values::no_unknown_field(filter.unknown.as_deref()))
            .at(own)?;
    }
    let has = |r#type| filters.iter().any(|filter| filter.known_type() == Some(r#type));
    if has(FilterType::RequestRedirect) && has(FilterType::UrlRewrite) {
        let cause = "RequestRedirect and URLRewrite cannot be combined";
        return Err(Fault::new(Reason::IncompatibleFilters, cause).at("filters"));
    }
    Ok(combined)
}

fn one(combined: &mut Filters, filter: &Filter, field: &str, backends: &mut Backends) -> Result<(), Fault> {
    let unsupported = || Fault::unknown("type", &filter.r#type);
    let r#type = filter.known_type().ok_or_else(unsupported)?;
    let own = r#type.field();
    match r#type {
        FilterType::RequestHeaderModifier => with(own, &filter.request_header_modifier, |modifier| {
            headers::apply(&mut combined.request_headers, modifier)
        }),
        FilterType::ResponseHeaderModifier => with(own, &filter.response_header_modifier, |modifier| {
            headers::apply(&mut combined.response_headers, modifier)
        }),
        FilterType::RequestRedirect => with(own, &filter.request_redirect, |to| url::redirect(combined, to)),
        FilterType::UrlRewrite => with(own, &filter.url_rewrite, |to| url::rewrite(combined, to)),
        FilterType::RequestMirror => {
            with(own, &filter.request_mirror, |to| mirror::apply(combined, to, field, backends))
        }
        FilterType::Cors => with(own, &filter.cors, |policy| cors::apply(combined, policy)),
        FilterType::ExtensionRef => {
            let fault = Fault::new(Reason::InvalidKind, "no kind of extension is supported").at(own);
            backends.unresolved.push(fault.clone().at(field));
            Err(fault.because(Reason::UnsupportedValue))
        }
        FilterType::ExternalAuth => Err(unsupported()),
    }
}

fn with<T>(
    field: &str,
    settings: &Option<Box<T>>,
    apply: impl FnOnce(&T) -> Result<(), Fault>,
) -> Result<(), Fault> {
    settings.as_deref().ok_or_else(|| Fault::unsupported("is required")).and_then(apply).at(field)
}
