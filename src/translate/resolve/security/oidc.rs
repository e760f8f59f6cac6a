//! Resolves `oidc` into a provider's endpoints, a client, and the cookies that hold a session.

use std::time::Duration;

use super::{ITEM, YEAR, entries, fetch_retry, header_name, identity_header, items, key_url, required, some};
use crate::{
    api::{
        Kind,
        policy::StringMatch,
        secret::Concealed,
        security::{
            DenyRedirect, ObjectReference, OidcProviderSpec, OidcSpec,
            issuer::{self as stored, Discovery, Endpoints, OidcIssuer},
        },
    },
    translate::{
        model::{
            policy::TextMatch,
            security::{Cookies, Jwt, Oidc, Source, Tolerance},
        },
        resolve::{
            encoded_size,
            fault::{At, Fault, each, quoted},
            policy::{
                Context,
                values::{duration, string_match},
            },
            values,
        },
    },
};

const POINTER: &str = "/oidc";
/// The two formats that a redirect URL may start with. Any other could show a tenant Envoy's environment.
const OWN_SCHEME: &str = "%REQ(x-forwarded-proto)%";
const OWN_HOST: &str = "%REQ(:authority)%";
const LONGEST_CREDENTIAL: usize = 4096;
/// In bytes, what Envoy's filter holds for each route besides the policy's own text.
const FILTER: usize = 1536;

/// `jwt` is the same policy's.
pub(super) fn check(spec: &OidcSpec, jwt: Option<&Jwt>, cx: &mut Context) -> Result<Oidc, Fault> {
    let provider = required("provider", &spec.provider)?;
    let issuer = required("provider.issuer", &provider.issuer)?;
    let endpoints = endpoints(provider, cx).at("provider")?;
    let references = items(&provider.backend_refs);
    let token_endpoint = key_url::remote(cx, POINTER, "tokenEndpoint", &endpoints.token_endpoint, references)
        .at("provider")?;
    // An address is reached through a dynamic forward proxy, which drops the first call that has a body.
    if token_endpoint.backend.is_none() {
        return Err(
            Fault::unsupported("needs a hostname, or backendRefs beside it").at("provider.tokenEndpoint")
        );
    }

    let client_id = match (&spec.client_id, &spec.client_id_ref) {
        (Some(id), None) => credential(id.as_bytes()).map_err(Fault::unsupported).at("clientID")?,
        (None, Some(reference)) => in_secret(cx, reference, "client-id").at("clientIDRef")?,
        _ => return Err(Fault::unsupported("must have exactly one of clientID and clientIDRef")),
    };
    let client_secret =
        in_secret(cx, required("clientSecret", &spec.client_secret)?, "client-secret").at("clientSecret")?;
    let author = cx.author(POINTER);
    let uid = cx.reader.object(author.kind, &author.key).map_or("", |policy| &*policy.meta.uid);

    let default_url = format!("{OWN_SCHEME}://{OWN_HOST}/oauth2/callback");
    let redirect_url = spec.redirect_url.clone().unwrap_or(default_url);
    let redirect_path = redirect_path(&redirect_url).at("redirectURL")?;
    let logout_path = values::path(spec.logout_path.as_deref().unwrap_or("/logout")).at("logoutPath")?;
    if logout_path == redirect_path {
        return Err(Fault::unsupported("is the path of redirectURL").at("logoutPath"));
    }

    let forwards_access_token = spec.forward_access_token.unwrap_or(false);
    let left_to_jwt = match spec.pass_through_auth_header {
        Some(true) => token_headers(jwt).at("passThroughAuthHeader")?,
        _ => Vec::new(),
    };
    let id_token_header = spec.forward_id_token.as_ref().map(|forwarding| {
        let name = identity_header(required("header", &forwarding.header)?).at("header")?;
        let rival = match &*name {
            "authorization" if forwards_access_token => "forwardAccessToken sets it",
            "cookie" => "it holds the session",
            _ if left_to_jwt.iter().any(|(header, _)| *header == name) => "passThroughAuthHeader reads it",
            _ => return Ok(name),
        };
        Err(Fault::unsupported(format!("{} cannot be used: {rival}", quoted(&name))).at("header"))
    });

    let lifetime = |field, written| duration(written, Duration::from_secs(1)..=YEAR).at(field);
    Ok(Oidc {
        policy: author.key.to_string(),
        uid: Concealed(uid.to_owned()),
        issuer: issuer.clone(),
        token_endpoint,
        authorization_endpoint: endpoints.authorization_endpoint,
        end_session_endpoint: endpoints.end_session_endpoint,
        retry: fetch_retry(&provider.backend_settings).at("provider")?,
        cookies: cookies(spec)?,
        client_id,
        client_secret: Concealed(client_secret),
        redirect_url,
        redirect_path,
        logout_path: logout_path.to_owned(),
        scopes: scopes(items(&spec.scopes))?,
        resources: each("resources", items(&spec.resources), |resource| values::text(resource))?,
        never_redirected: spec.deny_redirect.as_ref().map_or(Ok(Vec::new()), headers).at("denyRedirect")?,
        left_to_jwt,
        forwards_access_token,
        id_token_header: id_token_header.transpose().at("forwardIDToken")?,
        refreshes: spec.refresh_token.unwrap_or(true),
        token_lifetime: lifetime("defaultTokenTTL", &spec.default_token_ttl)?,
        refresh_token_lifetime: lifetime("defaultRefreshTokenTTL", &spec.default_refresh_token_ttl)?,
        login_lifetime: lifetime("csrfTokenTTL", &spec.csrf_token_ttl)?,
    })
}

