//! Follows an ExtensionRef filter to its HTTPRouteFilter, and checks that.

use std::sync::Arc;

use super::{body, headers, set_once};
use crate::{
    api::{
        Kind, ObjectRef, View,
        filter::{Filter, FilterType},
        reference::Reference,
        route_filter::{
            self as api, CookieMatch, CookieMatchType, CredentialInjection, FilterMatch, HostRewrite,
            HostRewriteType, HttpRouteFilter, RegexReplacement, UrlRewrite,
        },
        secret::text::unmarked,
        secret::{Concealed, Secret},
    },
    translate::{
        model::{
            http::{Cookies, Filters, PathEdit, Text},
            route_filter::{Credential, DirectResponse, HostEdit, HostSource, Substitution},
        },
        resolve::{
            backend::Backends,
            fault::{At, Fault, Reason, each},
            grant::{Expected, follow},
            regex, values,
        },
    },
};

const FILTER: Expected = Expected {
    kinds: &[Kind::HttpRouteFilter],
    wrong_kind: Reason::InvalidKind,
    missing: Reason::BackendNotFound,
};
const SECRET: Expected =
    Expected { kinds: &[Kind::Secret], wrong_kind: Reason::InvalidKind, missing: Reason::Invalid };
const CREDENTIAL_KEY: &str = "credential";
const LONGEST_CREDENTIAL: usize = 8192;

/// `field` is the filter's. Whatever is wrong makes the rule invalid, and shows in `ResolvedRefs` too.
pub(super) fn apply(
    combined: &mut Filters,
    reference: &Reference,
    field: &str,
    backends: &mut Backends,
) -> Result<(), Fault> {
    let outcome = find(reference, backends).and_then(|filter| {
        check(combined, filter, backends).map_err(|fault| fault.at("spec").within(&name(filter)))
    });
    outcome.map_err(|fault| {
        if fault.reason == Reason::IncompatibleFilters {
            return fault;
        }
        backends.unresolved.push(fault.clone().at(FilterType::ExtensionRef.field()).at(field));
        fault.because(Reason::UnsupportedValue)
    })
}

/// The sets of cookies of which a request must have one. They hold even if the rest of their filter is invalid, so
/// that the rule then refuses no more requests than it would have taken.
pub(crate) fn cookies(filters: &[Filter], backends: &Backends) -> Vec<Cookies> {
    let named = filters.iter().filter(|filter| filter.known_type() == Some(FilterType::ExtensionRef));
    let found = named.filter_map(|filter| find(filter.extension_ref.as_deref()?, backends).ok());
    let mut sets = found.filter_map(|filter| matches(&filter.spec.spec.matches).ok());
    sets.find(|sets| !sets.is_empty()).unwrap_or_else(|| vec![Cookies::default()])
}

fn find<'a>(reference: &Reference, backends: &Backends<'_, 'a>) -> Result<View<'a, HttpRouteFilter>, Fault> {
    let object = follow(backends.reader, backends.route, reference, &FILTER)?;
    Ok(object.view().expect("only an HTTPRouteFilter was expected"))
}

fn name(filter: View<HttpRouteFilter>) -> ObjectRef {
    ObjectRef::new(Kind::HttpRouteFilter, filter.meta.key.clone())
}

fn check(combined: &mut Filters, filter: View<HttpRouteFilter>, backends: &Backends) -> Result<(), Fault> {
    let spec = &filter.spec.spec;
    if !matches(&spec.matches)?.is_empty() {
        set_once(&mut combined.cookie_filter, filter.meta.key.clone()).at("matches")?;
    }
    if let Some(written) = &spec.url_rewrite {
        rewrite(combined, written).at("urlRewrite")?;
    }
    if let Some(written) = &spec.direct_response {
        respond(combined, written, filter, backends).at("directResponse")?;
    }
    if let Some(written) = &spec.credential_injection {
        credential(written, &name(filter), backends)
            .and_then(|credential| set_once(&mut combined.credential, Arc::new(credential)))
            .at("credentialInjection")?;
    }
    Ok(())
}

