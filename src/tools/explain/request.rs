//! Builds the request that a client would send from the URL, method and headers that a user typed.

use std::net::IpAddr;

use http::{HeaderName, HeaderValue, Method, Uri};

use crate::{
    base::key::ListenerPort,
    translate::model::{Hostname, http::Scheme},
};

#[derive(Debug, Clone)]
pub struct Request {
    pub(super) url: String,
    /// `None` for a connection that is not known to carry HTTP.
    pub(super) scheme: Option<Scheme>,
    pub(super) over_tls: bool,
    pub(super) port: ListenerPort,
    /// What a TLS client would ask for: any name if the URL has an address.
    pub(super) server_name: Hostname,
    pub(super) method: String,
    /// The `Host` header.
    pub(super) authority: String,
    /// The path and the query.
    pub(super) target: String,
    /// Names are in lower case.
    pub(super) headers: Vec<(String, String)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("{0:?} is not a URL: {1}")]
    Url(String, String),
    #[error("{0:?} is not an HTTP method")]
    Method(String),
    #[error("{0:?} is not a header: write NAME: VALUE")]
    Header(String),
}

impl Request {
    /// A URL without a scheme is `http`. `tls`, `tcp` and `udp` ask about a connection.
    pub fn new(url: &str, method: &str, headers: &[String]) -> Result<Self, RequestError> {
        let refuse = |cause: &str| RequestError::Url(url.to_owned(), cause.to_owned());
        let has_scheme = url.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?']));
        let whole = if has_scheme { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = whole.parse().map_err(|error: http::uri::InvalidUri| refuse(&error.to_string()))?;
        let written = uri.scheme_str().unwrap_or_default().to_ascii_lowercase();
        let (scheme, over_tls) = match written.as_str() {
            "http" | "ws" => (Some(Scheme::Http), false),
            "https" | "wss" => (Some(Scheme::Https), true),
            "tls" => (None, true),
            "tcp" | "udp" => (None, false),
            _ => return Err(refuse("its scheme must be http, https, ws, wss, tls, tcp or udp")),
        };
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(|| refuse("it has no host"))?;
        let number = match (uri.port_u16(), scheme) {
            (Some(number @ 1..), _) => number,
            (None, Some(scheme)) if uri.authority().is_some_and(|all| all.as_str().ends_with(host)) => {
                scheme.default_port()
            }
            _ => return Err(refuse("it needs a port from 1 to 65535")),
        };
        let name = host.trim_end_matches('.').to_ascii_lowercase();
        let mut request = Self {
            url: whole.clone(),
            scheme,
            over_tls,
            port: if written == "udp" { ListenerPort::udp(number) } else { ListenerPort::tcp(number) },
            server_name: match name.parse::<IpAddr>() {
                Ok(_) => Hostname::default(),
                Err(_) => Hostname::parse(&name).unwrap_or_default(),
            },
            method: match method.parse::<Method>() {
                Ok(_) => method.to_owned(),
                Err(_) => return Err(RequestError::Method(method.to_owned())),
            },
            authority: match scheme {
                Some(scheme) if scheme.default_port() == number => host.to_owned(),
                _ => format!("{host}:{number}"),
            },
            target: uri.query().map_or(uri.path().to_owned(), |query| format!("{}?{query}", uri.path())),
            headers: Vec::new(),
        };
        for line in headers {
            match header(line).ok_or_else(|| RequestError::Header(line.clone()))? {
                (name, value) if name == "host" => request.authority = value,
                other => request.headers.push(other),
            }
        }
        Ok(request)
    }
}

fn header(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once(':')?;
    let value = value.trim_matches([' ', '\t']);
    HeaderValue::from_bytes(value.as_bytes()).ok()?;
    Some((name.parse::<HeaderName>().ok()?.to_string(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_port_the_host_and_the_target_that_curl_would_send() {
        for (url, sent) in [
            ("a.test", "TCP/80 a.test a.test /"),
            ("a.test/x?to=http://b", "TCP/80 a.test a.test /x?to=http://b"),
            ("HTTPS://A.test:443?q#part", "TCP/443 a.test A.test /?q"),
            ("https://user@10.0.0.1:8443/x", "TCP/8443 * 10.0.0.1:8443 /x"),
            ("http://[fd00::1]/", "TCP/80 * [fd00::1] /"),
            ("udp://a.test:53", "UDP/53 a.test a.test:53 /"),
        ] {
            let Request { port, server_name, authority, target, .. } = Request::new(url, "GET", &[]).unwrap();
            assert_eq!(format!("{port} {server_name} {authority} {target}"), sent);
        }
    }

    #[test]
    fn what_cannot_be_sent_is_refused_with_its_cause() {
        let error = |url, method, header: &str| Request::new(url, method, &[header.into()]).unwrap_err();
        for (url, cause) in [
            ("ftp://a.test", "its scheme must be"),
            ("tcp://a.test", "it needs a port"),
            ("http://a.test:70000", "port"),
            ("http://a.test:0", "it needs a port"),
            ("/only/a/path", "is not a URL"),
            ("http://a.test/a b", "invalid"),
        ] {
            let error = error(url, "GET", "a: b").to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
        assert_eq!(error("a.test", "G T", "a: b"), RequestError::Method("G T".into()));
        assert_eq!(error("a.test", "GET", "a=b"), RequestError::Header("a=b".into()));
    }
}