/// What the policy names comes before what was discovered.
fn endpoints(spec: &OidcProviderSpec, cx: &Context) -> Result<Endpoints, Fault> {
    let found = spec.issuer_to_discover().map(|issuer| discovered(issuer, cx)).transpose().at("issuer")?;
    let authorization = spec.authorization_endpoint.as_ref().or(found.map(|it| &it.authorization_endpoint));
    let token = spec.token_endpoint.as_ref().or(found.map(|it| &it.token_endpoint));
    let end = spec.end_session_endpoint.as_ref().or(found.and_then(|it| it.end_session_endpoint.as_ref()));
    let for_browsers = |field, url: &String| match key_url::parse(url) {
        Ok(_) => Ok(url.clone()),
        Err(cause) => Err(Fault::unsupported(cause).at(field)),
    };
    let field = "authorizationEndpoint";
    Ok(Endpoints {
        authorization_endpoint: for_browsers(field, required(field, &authorization)?)?,
        token_endpoint: (*required("tokenEndpoint", &token)?).clone(),
        end_session_endpoint: end.map(|url| for_browsers("endSessionEndpoint", url)).transpose()?,
    })
}

fn discovered<'a>(issuer: &str, cx: &Context<'_, 'a>) -> Result<&'a Endpoints, Fault> {
    let key = stored::key(&cx.settings.namespace, &cx.settings.controller_name, issuer);
    let held = cx.reader.get::<OidcIssuer>(&key).filter(|held| held.issuer == issuer);
    match held.map(|held| &held.spec.discovery) {
        Some(Discovery::Endpoints(endpoints)) => Ok(endpoints),
        Some(Discovery::Failure(cause)) => {
            Err(Fault::unsupported(format!("could not be discovered: {cause}")))
        }
        None => Err(Fault::unsupported(
            "is not one that Berth discovers; set authorizationEndpoint and tokenEndpoint, or have the operator \
             add it to the chart's oidc.issuers",
        )),
    }
}

fn in_secret(cx: &Context, reference: &ObjectReference, key: &str) -> Result<String, Fault> {
    let (object, data) = entries(cx, POINTER, reference, &[Kind::Secret])?;
    let value = data.get(key).ok_or("is missing").and_then(credential);
    value.map_err(|cause| Fault::unsupported(format!("{object}: {key} {cause}")))
}

/// Without the line break that `echo` and editors add.
fn credential(bytes: &[u8]) -> Result<String, &'static str> {
    match std::str::from_utf8(bytes.trim_ascii_end()) {
        Ok("") => Err("is empty"),
        Ok(text) if text.len() > LONGEST_CREDENTIAL => Err("is longer than 4096 bytes"),
        Ok(text) if !text.contains(char::is_control) => Ok(text.to_owned()),
        _ => Err("is not one line of text"),
    }
}

