//! Checks a CORS filter, and builds its model.

use crate::{
    api::filter,
    base::key::is_dns_name,
    translate::{
        model::http::{Cors, Filters, Scheme, Text},
        resolve::{
            fault::{At, Fault, each, quoted},
            regex, values,
        },
    },
};

pub(crate) fn apply(combined: &mut Filters, cors: &filter::Cors) -> Result<(), Fault> {
    combined.cors = Some(Box::new(check(cors)?));
    Ok(())
}

pub(crate) fn check(cors: &filter::Cors) -> Result<Cors, Fault> {
    let list = |field, names: &[String], wildcard: bool| {
        let mut names = each(field, names, |name| values::token(name))?;
        if wildcard && names.contains(&"*") {
            return Ok::<_, Fault>("*".to_owned());
        }
        names.retain(|name| *name != "*");
        Ok(names.join(", "))
    };
    Ok(Cors {
        origins: each("allowOrigins", &cors.allow_origins, |text| origin(text))?,
        credentials: cors.allow_credentials,
        methods: list("allowMethods", &cors.allow_methods, true)?,
        headers: list("allowHeaders", &cors.allow_headers, true)?,
        // With credentials, browsers read `*` here as the name of a header.
        expose: list("exposeHeaders", &cors.expose_headers, !cors.allow_credentials)?,
        max_age: values::number(cors.max_age.unwrap_or(5), 0..=i32::MAX.into()).at("maxAge")?,
    })
}

/// As browsers send it: in lower case, and without the scheme's own port.
pub(crate) fn origin(text: &str) -> Result<Text, Fault> {
    if text == "*" {
        return Ok(Text::Exact(text.to_owned()));
    }
    let invalid =
        || Fault::unsupported(format!("{} is not an origin such as https://example.com", quoted(text)));
    let lower = text.to_ascii_lowercase();
    let (scheme, authority) = lower.split_once("://").ok_or_else(invalid)?;
    // Apps and browsers' extensions have schemes of their own.
    if scheme.is_empty() || !scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+.-".contains(&byte))
    {
        return Err(invalid());
    }
    let own_port = Scheme::parse(scheme).map(Scheme::default_port);
    let (host, port) = match authority.split_once(':') {
        Some((host, port)) => (host, Some(port.parse().map_err(|_| invalid())?)),
        None => (authority, own_port),
    };
    let port = port.filter(|_| port != own_port).map(|port| format!(":{port}")).unwrap_or_default();
    match host.strip_prefix('*') {
        None if is_dns_name(host) => Ok(Text::Exact(format!("{scheme}://{host}{port}"))),
        Some(suffix) if suffix.is_empty() || suffix.strip_prefix('.').is_some_and(is_dns_name) => {
            let [scheme, suffix] = [scheme, suffix].map(regex_syntax::escape);
            regex::check(&format!("{scheme}://[^/:]+{suffix}{port}")).map(Text::Regex)
        }
        _ => Err(invalid()),
    }
}
