//! Checks a ClientTrafficPolicy's settings, and builds their model.

mod guards;
mod http;
mod http3;
mod ports;
mod tls;

use std::time::Duration;

pub(super) use ports::apply;

use super::{
    encoded_size::{ITEM, regex},
    fault::{At, Fault},
    policy::{
        Context, Policy,
        values::{count, duration, keepalive, quantity},
    },
};
use crate::{
    api::{Kind, client_traffic::ClientTrafficSpec, policy as api},
    translate::model::{
        client::{Client, ClientAddress, Connections, ProxyProtocol, Socket},
        http::HeaderAction,
        policy::TextMatch,
    },
};

impl Policy for Client {
    const KIND: Kind = Kind::ClientTrafficPolicy;
    const FAILS_CLOSED: bool = true;
    const WHOLE: &[&str] = &["/clientIPDetection", "/headers/xForwardedClientCert", "/tls/clientValidation"];
    type Spec = ClientTrafficSpec;

    fn resolve(spec: &ClientTrafficSpec, context: &mut Context) -> Result<Self, Fault> {
        let tcp = spec.timeout.clone().unwrap_or_default().tcp.unwrap_or_default();
        let connection = spec.connection.clone().unwrap_or_default();
        let limit = connection.connection_limit.unwrap_or_default();
        // Until it has been inspected, a connection counts against no limit.
        let brief = |text| duration(text, Duration::from_millis(1)..=Duration::from_mins(2));
        let proxy_protocol = match &spec.proxy_protocol {
            Some(settings) if settings.optional == Some(true) => Some(ProxyProtocol::Optional),
            Some(_) => Some(ProxyProtocol::Required),
            None => (spec.enable_proxy_protocol == Some(true)).then_some(ProxyProtocol::Required),
        };
        let mut tls = tls::check(&spec.tls.clone().unwrap_or_default(), context).at("tls")?;
        tls.handshake_timeout = brief(&tcp.tls_handshake_timeout).at("timeout.tcp.tlsHandshakeTimeout")?;
        Ok(Self {
            socket: Socket {
                proxy_protocol,
                fingerprints: [false; 2],
                keepalive: spec.tcp_keepalive.as_ref().map(keepalive).transpose().at("tcpKeepalive")?,
                buffer: quantity(&connection.buffer_limit, 1 << 10..=16 << 20)
                    .at("connection.bufferLimit")?,
                inspection_timeout: brief(&tcp.connection_inspection_timeout)
                    .at("timeout.tcp.connectionInspectionTimeout")?,
            },
            connections: Connections {
                limit: count(limit.value.map(|value| value.min(u32::MAX.into())), 1..=u32::MAX.into())
                    .at("connection.connectionLimit.value")?,
                close_delay: duration(&limit.close_delay, Duration::ZERO..=Duration::from_secs(10))
                    .at("connection.connectionLimit.closeDelay")?,
                max_age: age(&limit.max_connection_duration)
                    .at("connection.connectionLimit.maxConnectionDuration")?,
                idle_timeout: timeout(&tcp.idle_timeout).at("timeout.tcp.idleTimeout")?,
            },
            tls,
            http3: spec.http3.is_some(),
            http: http::check(spec, &limit)?,
        })
    }

    /// For each filter chain, since it is in none of the routes.
    fn size(&self) -> usize {
        let http = &self.http;
        let edits = [&http.headers.early, &http.headers.late].into_iter();
        let edits =
            edits.flat_map(|edits| edits.always.iter().chain(&edits.if_absent)).map(|edit| {
                match &edit.action {
                    HeaderAction::Set(value) | HeaderAction::Add(value) => edit.name.len() + value.len(),
                    HeaderAction::Remove => edit.name.len(),
                }
            });
        let validation = self.tls.validation.iter();
        let names = validation.clone().flat_map(|each| &each.alt_names).map(|(_, text)| text);
        let texts = names.chain(http.patterns()).map(|text| match text {
            TextMatch::Exact(value) | TextMatch::Prefix(value) | TextMatch::Suffix(value) => value.len(),
            TextMatch::Regex(pattern) => regex(pattern),
        });
        let hashes = validation.flat_map(|each| each.key_hashes.iter().chain(&each.certificate_hashes));
        let strings = hashes.chain(self.tls.alpn.iter().flatten()).chain(&http.health_path).map(String::len);
        let blocks = match &http.address {
            Some(ClientAddress::Beyond { trusted, .. }) => trusted.len(),
            _ => 0,
        };
        (16 + blocks) * ITEM + edits.chain(texts).chain(strings).map(|bytes| ITEM + bytes).sum::<usize>()
    }
}

/// Envoy takes zero for none.
fn timeout(text: &Option<api::Duration>) -> Result<Option<Duration>, Fault> {
    duration(text, Duration::ZERO..=Duration::MAX)
}

/// Envoy would take zero literally, or reject it.
fn age(text: &Option<api::Duration>) -> Result<Option<Duration>, Fault> {
    Ok(timeout(text)?.filter(|age| !age.is_zero()))
}

fn list<T>(items: &Option<Vec<T>>) -> &[T] {
    items.as_deref().unwrap_or_default()
}
