//! Finds the first field that Berth does not know in a stored match, filter or `tls`.
//!
//! A newer Gateway API's CRDs store fields that decoding would drop. One of them may narrow a match or ask for a
//! login, so what has it is not served. The tables hold all that Gateway API v1.5 to v1.7 has, in both channels.

use serde_json::Value;

use self::Shape::{Any, Fields};
use super::filter::FilterType;

/// A list has the shape of its items.
#[derive(Clone, Copy)]
pub enum Shape {
    /// A value, a map with keys of the user's choice, or something that is refused whole.
    Any,
    /// The names of those that are [`Any`], and then the others.
    Fields(&'static str, &'static [(&'static str, Shape)]),
}

const REFERENCE: Shape = Fields("group kind namespace name", &[]);
const VALUE_MATCH: Shape = Fields("type name value", &[]);
const HEADER: Shape = Fields("name value", &[]);
const HEADER_MODIFIER: Shape = Fields("remove", &[("set", HEADER), ("add", HEADER)]);
const PATH_MODIFIER: Shape = Fields("type replaceFullPath replacePrefixMatch", &[]);
const MIRROR: Shape = Fields(
    "percent",
    &[
        ("backendRef", Fields("group kind namespace name port", &[])),
        ("fraction", Fields("numerator denominator", &[])),
    ],
);
const EXTERNAL_AUTH: Shape = Fields(
    "protocol",
    &[
        ("backendRef", Fields("group kind namespace name port", &[])),
        ("grpc", Fields("allowedHeaders", &[])),
        ("http", Fields("path allowedHeaders allowedResponseHeaders", &[])),
        ("forwardBody", Fields("maxSize", &[])),
    ],
);

pub const MATCH: Shape = Fields(
    "",
    &[
        ("path", Fields("type value", &[])),
        ("method", Fields("type service method", &[])),
        ("headers", VALUE_MATCH),
        ("queryParams", VALUE_MATCH),
    ],
);

pub const FILTER: Shape = Fields("type", &{
    let mut fields = [("", Any); FilterType::ALL.len()];
    let mut at = 0;
    while at < fields.len() {
        fields[at] = (FilterType::ALL[at].field(), filter_settings(FilterType::ALL[at]));
        at += 1;
    }
    fields
});

const fn filter_settings(r#type: FilterType) -> Shape {
    match r#type {
        FilterType::RequestHeaderModifier | FilterType::ResponseHeaderModifier => HEADER_MODIFIER,
        FilterType::RequestMirror => MIRROR,
        FilterType::RequestRedirect => Fields("scheme hostname port statusCode", &[("path", PATH_MODIFIER)]),
        FilterType::UrlRewrite => Fields("hostname", &[("path", PATH_MODIFIER)]),
        FilterType::Cors => {
            Fields("allowOrigins allowCredentials allowMethods allowHeaders exposeHeaders maxAge", &[])
        }
        FilterType::ExtensionRef => Fields("group kind name", &[]),
        FilterType::ExternalAuth => EXTERNAL_AUTH,
    }
}

pub const LISTENER_TLS: Shape = Fields("mode options", &[("certificateRefs", REFERENCE)]);
pub const LISTENER_FILTERS: Shape = Fields("requests", &[]);

/// A Gateway's `tls`, in parts, since each concerns other listeners.
pub const GATEWAY_TLS: Shape =
    Fields("frontend", &[("backend", Fields("", &[("clientCertificateRef", REFERENCE)]))]);
pub const FRONTEND_TLS: Shape = Fields("default perPort", &[]);
pub const CLIENT_TLS: Shape =
    Fields("", &[("validation", Fields("mode", &[("caCertificateRefs", REFERENCE)]))]);
pub const PORT_TLS: Shape = Fields("port", &[("tls", CLIENT_TLS)]);

/// The path to a field, from the object that has this.
pub type Unknown = Option<Box<str>>;

impl Shape {
    /// It goes no deeper than the shape does.
    pub fn unknown(&self, value: &Value) -> Unknown {
        self.first_unknown(value).map(|path| path.trim_start_matches('.').into())
    }

    fn first_unknown(&self, value: &Value) -> Option<String> {
        let Fields(plain, nested) = self else { return None };
        let in_object = |object: &Value| {
            object.as_object()?.iter().filter(|(_, value)| !value.is_null()).find_map(|(name, value)| {
                let shape = match nested.iter().find(|(known, _)| known == name) {
                    Some((_, shape)) => Some(shape),
                    None => plain.split_whitespace().any(|known| known == name).then_some(&Any),
                };
                let deeper = shape.map_or(Some(String::new()), |shape| shape.first_unknown(value))?;
                Some(format!(".{}{deeper}", name[..name.floor_char_boundary(64)].escape_debug()))
            })
        };
        match value.as_array() {
            Some(items) => {
                items.iter().enumerate().find_map(|(at, item)| Some(format!("[{at}]{}", in_object(item)?)))
            }
            None => in_object(value),
        }
    }
}

/// Each decoded item with the one that it was decoded from.
pub fn beside<'a, T>(
    decoded: &'a mut [T],
    stored: &'a Value,
) -> impl Iterator<Item = (&'a mut T, &'a Value)> {
    decoded.iter_mut().zip(stored.as_array().into_iter().flatten())
}
