//! Checks a ClientTrafficPolicy's settings for HTTP and HTTPS listeners, and builds their model.

use ipnet::IpNet;

use super::{age, list, timeout};
use crate::{
    api::{
        client_traffic::{
            ClientIpDetection, ClientTrafficSpec, ConnectionLimit, Header, HeaderFilter, HeaderSettings,
            Http1Settings,
        },
        filter::{self, HeaderModifier},
        policy::{Http2Settings, StringMatch},
    },
    translate::{
        model::{
            client::{ClientAddress, Edits, ForwardMode, Headers, Http, Http1, Relay, RequestId},
            policy::{Http2, TextMatch},
        },
        resolve::{
            fault::{At, Fault, each, quoted},
            filter::headers,
            policy::{
                values as shared,
                values::{count, quantity, string_match},
            },
            regex::respell,
            values,
        },
    },
};

const FIXED_HEADERS: &str =
    ":authority :method :path :protocol :scheme :status host content-length transfer-encoding";
/// What one HTTP/2 connection may make Envoy buffer.
const STREAM_BUFFERS: u64 = 256 << 20;

pub(super) fn check(spec: &ClientTrafficSpec, limit: &ConnectionLimit) -> Result<Http, Fault> {
    let timeouts = spec.timeout.clone().unwrap_or_default().http.unwrap_or_default();
    let path = spec.path.clone().unwrap_or_default();
    let health_path =
        spec.health_check.as_ref().map(|check| values::location(check.path.as_deref().unwrap_or_default()));
    Ok(Http {
        address: spec.client_ip_detection.as_ref().map(address).transpose().at("clientIPDetection")?,
        escaped_slashes: path.escaped_slashes_action,
        keeps_slashes: path.disable_merge_slashes == Some(true),
        headers: header_settings(&spec.headers.clone().unwrap_or_default()).at("headers")?,
        request_timeout: timeout(&timeouts.request_received_timeout)
            .at("timeout.http.requestReceivedTimeout")?,
        headers_timeout: timeout(&timeouts.request_headers_received_timeout)
            .at("timeout.http.requestHeadersReceivedTimeout")?,
        idle_timeout: timeout(&timeouts.idle_timeout).at("timeout.http.idleTimeout")?,
        stream_idle_timeout: timeout(&timeouts.stream_idle_timeout).at("timeout.http.streamIdleTimeout")?,
        max_stream_age: age(&limit.max_stream_duration).at("connection.connectionLimit.maxStreamDuration")?,
        max_requests: count(
            limit.max_requests_per_connection.filter(|count| *count != 0),
            1..=u32::MAX.into(),
        )
        .at("connection.connectionLimit.maxRequestsPerConnection")?,
        http1: http1(&spec.http1.clone().unwrap_or_default()).at("http1")?,
        http2: http2(&spec.http2.clone().unwrap_or_default()).at("http2")?,
        health_path: health_path.transpose().at("healthCheck.path")?.map(str::to_owned),
    })
}

fn address(spec: &ClientIpDetection) -> Result<ClientAddress, Fault> {
    let forwarded = match (&spec.x_forwarded_for, &spec.custom_header) {
        (Some(forwarded), None) => forwarded,
        (None, Some(header)) => {
            let name = values::token(header.name.as_deref().unwrap_or_default()).at("customHeader.name")?;
            let required = header.fail_closed == Some(true);
            return Ok(ClientAddress::Header { name: name.to_ascii_lowercase(), required });
        }
        _ => return Err(Fault::unsupported("needs exactly one of xForwardedFor and customHeader")),
    };
    let append = forwarded.disable_x_forwarded_for_append != Some(true);
    let block = |text: &String| {
        let block = text.parse::<IpNet>().map(|block| block.trunc());
        block.map_err(|_| Fault::unsupported(format!("{} is not a CIDR block", quoted(text))))
    };
    match (forwarded.num_trusted_hops, list(&forwarded.trusted_cidrs)) {
        (Some(hops), []) => values::number(hops, 0..=64)
            .at("numTrustedHops")
            .map(|count| ClientAddress::Hops { count, append }),
        (None, blocks @ [_, ..]) => {
            each("trustedCIDRs", blocks, block).map(|trusted| ClientAddress::Beyond { trusted, append })
        }
        _ => Err(Fault::unsupported("needs exactly one of numTrustedHops and trustedCIDRs")),
    }
    .at("xForwardedFor")
}

