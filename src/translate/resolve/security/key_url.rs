//! Checks that Envoy can parse the URL of a key set or of a token endpoint and that the tenant may have it fetched, and finds the way to
//! its server.

use std::{net::Ipv6Addr, sync::Arc};

use super::only_backend;
use crate::{
    api::{reference::Reference, security::ServiceReference},
    base::key::is_dns_name,
    translate::{
        index::Referrer,
        model::{
            AltName, Backend, BackendProtocol, BackendTls, Target, TlsOptions,
            http::Scheme,
            is_routable,
            security::Remote,
            server::{self, Outside},
        },
        resolve::{
            backend::{self, leads_home},
            fault::{At, Fault},
            host::{self, Host, Named},
            policy::Context,
        },
    },
};

const MALFORMED: &str = "is not a URL such as https://example.com/path";
const LOCAL: &str = "may not lead to a loopback, link-local or multicast address";

#[derive(Debug, PartialEq)]
pub(super) struct Server {
    pub scheme: Scheme,
    /// In lower case, and without brackets.
    host: String,
    port: u16,
}

impl Server {
    /// `pointer` is that of the field which has the URL. An address needs no backend.
    fn find(&self, cx: &mut Context, pointer: &str) -> Result<Option<Arc<Backend>>, Fault> {
        let author = cx.author(pointer);
        let referrer = Referrer { namespace: &author.key.namespace, kinds: &[author.kind] };
        let is_public = self.scheme == Scheme::Https;
        let named = Named { host: &self.host, port: Some(self.port), is_public };
        let reference = match host::classify(cx.reader, cx.settings, referrer, named)? {
            Host::Address => return Ok(None),
            Host::Outside => return Ok(Some(Arc::new(self.outside()))),
            Host::Service(reference) => Reference { port: Some(self.port.into()), ..reference },
        };
        let mut backend = cx.backend(pointer, &reference, BackendProtocol::Http1)?;
        if is_public && backend.tls.is_none() {
            // Without a BackendTLSPolicy, it is verified as any other https URL is.
            let (backend, name) = (Arc::make_mut(&mut backend), self.host.trim_end_matches('.'));
            backend.name = format!("{}/https/{name}", backend.name).into();
            backend.tls = Some(self.tls());
        }
        Ok(Some(backend))
    }

    /// All the namespaces on a Gateway share its cluster, which has a copy of the system's CA certificates.
    fn outside(&self) -> Backend {
        let (name, port) = (self.host.trim_end_matches('.'), self.port);
        let server = server::Server::outside(Outside {
            origin: "a SecurityPolicy's URL".into(),
            namespace: None,
            grantees: &[],
            needs_class: false,
            host: name.to_owned(),
            port,
        });
        let options = Some(Box::new(TlsOptions { is_anonymous: true, ..TlsOptions::default() }));
        let tls = (self.scheme == Scheme::Https).then(|| BackendTls { options, ..self.tls() });
        let target = Target::Servers { servers: vec![server], is_fallback: false };
        // No namespace has a dot in its name.
        let rest = format_args!("url.{}/{name}/{port}", self.scheme.as_str());
        backend::named(rest, BackendProtocol::Http1, target, tls)
    }

    fn tls(&self) -> BackendTls {
        let name = self.host.trim_end_matches('.').to_owned();
        BackendTls {
            alt_names: vec![AltName::Dns(name.clone())],
            server_name: name,
            trust: None,
            options: None,
        }
    }
}

/// `field` has the URL, and is beside the `backendRefs` that has `references`.
pub(super) fn remote(
    cx: &mut Context,
    pointer: &str,
    field: &str,
    url: &str,
    references: &[ServiceReference],
) -> Result<Remote, Fault> {
    let backend = match references {
        [] => None,
        references => Some(only_backend(cx, pointer, references, BackendProtocol::Http1)?),
    };
    let server = check(url).map_err(Fault::unsupported).at(field)?;
    if server.scheme == Scheme::Https && backend.as_ref().is_some_and(|backend| backend.tls.is_none()) {
        let cause = format!("needs a BackendTLSPolicy, since {field} is https");
        return Err(Fault::unsupported(cause).at("backendRefs[0]"));
    }
    let backend = match backend {
        None => server.find(cx, pointer).at(field)?,
        named => named,
    };
    Ok(Remote { url: url.to_owned(), scheme: server.scheme, backend })
}

fn check(url: &str) -> Result<Server, &'static str> {
    let (server, _) = parse(url)?;
    let is_local = match server.host.parse::<Ipv6Addr>() {
        Ok(address) => !is_routable(address.into()),
        Err(_) => leads_home(server.host.strip_suffix('.').unwrap_or(&server.host)),
    };
    if is_local { Err(LOCAL) } else { Ok(server) }
}

/// Gives the path and the query too, and does not judge where the URL leads.
pub(super) fn parse(url: &str) -> Result<(Server, &str), &'static str> {
    let (scheme, rest) = url.split_once("://").ok_or(MALFORMED)?;
    let scheme = Scheme::parse(scheme).ok_or("must start with https:// or http://")?;
    let (authority, target) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if authority.contains('@') {
        return Err("may not have a user name or a password");
    }
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/?%".contains(&byte);
    if !target.bytes().all(is_plain) {
        return Err("has a fragment, or a character that must be percent-encoded");
    }
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => {
            (host, port.parse().ok().filter(|_| !port.starts_with(['+', '0'])))
        }
        _ => (authority, Some(scheme.default_port())),
    };
    let port = port.ok_or("has a port that is not between 1 and 65535")?;
    let is_valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => is_dns_name(&host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase()),
    };
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    if is_valid { Ok((Server { scheme, host, port }, target)) } else { Err(MALFORMED) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_of_other_hosts_are_taken() {
        for url in
            ["https://Login.example.com", "https://example.com.:8443/a/b.json?p=1", "https://192.0.2.1/k"]
        {
            assert_eq!(check(url).unwrap().scheme, Scheme::Https, "{url}");
        }
        let at = |port| Ok(Server { scheme: Scheme::Http, host: "2001:db8::1".into(), port });
        assert_eq!(check("http://[2001:db8::1]:8080/keys"), at(8080));
        assert_eq!(check("http://[2001:DB8::1]/keys"), at(80));
    }

    #[test]
    fn every_spelling_of_a_local_address_is_refused() {
        let hosts = "localhost LOCALHOST. a.localhost 127.0.0.1 127.1 2130706433 0x7f.1 0.0.0.0 169.254.7.7 [::1] \
            [::] [::ffff:127.0.0.1] [fe80::1]";
        for host in hosts.split_whitespace() {
            assert_eq!(check(&format!("http://{host}:8080/keys")), Err(LOCAL), "{host}");
        }
    }

    #[test]
    fn what_envoy_could_read_otherwise_is_refused() {
        let rests = [
            "",
            "/k",
            "u:p@a.test/",
            "a.test:0/",
            "a.test:65536/",
            "a.test:/",
            "a.test?q",
            "a.test#f",
            "a b/",
        ];
        for rest in rests.into_iter().chain([
            "a.test/#f",
            "a.test/a b",
            "a.test/é",
            "a.test\\b.test/",
            "[a]/",
            "::1/",
        ]) {
            assert!(check(&format!("https://{rest}")).is_err(), "{rest}");
        }
        assert!(check("file:///keys").is_err() && check("example.com/keys").is_err());
    }
}
