//! Resolves `jwt` into providers, each with keys that Envoy can load or fetch.

use std::time::Duration;

use super::{
    ITEM, YEAR, entries, fetch_retry, header_name, identity_header, items, jwks, key_url, required, some,
};
use crate::{
    api::{
        Kind,
        secret::Concealed,
        security::{
            ClaimToHeader, JwtProviderSpec, JwtSpec, LocalJwksSpec, LocalJwksType, RemoteJwksSpec,
            TokenSources,
        },
    },
    base::digest::digest,
    translate::{
        model::security::{Jwt, JwtProvider, RemoteKeys, SigningKeys, Source, Tolerance},
        resolve::{
            fault::{At, Fault, each, quoted},
            policy::{Context, values::duration},
            values,
        },
    },
};

const POINTER: &str = "/jwt/providers";
/// Anything shorter would let a tenant keep a shared Envoy fetching.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// In bytes, for the Gateway's budget. The second stands for a timer and its fetches as well as their keys.
const PROVIDER: usize = 2048;
const FETCHER: usize = 16 << 10;
const DEFAULT_CACHE: Duration = Duration::from_secs(300);

pub(super) fn check(spec: &JwtSpec, cx: &mut Context) -> Result<Jwt, Fault> {
    let mut names = Vec::new();
    let providers = each("providers", some("providers", &spec.providers, 16)?, |written| {
        let name = required("name", &written.name)?;
        if names.contains(&name) {
            return Err(Fault::unsupported(format!("{} is an earlier provider's", quoted(name))).at("name"));
        }
        names.push(name);
        provider(written, cx)
    })?;
    // Claims' headers are removed before the token is looked for.
    for (_, header) in providers.iter().flat_map(|provider| &provider.claim_headers) {
        if providers.iter().any(|provider| reads(provider, header)) {
            let cause = format!("header {} cannot both carry a token and get a claim", quoted(header));
            return Err(Fault::unsupported(cause).at("providers"));
        }
    }
    let tolerance = match (spec.fail_open, spec.optional) {
        (Some(true), _) => Tolerance::MissingOrInvalid,
        (_, Some(true)) => Tolerance::Missing,
        _ => Tolerance::None,
    };
    let written = serde_json::to_vec(spec).expect("a spec has no map whose keys are not text");
    Ok(Jwt { edition: digest([written]), tolerance, providers })
}

fn reads(provider: &JwtProvider, header: &str) -> bool {
    let has = |source: &Source| match source {
        Source::Header { name, .. } => name == header,
        Source::Cookie(_) => header == "cookie",
        Source::Query(_) => false,
    };
    provider.sources.iter().any(has) || provider.sources.is_empty() && header == "authorization"
}

fn provider(spec: &JwtProviderSpec, cx: &mut Context) -> Result<JwtProvider, Fault> {
    let keys = match (&spec.local_jwks, &spec.remote_jwks) {
        (Some(local), None) => SigningKeys::Local(Concealed(local_keys(local, cx).at("localJWKS")?)),
        (None, Some(remote)) => SigningKeys::Remote(remote_keys(remote, cx).at("remoteJWKS")?),
        _ => return Err(Fault::unsupported("must have exactly one of remoteJWKS and localJWKS")),
    };
    Ok(JwtProvider {
        issuer: values::text(spec.issuer.as_deref().unwrap_or_default()).at("issuer")?,
        audiences: each("audiences", items(&spec.audiences), |audience| values::text(audience))?,
        keys,
        claim_headers: each("claimToHeaders", items(&spec.claim_to_headers), claim_header)?,
        sources: spec.extract_from.as_ref().map(sources).transpose().at("extractFrom")?.unwrap_or_default(),
    })
}

