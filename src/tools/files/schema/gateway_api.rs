//! The OpenAPI schemas of Gateway API's kinds, with their fields, defaults and bounds.
//!
//! They are those of the newest experimental channel, to which a test holds them. CEL rules are left out.

use serde_json::{Value, json};

use super::{
    DNS_NAME,
    shapes::{
        extended, first_of, implied, keyed, list, map, number, object, or, set, string, text, with, words,
    },
};
use crate::api::{DURATION, Kind, filter::FilterType, route::RouteKind};

macro_rules! label {
    () => {
        "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
    };
}

const NAMESPACE: &str = concat!("^", label!(), "$");
const NAME: &str = concat!("^(?:", label!(), r"\.)*", label!(), "$");
const WILDCARD: &str = concat!(r"^(?:\*\.)?(?:", label!(), r"\.)*", label!(), "$");
const HEADER: &str = "^[[:alnum:]!#$%&'*+.^_`|~-]+$";

/// A pattern in words, for those whose text would tell a reader little.
pub(super) fn meaning_of(pattern: &str) -> Option<&'static str> {
    match pattern {
        NAMESPACE => Some("lower-case letters, digits and hyphens"),
        NAME => Some(DNS_NAME),
        WILDCARD => Some("a DNS name in lower case with no port, which may start with *."),
        HEADER => Some("a name that HTTP allows for a header"),
        DURATION => Some("a duration such as 500ms, 10s or 1h30m"),
        _ => None,
    }
}

pub fn schema(kind: Kind, version: &str) -> Value {
    let spec = match kind {
        Kind::GatewayClass => object([
            ("controllerName!", text(1, 253)),
            ("description", text(0, 64)),
            ("parametersRef", extended(local_reference(), [("namespace", namespace())])),
        ]),
        Kind::Gateway => gateway(),
        Kind::ListenerSet => object([("parentRef!", reference(Kind::Gateway)), ("listeners!", listeners())]),
        Kind::ReferenceGrant => {
            let named = |last| list(object([("group!", text(0, 253)), ("kind!", text(1, 63)), last]), 1, 16);
            object([("from!", named(("namespace!", namespace()))), ("to!", named(("name", text(1, 253))))])
        }
        Kind::BackendTlsPolicy => backend_tls(),
        _ => match kind.route() {
            Some(RouteKind::Http) => http_route(false),
            Some(RouteKind::Grpc) => http_route(true),
            Some(RouteKind::Tls) => stream_route(true, version),
            Some(RouteKind::Tcp | RouteKind::Udp) | None => stream_route(false, version),
        },
    };
    object([("spec!", spec)])
}

fn gateway() -> Value {
    let address =
        [("type", or(text(1, 253), "IPAddress")), ("value", text(0, 253)), ("routability", text(0, 253))];
    let authority = extended(local_reference(), [("namespace", namespace())]);
    let validation = object([
        ("caCertificateRefs!", list(authority, 1, 16)),
        ("mode", first_of("AllowValidOnly AllowInsecureFallback")),
    ]);
    let clients = object([("validation", validation)]);
    let per_port = keyed(list(object([("port!", port()), ("tls!", clients.clone())]), 0, 64), "port");
    object([
        ("gatewayClassName!", text(1, 253)),
        ("listeners!", listeners()),
        ("addresses", list(object(address), 0, 16)),
        ("allowedListeners", object([("namespaces", namespaces("None Same Selector All"))])),
        ("defaultScope", words("All None")),
        (
            "infrastructure",
            object([("labels", map(8)), ("annotations", map(16)), ("parametersRef", local_reference())]),
        ),
        (
            "tls",
            object([
                ("backend", object([("clientCertificateRef", reference(Kind::Secret))])),
                ("frontend", object([("default!", clients), ("perPort", per_port)])),
            ]),
        ),
    ])
}

