//! Normalises a request as Envoy does before it tries any rule, or gives the answer that the request gets at
//! that stage.

use super::{Answer, Request, pattern};
use crate::translate::model::{
    Hostname, Listener, Protocol,
    aliases::{Aliases, OF_ENVOYS_HEADERS},
    client::{ClientAddress, EscapedSlashes, Http, Underscores},
    http::{HeaderAction, HeaderEdit},
};

pub(super) struct Arrived {
    pub method: String,
    pub authority: String,
    /// The authority in lower case, without its port.
    pub hostname: Hostname,
    pub path: String,
    /// With its `?`, or empty.
    pub query: String,
    headers: Vec<(String, String)>,
}

impl Arrived {
    pub(super) fn target(&self) -> String {
        format!("{}{}", self.path, self.query)
    }

    /// Its values, any of which may match. Envoy joins those of a well-known header into one as they arrive.
    pub(super) fn header(&self, name: &str) -> Vec<String> {
        const JOINED: [&str; 8] = [
            "accept",
            "accept-encoding",
            "authorization",
            "content-type",
            "origin",
            "referer",
            "user-agent",
            "via",
        ];
        let values = self.headers.iter().filter(|(held, _)| held == name).map(|(_, value)| value.as_str());
        let values: Vec<_> = values.chain((name == "host").then_some(self.authority.as_str())).collect();
        let together = if JOINED.contains(&name) { values.len().max(1) } else { 1 };
        values.chunks(together).map(|values| values.join(",")).collect()
    }

    /// The first value, which is not decoded.
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        let pairs = self.query.get(1..)?.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.filter(|(held, _)| *held == name).map(|(_, value)| value).next()
    }
}

pub(super) fn refusal(status: u16, because: impl Into<String>) -> Answer {
    Answer::Responded { status, because: because.into() }
}

pub(super) fn arrive(listener: &Listener, request: &Request) -> Result<Arrived, Answer> {
    let defaults = Http::default();
    let http = listener.client.as_ref().map_or(&defaults, |client| &client.http);
    let headers = headers(http, listener, request)?;
    let (path, query) = request.target.split_at(request.target.find('?').unwrap_or(request.target.len()));
    let grpc =
        headers.iter().any(|(name, value)| name == "content-type" && value.starts_with("application/grpc"));

    let slashes = http.escaped_slashes.unwrap_or(EscapedSlashes::UnescapeAndRedirect);
    let unescaped = match slashes {
        EscapedSlashes::KeepUnchanged => path.to_owned(),
        _ => unescape(path, |byte| matches!(byte, b'/' | b'\\')),
    };
    let escaped = unescaped != path;
    let path = normalise(&unescaped, !http.keeps_slashes);
    match slashes {
        EscapedSlashes::UnescapeAndRedirect if escaped && !grpc => {
            return Err(Answer::Redirected { status: 307, location: format!("{path}{query}") });
        }
        EscapedSlashes::UnescapeAndRedirect | EscapedSlashes::RejectRequest if escaped => {
            return Err(refusal(400, "the path has an escaped slash"));
        }
        _ => {}
    }

    let (host, port) = split_port(&request.authority);
    let host = host.strip_suffix('.').filter(|_| !http.headers.keeps_host_dot).unwrap_or(host);
    let arrived = Arrived {
        method: request.method.clone(),
        authority: format!("{host}{port}"),
        hostname: Hostname::requested(host),
        path,
        query: query.to_owned(),
        headers,
    };
    if http.health_path.as_ref().is_some_and(|path| *path == arrived.target()) {
        return Err(refusal(200, "the path is the ClientTrafficPolicy's healthCheck.path"));
    }
    Ok(arrived)
}

/// The host, and the port with its colon.
pub(super) fn split_port(authority: &str) -> (&str, &str) {
    let colon = authority.rfind(':').filter(|at| !authority[*at..].contains(']'));
    authority.split_at(colon.unwrap_or(authority.len()))
}

fn headers(http: &Http, listener: &Listener, request: &Request) -> Result<Vec<(String, String)>, Answer> {
    let mut headers = request.headers.clone();
    match (http.headers.underscores, headers.iter().find(|(name, _)| name.contains('_'))) {
        (Some(Underscores::RejectRequest), Some((name, _))) => {
            return Err(refusal(400, format!("the ClientTrafficPolicy refuses the underscore in {name}")));
        }
        (Some(Underscores::DropHeader), _) => headers.retain(|(name, _)| !name.contains('_')),
        _ => {}
    }
    let aliases = [vec![OF_ENVOYS_HEADERS.into()], Aliases::of_listener(http).patterns()].concat();
    headers.retain(|(name, _)| aliases.iter().all(|alias| pattern::matches(alias, name) != Some(true)));
    let has = |headers: &[(String, String)], name: &str| headers.iter().any(|(held, _)| held == name);
    let early = &http.headers.early;
    let (removals, additions): (Vec<_>, Vec<_>) =
        early.always.iter().partition(|edit| edit.action == HeaderAction::Remove);
    removals.into_iter().chain(additions).for_each(|each| edit(&mut headers, each));
    for each in &early.if_absent {
        if !has(&headers, &each.name) {
            edit(&mut headers, each);
        }
    }
    if let Some(ClientAddress::Header { name, required: true }) = &http.address
        && !has(&headers, name)
    {
        return Err(refusal(403, format!("the ClientTrafficPolicy needs the client's address in {name}")));
    }
    // Envoy believes the header only behind a proxy that it trusts.
    const PROTO: &str = "x-forwarded-proto";
    if matches!(http.address, None | Some(ClientAddress::Hops { count: 0, .. })) || !has(&headers, PROTO) {
        let scheme = if listener.protocol == Protocol::Http { "http" } else { "https" };
        edit(&mut headers, &HeaderEdit { name: PROTO.into(), action: HeaderAction::Set(scheme.into()) });
    }
    Ok(headers)
}

fn edit(headers: &mut Vec<(String, String)>, HeaderEdit { name, action }: &HeaderEdit) {
    if !matches!(action, HeaderAction::Add(_)) {
        headers.retain(|(held, _)| held != name);
    }
    if let HeaderAction::Set(value) | HeaderAction::Add(value) = action {
        headers.push((name.clone(), value.clone()));
    }
}

/// Decodes the escapes of the `chosen` bytes, which must be ASCII.
fn unescape(path: &str, chosen: fn(u8) -> bool) -> String {
    let mut parts = path.split('%');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(|byte| chosen(*byte)) {
            Some(byte) => plain.extend([&char::from(byte).to_string(), &part[2..]]),
            None => plain.extend(["%", part]),
        }
    }
    plain
}

/// Dot segments are resolved before slashes are merged, so `..` can undo an empty segment.
fn normalise(path: &str, merges: bool) -> String {
    // Envoy drops the parameters of a dot segment, unless its dots are escaped.
    let bare = path.split('/').map(|segment| match segment.split_once(';') {
        Some((dots @ ("." | ".."), _)) => dots,
        _ => segment,
    });
    let plain = unescape(&bare.collect::<Vec<_>>().join("/"), |byte| {
        byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
    });
    let mut segments = Vec::new();
    let mut ends_in_slash = false;
    for segment in plain.split(['/', '\\']).skip(1) {
        ends_in_slash = matches!(segment, "." | "..");
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    let last = if ends_in_slash { "" } else { segments.pop().unwrap_or_default() };
    segments.retain(|segment| !merges || !segment.is_empty());
    segments.into_iter().chain([last]).flat_map(|segment| ["/", segment]).collect()
}