fn local_keys(spec: &LocalJwksSpec, cx: &Context) -> Result<String, Fault> {
    match (spec.r#type.unwrap_or(LocalJwksType::Inline), &spec.inline, &spec.value_ref) {
        (LocalJwksType::Inline, Some(text), None) => {
            jwks::loadable(text.0.as_bytes()).map_err(Fault::unsupported).at("inline")
        }
        (LocalJwksType::ValueRef, None, Some(reference)) => {
            let (object, data) =
                entries(cx, POINTER, reference, &[Kind::ConfigMap, Kind::Secret]).at("valueRef")?;
            let text = data.get("jwks").or_else(|| Some(data.iter().next()?.1));
            let keys = text.ok_or_else(|| "has no data".to_owned()).and_then(jwks::loadable);
            keys.map_err(|cause| Fault::unsupported(format!("{object}: {cause}"))).at("valueRef")
        }
        _ => Err(Fault::unsupported("type Inline takes inline, and type ValueRef takes valueRef")),
    }
}

fn remote_keys(spec: &RemoteJwksSpec, cx: &mut Context) -> Result<RemoteKeys, Fault> {
    let url = required("uri", &spec.uri)?;
    let pause = |field, written| duration(written, SHORTEST_PAUSE..=YEAR).at(field);
    let mut server = key_url::remote(cx, POINTER, "uri", url, items(&spec.backend_refs))?;
    server.backend = server.backend.map(|backend| backend.for_key_server());
    let retry = fetch_retry(&spec.backend_settings)?;
    if retry.as_ref().and_then(|retry| retry.backoff).is_some_and(|(first, _)| first < SHORTEST_PAUSE) {
        return Err(Fault::unsupported("must be at least 1s")
            .at("backendSettings.retry.perRetry.backOff.baseInterval"));
    }
    Ok(RemoteKeys {
        server,
        retry,
        kept_for: pause("cacheDuration", &spec.cache_duration)?.unwrap_or(DEFAULT_CACHE),
        retry_after: pause("failedRefetchDuration", &spec.failed_refetch_duration)?.unwrap_or(SHORTEST_PAUSE),
    })
}

fn claim_header(spec: &ClaimToHeader) -> Result<(String, String), Fault> {
    let claim = claim_path(required("claim", &spec.claim)?).at("claim")?.join(".");
    Ok((claim, identity_header(required("header", &spec.header)?).at("header")?))
}

/// The names that lead to a nested claim.
pub(super) fn claim_path(name: &str) -> Result<Vec<String>, Fault> {
    let path: Vec<String> = values::text(name)?.split('.').map(str::to_owned).collect();
    if path.iter().any(String::is_empty) {
        return Err(Fault::unsupported(format!("{} is not a name, or names joined by dots", quoted(name))));
    }
    Ok(path)
}

fn sources(spec: &TokenSources) -> Result<Vec<Source>, Fault> {
    let headers = each("headers", items(&spec.headers), |header| {
        Ok(Source::Header {
            name: header_name(required("name", &header.name)?).at("name")?,
            prefix: values::text(header.value_prefix.as_deref().unwrap_or_default()).at("valuePrefix")?,
        })
    })?;
    let cookies =
        each("cookies", items(&spec.cookies), |name| Ok(Source::Cookie(values::token(name)?.into())))?;
    let params = each("params", items(&spec.params), |name| Ok(Source::Query(values::token(name)?.into())))?;
    Ok([headers, cookies, params].concat())
}

/// What each route holds.
pub(super) fn size(jwt: &Jwt) -> usize {
    let headers = jwt.providers.iter().flat_map(|provider| &provider.claim_headers);
    headers.map(|(_, header)| header.len() + ITEM).sum()
}

/// What each copy of the filter holds.
pub(crate) fn verifier_size(jwt: &Jwt) -> usize {
    let provider = |provider: &JwtProvider| {
        let keys = if let SigningKeys::Local(keys) = &provider.keys { keys.0.len() } else { FETCHER };
        let audiences: usize = provider.audiences.iter().map(String::len).sum();
        PROVIDER + keys + audiences + (provider.claim_headers.len() + provider.sources.len()) * 4 * ITEM
    };
    jwt.providers.iter().map(provider).sum()
}