fn matches(written: &Option<Vec<FilterMatch>>) -> Result<Vec<Cookies>, Fault> {
    let cookie = |CookieMatch { r#type, name, value }: &CookieMatch| {
        let value = value.as_deref().unwrap_or_default();
        let text = match r#type.unwrap_or(CookieMatchType::Exact) {
            CookieMatchType::Exact => values::text(value).map(Text::Exact),
            CookieMatchType::RegularExpression => regex::check(value).map(Text::Regex),
        };
        Ok((values::token(name.as_deref().unwrap_or_default()).at("name")?.to_owned(), text.at("value")?))
    };
    each("matches", written.as_deref().unwrap_or_default(), |one| {
        each("cookies", one.cookies.as_deref().unwrap_or_default(), cookie).map(Cookies::from)
    })
}

fn rewrite(combined: &mut Filters, written: &UrlRewrite) -> Result<(), Fault> {
    if let Some(path) = &written.path {
        let edit = substitution(&path.replace_regex_match).at("path.replaceRegexMatch")?;
        set_once(&mut combined.path_rewrite, PathEdit::Regex(edit)).at("path")?;
    }
    if let Some(host) = &written.hostname {
        let forwards_original = written.append_x_forwarded_host.unwrap_or(true);
        let edit = HostEdit { source: host_source(host).at("hostname")?, forwards_original };
        set_once(&mut combined.host_rewrite, edit).at("hostname")?;
    }
    Ok(())
}

fn host_source(written: &HostRewrite) -> Result<HostSource, Fault> {
    match written.r#type.ok_or_else(|| Fault::unsupported("is required").at("type"))? {
        HostRewriteType::Backend => Ok(HostSource::Endpoint),
        HostRewriteType::PathRegex => substitution(&written.path_regex).map(HostSource::Path).at("pathRegex"),
        HostRewriteType::Header => values::token(written.header.as_deref().unwrap_or_default())
            .map(|name| HostSource::Header(name.to_ascii_lowercase()))
            .at("header"),
    }
}

fn substitution(written: &Option<RegexReplacement>) -> Result<Box<Substitution>, Fault> {
    let RegexReplacement { pattern, substitution } = written.clone().unwrap_or_default();
    regex::substitution(&pattern.unwrap_or_default(), substitution.unwrap_or_default()).map(Box::new)
}

fn respond(
    combined: &mut Filters,
    written: &api::DirectResponse,
    filter: View<HttpRouteFilter>,
    backends: &Backends,
) -> Result<(), Fault> {
    let status: u16 = values::number(written.status_code.unwrap_or(200), 200..=599).at("statusCode")?;
    if backends.is_grpc() && status < 300 {
        return Err(
            Fault::unsupported("must be an error, since gRPC's success needs a message").at("statusCode")
        );
    }
    let body = written.body.as_ref().map(|spec| {
        body::find(backends.reader, &name(filter), spec.value_ref.as_ref(), filter.inline_body.clone())
    });
    let body = body.transpose().at("body")?.filter(|body| !body.is_empty());
    // A client would read it as the start of the next response.
    if body.is_some() && matches!(status, 204 | 304) {
        return Err(Fault::unsupported(format!("cannot go with a status of {status}")).at("body"));
    }
    let edits = body::header_edits(written.content_type.as_deref(), written.header.as_ref())?;
    combined.response_headers.extend(edits);
    set_once(&mut combined.response, DirectResponse { status, body })
}

/// No fault quotes the value.
fn credential(
    written: &CredentialInjection,
    from: &ObjectRef,
    backends: &Backends,
) -> Result<Credential, Fault> {
    const FIELD: &str = "credential.valueRef";
    let header = headers::name(written.header.as_deref().unwrap_or("authorization")).at("header")?;
    let reference = written.credential.as_ref().and_then(|it| it.value_ref.as_ref()).map(Reference::from);
    let object = follow(backends.reader, from, &reference.unwrap_or_default(), &SECRET).at(FIELD)?;
    let data = &object.view::<Secret>().expect("only a Secret was expected").spec.data;
    let is_valid = |value: &[u8]| {
        (1..=LONGEST_CREDENTIAL).contains(&value.len()) && !value.iter().any(u8::is_ascii_control)
    };
    let value = data
        .shared(CREDENTIAL_KEY)
        .filter(|value| is_valid(unmarked(value).trim_ascii()))
        .ok_or_else(|| {
            let cause =
                format!("needs a key {CREDENTIAL_KEY} with one line of up to {LONGEST_CREDENTIAL} bytes");
            Fault::new(Reason::Invalid, format!("{} {cause}", object.reference())).at(FIELD)
        })?;
    let overwrites = written.overwrite.unwrap_or(false);
    Ok(Credential { name: from.key.to_string(), header, overwrites, value: Concealed(value) })
}
