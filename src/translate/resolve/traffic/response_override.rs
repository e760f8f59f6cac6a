//! Checks `responseOverride`, and builds its model.

use std::{collections::BTreeMap, sync::Arc};

use super::{list, number, optional, present, required, shared};
use crate::{
    api::backend_traffic::{
        Redirect, RedirectScheme, Replacement, ResponseBody, ResponseMatch, ResponseOverride, ResponseSource,
        StatusMatch,
    },
    translate::{
        model::{
            http::{HeaderAction, HeaderEdit},
            policy::TextMatch,
            traffic::Override,
        },
        resolve::{
            fault::{At, Fault},
            filter,
            policy::Context,
            regex, values,
        },
    },
};

pub(super) fn check(spec: &ResponseOverride, cx: &Context) -> Result<Override, Fault> {
    let mut checked = Override {
        conditions: present("match", &spec.r#match, conditions)?,
        local: spec
            .source
            .filter(|source| *source != ResponseSource::All)
            .map(|source| source == ResponseSource::Local),
        status: None,
        headers: Vec::new(),
        body: None,
    };
    match (&spec.response, &spec.redirect) {
        (Some(spec), None) => response(spec, cx, &mut checked).at("response")?,
        (None, Some(spec)) => redirect(spec, &mut checked).at("redirect")?,
        _ => return Err(Fault::unsupported("needs one of response and redirect")),
    }
    Ok(checked)
}

fn conditions(spec: &ResponseMatch) -> Result<Vec<(String, TextMatch)>, Fault> {
    let mut conditions = list("responseHeaders", &spec.response_headers, |header| {
        let name = present("name", &header.name, |name| values::token(name))?.to_ascii_lowercase();
        Ok((name, present("value", &header.value, shared::string_match)?))
    })?;
    let statuses = list("statusCodes", &spec.status_codes, statuses)?;
    if !statuses.is_empty() {
        conditions.push((
            ":status".into(),
            TextMatch::Regex(regex::check(&any_of(statuses.into_iter().flatten()))?),
        ));
    }
    if conditions.is_empty() {
        Err(Fault::unsupported("needs statusCodes or responseHeaders"))
    } else {
        Ok(conditions)
    }
}

fn statuses(spec: &StatusMatch) -> Result<std::ops::RangeInclusive<u32>, Fault> {
    let status = |field, value, least: u32| {
        present(field, value, |status| values::number(*status, least.into()..=599))
    };
    match &spec.range {
        None => status("value", &spec.value, 200).map(|only| only..=only),
        Some(range) => {
            let start = status("range.start", &range.start, 200)?;
            Ok(start..=status("range.end", &range.end, start)?)
        }
    }
}

/// A regular expression with a class of last digits for each ten.
fn any_of(statuses: impl Iterator<Item = u32>) -> String {
    let mut tens: BTreeMap<u32, [bool; 10]> = BTreeMap::new();
    for status in statuses {
        tens.entry(status / 10).or_default()[status as usize % 10] = true;
    }
    let classes = tens.into_iter().map(|(ten, taken)| {
        let digits: String =
            ('0'..='9').zip(taken).filter_map(|(digit, taken)| taken.then_some(digit)).collect();
        format!("{ten}[{digits}]")
    });
    classes.collect::<Vec<_>>().join("|")
}

fn response(spec: &Replacement, cx: &Context, checked: &mut Override) -> Result<(), Fault> {
    checked.status = number("statusCode", spec.status_code, 200..=599)?;
    checked.body = optional("body", &spec.body, |spec| body(spec, cx))?;
    checked.headers = filter::body::header_edits(spec.content_type.as_deref(), spec.header.as_ref())?;
    Ok(())
}

fn set(name: &str, value: String) -> HeaderEdit {
    HeaderEdit { name: name.into(), action: HeaderAction::Set(value) }
}

fn body(spec: &ResponseBody, cx: &Context) -> Result<Arc<[u8]>, Fault> {
    let inline = spec.inline.as_ref().map(|text| text.as_bytes().into());
    filter::body::find(cx.reader, cx.author("/responseOverride"), spec.value_ref.as_ref(), inline)
}

/// The client takes what the location leaves out from its own request.
fn redirect(spec: &Redirect, checked: &mut Override) -> Result<(), Fault> {
    let path = present("path.replaceFullPath", &required("path", &spec.path)?.replace_full_path, |path| {
        values::location(path)
    })?;
    let scheme =
        spec.scheme.map_or("", |scheme| if scheme == RedirectScheme::Http { "http:" } else { "https:" });
    let port =
        number::<u16>("port", spec.port, 1..=65535)?.map(|port| format!(":{port}")).unwrap_or_default();
    let location = match optional("hostname", &spec.hostname, |name| values::precise_hostname(name))? {
        Some(host) => format!("{scheme}//{host}{port}{path}"),
        None if scheme.is_empty() && port.is_empty() => path.to_owned(),
        None => return Err(Fault::unsupported("is required with a scheme or a port").at("hostname")),
    };
    checked.status = Some(number("statusCode", spec.status_code, 301..=308)?.unwrap_or(302));
    checked.headers.push(set("location", location));
    Ok(())
}