fn cookies(spec: &OidcSpec) -> Result<Cookies, Fault> {
    let names = spec.cookie_names.clone().unwrap_or_default();
    if names.access_token.is_some() && names.access_token == names.id_token {
        return Err(Fault::unsupported("gives two cookies one name").at("cookieNames"));
    }
    let name = |field, name: Option<String>| {
        name.map(|name| values::token(&name).map(str::to_owned)).transpose().at(field).at("cookieNames")
    };
    Ok(Cookies {
        access_token: name("accessToken", names.access_token)?,
        id_token: name("idToken", names.id_token)?,
        domain: spec.cookie_domain.as_deref().map(values::precise_hostname).transpose().at("cookieDomain")?,
        same_site: spec.cookie_config.as_ref().and_then(|config| config.same_site),
        encrypts_tokens: spec.disable_token_encryption != Some(true),
    })
}

fn redirect_path(url: &str) -> Result<String, Fault> {
    let plain = url.strip_prefix(OWN_SCHEME).map_or_else(|| url.to_owned(), |rest| format!("https{rest}"));
    let plain = plain.replacen(&format!("://{OWN_HOST}"), "://host", 1);
    if plain.contains('%') {
        let cause = format!("may have no % but {OWN_SCHEME} as its scheme and {OWN_HOST} as its host");
        return Err(Fault::unsupported(cause));
    }
    match key_url::parse(&plain).map_err(Fault::unsupported)?.1 {
        "" | "/" => Err(Fault::unsupported("needs a path of its own, such as /oauth2/callback")),
        path => values::path(path).map(str::to_owned),
    }
}

fn scopes(written: &[String]) -> Result<Vec<String>, Fault> {
    let mut scopes = each("scopes", written, |scope| {
        let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
        match !scope.is_empty() && scope.bytes().all(is_allowed) {
            true => Ok(scope.clone()),
            false => Err(Fault::unsupported(format!("{} is not one scope", quoted(scope)))),
        }
    })?;
    if !scopes.iter().any(|scope| scope == "openid") {
        scopes.insert(0, "openid".into());
    }
    Ok(scopes)
}

fn headers(spec: &DenyRedirect) -> Result<Vec<(String, TextMatch)>, Fault> {
    each("headers", some("headers", &spec.headers, 16)?, |header| {
        let name = match required("name", &header.name)?.as_str() {
            pseudo @ (":path" | ":method" | ":authority") => pseudo.to_owned(),
            name => header_name(name).at("name")?,
        };
        Ok((name, string_match(&StringMatch { r#type: header.r#type, value: header.value.clone() })?))
    })
}

/// Whoever sends one of these skips the login, so `jwt` must refuse all that it cannot verify.
fn token_headers(jwt: Option<&Jwt>) -> Result<Vec<(String, String)>, Fault> {
    let jwt = jwt.filter(|jwt| jwt.tolerance == Tolerance::None).ok_or_else(|| {
        Fault::unsupported("needs jwt in the same policy, with neither optional nor failOpen")
    })?;
    let mut headers = Vec::new();
    for provider in &jwt.providers {
        if provider.sources.is_empty() {
            headers.push(("authorization".to_owned(), "Bearer ".to_owned()));
        }
        headers.extend(provider.sources.iter().filter_map(|source| match source {
            Source::Header { name, prefix } => Some((name.clone(), prefix.clone())),
            Source::Query(_) | Source::Cookie(_) => None,
        }));
    }
    headers.sort();
    headers.dedup();
    if headers.is_empty() {
        return Err(Fault::unsupported("needs a provider in jwt that looks for its token in a header"));
    }
    Ok(headers)
}

/// What each route holds.
pub(super) fn size(oidc: &Oidc) -> usize {
    let Cookies { access_token, id_token, domain, .. } = &oidc.cookies;
    let texts = [&oidc.client_id, &oidc.client_secret.0, &oidc.redirect_url, &oidc.logout_path];
    let optional = [&oidc.end_session_endpoint, &oidc.id_token_header, access_token, id_token, domain];
    let texts = (texts.into_iter().chain(optional.into_iter().flatten()))
        .chain([&oidc.authorization_endpoint, &oidc.token_endpoint.url, &oidc.redirect_path])
        .chain(oidc.scopes.iter().chain(&oidc.resources))
        .chain(oidc.left_to_jwt.iter().flat_map(|(name, prefix)| [name, prefix]));
    let denied = oidc.never_redirected.iter().map(|(name, text)| name.len() + encoded_size::text_match(text));
    FILTER + texts.map(String::len).chain(denied).map(|bytes| bytes + ITEM).sum::<usize>()
}
