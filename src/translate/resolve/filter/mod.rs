//! The filters of a rule or of one of its backends in; their combined effect out.

pub(super) mod cors;
pub(super) mod headers;
mod mirror;
mod url;

use super::{
    backend::Backends,
    fault::{At, Fault, Reason},
    values,
};
use crate::{api::filter::Filter, translate::model::http::Filters};

/// Applies `filters` after those that `combined` already holds. `field` is that of their owner.
pub(super) fn apply(
    mut combined: Filters,
    filters: &[Filter],
    field: &str,
    backends: &mut Backends,
) -> Result<Filters, Fault> {
    for (position, filter) in filters.iter().enumerate() {
        let own = format!("filters[{position}]");
        let r#type = filter.r#type.as_str();
        if r#type != "RequestMirror" && filters[..position].iter().any(|earlier| earlier.r#type == r#type) {
            return Err(Fault::new(Reason::IncompatibleFilters, "is the second of its type").at(own));
        }
        one(&mut combined, filter, &format!("{field}.{own}"), backends)
            .and(values::no_unknown_field(filter.unknown.as_deref()))
            .at(own)?;
    }
    let has = |r#type| filters.iter().any(|filter| filter.r#type == r#type);
    if has("RequestRedirect") && has("URLRewrite") {
        let cause = "RequestRedirect and URLRewrite cannot be combined";
        return Err(Fault::new(Reason::IncompatibleFilters, cause).at("filters"));
    }
    Ok(combined)
}

fn one(combined: &mut Filters, filter: &Filter, field: &str, backends: &mut Backends) -> Result<(), Fault> {
    match filter.r#type.as_str() {
        "RequestHeaderModifier" => {
            with("requestHeaderModifier", &filter.request_header_modifier, |modifier| {
                headers::apply(&mut combined.request_headers, modifier)
            })
        }
        "ResponseHeaderModifier" => {
            with("responseHeaderModifier", &filter.response_header_modifier, |modifier| {
                headers::apply(&mut combined.response_headers, modifier)
            })
        }
        "RequestRedirect" => {
            with("requestRedirect", &filter.request_redirect, |to| url::redirect(combined, to))
        }
        "URLRewrite" => with("urlRewrite", &filter.url_rewrite, |to| url::rewrite(combined, to)),
        "RequestMirror" => {
            with("requestMirror", &filter.request_mirror, |to| mirror::apply(combined, to, field, backends))
        }
        "CORS" => with("cors", &filter.cors, |policy| cors::apply(combined, policy)),
        "ExtensionRef" => {
            let fault =
                Fault::new(Reason::InvalidKind, "no kind of extension is supported").at("extensionRef");
            backends.unresolved.push(fault.clone().at(field));
            Err(fault.because(Reason::UnsupportedValue))
        }
        other => Err(Fault::unknown("type", other)),
    }
}

fn with<T>(
    field: &str,
    settings: &Option<Box<T>>,
    apply: impl FnOnce(&T) -> Result<(), Fault>,
) -> Result<(), Fault> {
    settings.as_deref().ok_or_else(|| Fault::unsupported("is required")).and_then(apply).at(field)
}