fn listeners() -> Value {
    let kind = object([("group", or(text(0, 253), Kind::Gateway.group())), ("kind!", text(1, 63))]);
    let routes = object([("kinds", list(kind, 0, 8)), ("namespaces", namespaces("Same Selector All"))]);
    let filter = object([
        ("type!", words("ExternalAuth ExtensionRef")),
        ("externalAuth", external_auth()),
        ("extensionRef", local_reference()),
    ]);
    let tls = object([
        ("mode", first_of("Terminate Passthrough")),
        ("certificateRefs", list(reference(Kind::Secret), 0, 64)),
        ("options", map(16)),
    ]);
    let listener = object([
        ("name!", name()),
        ("hostname", hostname()),
        ("port!", port()),
        ("protocol!", text(1, 255)),
        ("tls", tls),
        ("allowedRoutes", implied(routes)),
        ("filters", object([("requests", list(filter, 0, 16))])),
    ]);
    keyed(list(listener, 1, 64), "name")
}

fn namespaces(from: &str) -> Value {
    let strings = json!({"type": "array", "items": string()});
    let expression = object([("key!", string()), ("operator!", string()), ("values", strings)]);
    let selector = object([
        ("matchLabels", json!({"type": "object", "additionalProperties": string()})),
        ("matchExpressions", json!({"type": "array", "items": expression})),
    ]);
    implied(object([("from", first_of(from)), ("selector", selector)]))
}

fn route<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let parent = extended(reference(Kind::Gateway), [("sectionName", name()), ("port", port())]);
    extended(object([("parentRefs", list(parent, 0, 32)), ("useDefaultGateways", words("All None"))]), fields)
}

/// The first version of each allowed more.
fn stream_route(has_hostnames: bool, version: &str) -> Value {
    let rule = object([("name", name()), ("backendRefs!", list(weighted_backend(), 1, 16))]);
    let first = version == "v1alpha2";
    let rules = ("rules!", list(rule, 1, if first { 16 } else { 1 }));
    match has_hostnames {
        true if first => route([rules, ("hostnames", list(hostname(), 0, 1024))]),
        true => route([rules, ("hostnames!", list(hostname(), 1, 1024))]),
        false => route([rules]),
    }
}

const METHODS: &str = "GET HEAD POST PUT DELETE CONNECT OPTIONS TRACE PATCH";

fn http_route(is_grpc: bool) -> Value {
    let filters = list(filter(is_grpc), 0, 16);
    let backends = list(extended(weighted_backend(), [("filters", filters.clone())]), 0, 16);
    let cookie = [
        ("name", header()),
        ("path", or(text(0, 1024), "/")),
        ("lifetimeType", first_of("Session Permanent")),
    ];
    let persistence = object([
        ("type", first_of("Cookie Header")),
        ("absoluteTimeout", duration()),
        ("cookie", object(cookie)),
        ("header", object([("name!", header())])),
    ]);
    let rule = object([
        ("name", name()),
        ("filters", filters),
        ("backendRefs", backends),
        ("sessionPersistence", persistence),
    ]);
    let comparison = ("type", first_of("Exact RegularExpression"));
    let values = |longest| {
        keyed(
            list(object([comparison.clone(), ("name!", header()), ("value!", text(1, longest))]), 0, 16),
            "name",
        )
    };
    let rules = if is_grpc {
        let method = object([comparison.clone(), ("service", text(0, 1024)), ("method", text(0, 1024))]);
        let matches = list(object([("method", method), ("headers", values(4096))]), 0, 64);
        list(extended(rule, [("matches", matches)]), 0, 16)
    } else {
        let path =
            [("type", first_of("PathPrefix Exact RegularExpression")), ("value", or(text(0, 1024), "/"))];
        let one = object([
            ("path", implied(object(path))),
            ("method", words(METHODS)),
            ("headers", values(4096)),
            ("queryParams", values(1024)),
        ]);
        let codes = json!({"type": "array", "items": number(400, Some(599))});
        let retry = [("attempts", or(number(0, None), 1)), ("backoff", duration()), ("codes", set(codes))];
        let more = [
            ("matches", implied(list(one, 0, 64))),
            ("timeouts", object([("request", duration()), ("backendRequest", duration())])),
            ("retry", object(retry)),
        ];
        implied(list(extended(rule, more), 1, 16))
    };
    route([("hostnames", list(hostname(), 0, 16)), ("rules", rules)])
}