fn header_settings(spec: &HeaderSettings) -> Result<Headers, Fault> {
    let client_cert = spec.x_forwarded_client_cert.as_ref();
    let max_bytes =
        quantity(&spec.max_request_header_limit, 1 << 10..=256 << 10).at("maxRequestHeaderLimit")?;
    Ok(Headers {
        hides_rate_limits: spec.disable_rate_limit_headers == Some(true),
        envoys_own: spec.enable_envoy_headers == Some(true),
        client_cert: client_cert.map(|cert| {
            (cert.mode.unwrap_or(ForwardMode::Sanitize), list(&cert.cert_details_to_add).to_vec())
        }),
        underscores: spec.with_underscores_action,
        request_id: spec
            .request_id
            .or((spec.preserve_x_request_id == Some(true)).then_some(RequestId::PreserveOrGenerate)),
        early: edits(&spec.early_request_headers).at("earlyRequestHeaders")?,
        late: edits(&spec.late_response_headers).at("lateResponseHeaders")?,
        keeps_host_dot: spec.host.as_ref().and_then(|host| host.strip_trailing_host_dot) == Some(false),
        max_kib: max_bytes.map(|bytes| bytes.div_ceil(1 << 10)),
    })
}

fn edits(spec: &Option<HeaderFilter>) -> Result<Edits, Fault> {
    let Some(spec) = spec else { return Ok(Edits::default()) };
    let header = |each: &Header| filter::Header {
        name: each.name.clone().unwrap_or_default(),
        value: each.value.clone().unwrap_or_default(),
    };
    let [set, add] = [&spec.set, &spec.add].map(|headers| list(headers).iter().map(header).collect());
    let mut always = Vec::new();
    headers::apply(&mut always, &HeaderModifier { set, add, remove: list(&spec.remove).to_vec() })?;
    let if_absent = each("addIfAbsent", list(&spec.add_if_absent), |each| {
        headers::edit(&header(each), crate::translate::model::http::HeaderAction::Add)
    })?;
    Ok(Edits { always, if_absent, removed: each("removeOnMatch", list(&spec.remove_on_match), removable)? })
}

/// Envoy would remove even the headers that it cannot do without.
fn removable(spec: &StringMatch) -> Result<TextMatch, Fault> {
    let mut names = string_match(spec)?;
    if let TextMatch::Exact(text) | TextMatch::Prefix(text) | TextMatch::Suffix(text) = &mut names {
        text.make_ascii_lowercase();
    }
    let mut fixed = FIXED_HEADERS.split(' ');
    let hit = match &names {
        TextMatch::Exact(text) => fixed.find(|name| name == text),
        TextMatch::Prefix(text) => fixed.find(|name| name.starts_with(text)),
        TextMatch::Suffix(text) => fixed.find(|name| name.ends_with(text)),
        TextMatch::Regex(own) => {
            let whole = ::regex::RegexBuilder::new(&format!(r"\A(?:{})\z", respell(&own.pattern)))
                .octal(true)
                .build();
            let whole =
                whole.map_err(|_| Fault::unsupported("is too complex to tell which headers it removes"))?;
            fixed.find(|name| whole.is_match(name))
        }
    };
    hit.map_or(Ok(names), |name| Err(Fault::unsupported(format!("would remove {name}"))))
}

fn http1(spec: &Http1Settings) -> Result<Http1, Fault> {
    Ok(Http1 {
        relay: Relay {
            trailers: spec.enable_trailers == Some(true),
            header_case: spec.preserve_header_case == Some(true),
        },
        defaults_host: spec.http10.as_ref().and_then(|http10| http10.use_default_host) == Some(true),
        closes_abruptly: spec.disable_safe_max_connection_duration == Some(true),
        ignored_upgrades: each("ignoredUpgradeTypes", list(&spec.ignored_upgrade_types), string_match)?,
    })
}

fn http2(spec: &Http2Settings) -> Result<Http2, Fault> {
    let http2 = shared::http2(spec)?;
    if u64::from(http2.max_streams.unwrap_or(100)) * u64::from(http2.stream_window.unwrap_or(64 << 10))
        > STREAM_BUFFERS
    {
        return Err(Fault::unsupported(
            "maxConcurrentStreams times initialStreamWindowSize must not exceed 256Mi",
        ));
    }
    Ok(http2)
}
