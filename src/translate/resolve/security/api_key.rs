//! Resolves `apiKeyAuth` and its Secrets into each client's key, and the places where requests carry it.

use std::collections::{BTreeMap, HashMap};

use super::{ITEM, entries, header_name, identity_header, items, some};
use crate::{
    api::{
        Kind,
        secret::Concealed,
        security::{ApiKeyAuthSpec, KeySourceSpec},
    },
    translate::{
        model::security::{ApiKeys, Source},
        resolve::{
            fault::{At, Fault, each, quoted},
            policy::Context,
            values,
        },
    },
};

const LONGEST_KEY: usize = 4096;

pub(super) fn check(spec: &ApiKeyAuthSpec, cx: &Context) -> Result<ApiKeys, Fault> {
    let (mut keys, mut owners) = (BTreeMap::new(), HashMap::new());
    each("credentialRefs", some("credentialRefs", &spec.credential_refs, 64)?, |reference| {
        let (secret, data) = entries(cx, "/apiKeyAuth/credentialRefs", reference, &[Kind::Secret])?;
        for (client, value) in data.iter() {
            if keys.contains_key(client) {
                continue;
            }
            let bad =
                |cause: &str| Fault::unsupported(format!("{secret}: the key of {} {cause}", quoted(client)));
            let key = key(value).map_err(bad)?;
            if let Some(other) = owners.insert(key, client) {
                return Err(bad(&format!("is also that of {}", quoted(other))));
            }
            keys.insert(values::text(client)?, key.to_owned());
        }
        Ok(())
    })?;
    if keys.is_empty() {
        return Err(Fault::unsupported("the Secrets have no key").at("credentialRefs"));
    }
    let header = spec.forward_client_id_header.as_deref().map(identity_header);
    Ok(ApiKeys {
        keys: Concealed(keys),
        sources: each("extractFrom", some("extractFrom", &spec.extract_from, 16)?, sources)?.concat(),
        client_header: header.transpose().at("forwardClientIDHeader")?,
        remove_key: spec.sanitize.unwrap_or(false),
    })
}

/// Without the newline that a file ends with, which no request could carry.
fn key(value: &[u8]) -> Result<&str, &'static str> {
    match str::from_utf8(value).map(str::trim) {
        Ok("") => Err("is empty"),
        Ok(key) if key.len() > LONGEST_KEY => Err("is longer than 4096 bytes"),
        Ok(key) if !key.contains(char::is_control) => Ok(key),
        _ => Err("is not one line of text"),
    }
}

fn sources(spec: &KeySourceSpec) -> Result<Vec<Source>, Fault> {
    let header = |name: &String| match header_name(name)? {
        // With `sanitize` it would be removed.
        name if name == "host" => Err(Fault::unsupported("cannot be Host")),
        name => Ok(Source::Header { name, prefix: String::new() }),
    };
    let kinds = [
        each("headers", items(&spec.headers), header)?,
        each("params", items(&spec.params), |name| Ok(Source::Query(values::token(name)?.into())))?,
        each("cookies", items(&spec.cookies), |name| Ok(Source::Cookie(values::token(name)?.into())))?,
    ];
    match kinds.iter().filter(|kind| !kind.is_empty()).count() {
        1 => Ok(kinds.concat()),
        _ => Err(Fault::unsupported("must have exactly one of headers, params and cookies")),
    }
}

pub(super) fn size(keys: &ApiKeys) -> usize {
    keys.keys.0.iter().map(|(client, key)| client.len() + key.len() + ITEM).sum::<usize>()
        + keys.sources.len() * ITEM
}
