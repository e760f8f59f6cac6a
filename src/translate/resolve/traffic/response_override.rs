//! Checks `responseOverride`, and builds its model.

use std::{collections::BTreeMap, sync::Arc};

use super::{list, number, optional, present, required, shared};
use crate::{
    api::{
        Kind,
        backend_traffic::{
            LARGEST_BODY, Redirect, RedirectScheme, Replacement, ResponseBody, ResponseHeader, ResponseMatch,
            ResponseOverride, ResponseSource, StatusMatch,
        },
        reference::Reference,
        secret::ConfigMap,
    },
    translate::{
        model::{
            http::{HeaderAction, HeaderEdit},
            policy::TextMatch,
            traffic::Override,
        },
        resolve::{
            fault::{At, Fault, Reason},
            filter,
            grant::{Expected, follow},
            policy::Context,
            regex, values,
        },
    },
};

const CONFIG_MAP: Expected =
    Expected { kinds: &[Kind::ConfigMap], wrong_kind: Reason::Invalid, missing: Reason::Invalid };
const BODY_KEY: &str = "response.body";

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
    let content_type = optional("contentType", &spec.content_type, |text| values::text(text))?;
    checked.headers.extend(content_type.map(|value| set("content-type", value)));
    if let Some(header) = &spec.header {
        checked.headers.extend(list("header.set", &header.set, |each| edit(each, HeaderAction::Set))?);
        checked.headers.extend(list("header.add", &header.add, |each| edit(each, HeaderAction::Add))?);
    }
    Ok(())
}

fn set(name: &str, value: String) -> HeaderEdit {
    HeaderEdit { name: name.into(), action: HeaderAction::Set(value) }
}

fn edit(spec: &ResponseHeader, action: fn(String) -> HeaderAction) -> Result<HeaderEdit, Fault> {
    Ok(HeaderEdit {
        name: present("name", &spec.name, |name| filter::headers::name(name))?,
        action: action(present("value", &spec.value, |value| values::text(value))?),
    })
}

fn body(spec: &ResponseBody, cx: &Context) -> Result<Arc<[u8]>, Fault> {
    let bytes = match &spec.value_ref {
        None => required("inline", &spec.inline)?.as_bytes(),
        Some(to) => {
            let reference = Reference {
                group: to.group.clone().unwrap_or_default(),
                kind: to.kind.clone(),
                name: required("valueRef.name", &to.name)?.clone(),
                ..Reference::default()
            };
            let object =
                follow(cx.reader, cx.author("/responseOverride"), &reference, &CONFIG_MAP).at("valueRef")?;
            let data = &object.view::<ConfigMap>().expect("only a ConfigMap was expected").spec.data;
            let value = data.get(BODY_KEY).or_else(|| Some(data.iter().next()?.1));
            value.ok_or_else(|| {
                Fault::unsupported(format!("{} is empty", object.reference())).at("valueRef")
            })?
        }
    };
    if bytes.len() > LARGEST_BODY {
        return Err(Fault::unsupported(format!("has {} bytes, more than {LARGEST_BODY}", bytes.len())));
    }
    Ok(bytes.into())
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
