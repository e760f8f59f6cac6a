//! The URL of a key set in; its scheme, if Envoy can parse it and a tenant may have it fetched, out.
//!
//! What a name resolves to is checked by Envoy, at each lookup.

use std::net::Ipv6Addr;

use crate::{
    model::{hostname::is_dns_name, http::Scheme, is_routable},
    resolve::backend::leads_home,
};

const MALFORMED: &str = "is not a URL such as https://example.com/keys.json";
const LOCAL: &str = "may not lead to a loopback, link-local or multicast address";

pub fn check(url: &str) -> Result<Scheme, &'static str> {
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
        Some((host, port)) if !authority.ends_with(']') => (host, port),
        _ => (authority, "1"),
    };
    if port.starts_with(['+', '0']) || port.parse::<u16>().is_err() {
        return Err("has a port that is not between 1 and 65535");
    }
    let is_local = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => !is_routable(address.parse::<Ipv6Addr>().map_err(|_| MALFORMED)?.into()),
        None => {
            let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
            if !is_dns_name(&name) {
                return Err(MALFORMED);
            }
            leads_home(&name)
        }
    };
    if is_local { Err(LOCAL) } else { Ok(scheme) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_of_other_hosts_are_taken() {
        for url in
            ["https://Login.example.com", "https://example.com.:8443/a/b.json?p=1", "https://192.0.2.1/k"]
        {
            assert_eq!(check(url), Ok(Scheme::Https), "{url}");
        }
        assert_eq!(check("http://[2001:db8::1]:8080/keys"), Ok(Scheme::Http));
        assert_eq!(check("http://[2001:db8::1]/keys"), Ok(Scheme::Http));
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