fn filter(is_grpc: bool) -> Value {
    let headers = keyed(list(object([("name!", header()), ("value!", text(1, 4096))]), 0, 16), "name");
    let modifier =
        object([("set", headers.clone()), ("add", headers), ("remove", set(list(string(), 0, 16)))]);
    let fraction = object([("numerator!", number(0, None)), ("denominator", or(number(1, None), 100))]);
    let mirror = [("backendRef!", backend()), ("percent", number(0, Some(100))), ("fraction", fraction)];
    let path = object([
        ("type!", words("ReplaceFullPath ReplacePrefixMatch")),
        ("replaceFullPath", text(0, 1024)),
        ("replacePrefixMatch", text(0, 1024)),
    ]);
    let rewrite = object([("hostname", name()), ("path", path)]);
    let status = json!({"type": "integer", "enum": [301, 302, 303, 307, 308], "default": 302});
    let redirect = [("scheme", words("http https")), ("port", port()), ("statusCode", status)];
    let cors = object([
        ("allowOrigins", set(list(text(1, 253), 0, 64))),
        ("allowMethods", set(list(words(&format!("{METHODS} *")), 0, 9))),
        ("allowHeaders", set(list(header(), 0, 64))),
        ("exposeHeaders", set(list(header(), 0, 64))),
        ("allowCredentials", json!({"type": "boolean"})),
        ("maxAge", or(number(1, None), 5)),
    ]);
    let (mut filter, mut types) = (object([]), Vec::new());
    for &r#type in FilterType::ALL {
        let (settings, grpc_has_it) = match r#type {
            FilterType::RequestHeaderModifier | FilterType::ResponseHeaderModifier => {
                (modifier.clone(), true)
            }
            FilterType::RequestMirror => (object(mirror.clone()), true),
            FilterType::ExtensionRef => (local_reference(), true),
            FilterType::RequestRedirect => (extended(rewrite.clone(), redirect.clone()), false),
            FilterType::UrlRewrite => (rewrite.clone(), false),
            FilterType::Cors => (cors.clone(), false),
            FilterType::ExternalAuth => (external_auth(), false),
        };
        if grpc_has_it || !is_grpc {
            filter = extended(filter, [(r#type.field(), settings)]);
            types.push(r#type.name());
        }
    }
    extended(filter, [("type!", words(&types.join(" ")))])
}

fn external_auth() -> Value {
    let names = set(list(string(), 0, 64));
    let grpc = object([("allowedHeaders", names.clone())]);
    object([
        ("protocol!", words("HTTP GRPC")),
        ("backendRef!", backend()),
        ("http", extended(grpc.clone(), [("path", text(0, 1024)), ("allowedResponseHeaders", names)])),
        ("grpc", grpc),
        ("forwardBody", object([("maxSize", number(0, None))])),
    ])
}

fn backend_tls() -> Value {
    let alt_name =
        object([("type!", words("Hostname URI")), ("hostname", hostname()), ("uri", text(1, 253))]);
    let validation = object([
        ("hostname!", name()),
        ("caCertificateRefs", list(local_reference(), 1, 8)),
        ("wellKnownCACertificates", text(1, 253)),
        ("subjectAltNames", list(alt_name, 0, 5)),
    ]);
    let targets = list(extended(local_reference(), [("sectionName", name())]), 1, 16);
    object([("targetRefs!", targets), ("validation!", validation), ("options", map(16))])
}

fn local_reference() -> Value {
    object([("group!", text(0, 253)), ("kind!", text(1, 63)), ("name!", text(1, 253))])
}

fn reference(default: Kind) -> Value {
    object([
        ("group", or(text(0, 253), default.group())),
        ("kind", or(text(1, 63), default.name())),
        ("name!", text(1, 253)),
        ("namespace", namespace()),
    ])
}

fn backend() -> Value {
    extended(reference(Kind::Service), [("port", port())])
}

fn weighted_backend() -> Value {
    extended(backend(), [("weight", or(number(0, Some(1_000_000)), 1))])
}

fn namespace() -> Value {
    with(text(1, 63), "pattern", NAMESPACE)
}

fn name() -> Value {
    with(text(1, 253), "pattern", NAME)
}

fn hostname() -> Value {
    with(text(1, 253), "pattern", WILDCARD)
}

fn header() -> Value {
    with(text(1, 256), "pattern", HEADER)
}

fn duration() -> Value {
    with(string(), "pattern", DURATION)
}

fn port() -> Value {
    number(1, Some(65_535))
}
