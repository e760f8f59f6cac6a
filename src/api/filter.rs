//! The filters of an HTTPRoute or a GRPCRoute.

use serde::Deserialize;

use super::{known_fields::Unknown, reference::Reference};

macro_rules! filter_types {
    ($($variant:ident = $name:literal, $field:literal;)*) => {
        /// Code that tells filters apart matches on this with no wildcard arm, so that the compiler lists what a
        /// new type must decide.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum FilterType { $($variant,)* }

        impl FilterType {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            /// As a filter's `type` spells it.
            pub(crate) fn name(self) -> &'static str { match self { $(Self::$variant => $name,)* } }

            /// The field that holds its settings.
            pub(crate) const fn field(self) -> &'static str { match self { $(Self::$variant => $field,)* } }
        }
    };
}

filter_types! {
    RequestHeaderModifier = "RequestHeaderModifier", "requestHeaderModifier";
    ResponseHeaderModifier = "ResponseHeaderModifier", "responseHeaderModifier";
    RequestMirror = "RequestMirror", "requestMirror";
    ExtensionRef = "ExtensionRef", "extensionRef";
    RequestRedirect = "RequestRedirect", "requestRedirect";
    UrlRewrite = "URLRewrite", "urlRewrite";
    Cors = "CORS", "cors";
    ExternalAuth = "ExternalAuth", "externalAuth";
}

impl FilterType {
    /// Whether one list of filters may have several.
    pub(crate) fn is_repeatable(self) -> bool {
        match self {
            Self::RequestMirror | Self::ExtensionRef => true,
            Self::RequestHeaderModifier
            | Self::ResponseHeaderModifier
            | Self::RequestRedirect
            | Self::UrlRewrite
            | Self::Cors
            | Self::ExternalAuth => false,
        }
    }

    /// Whether it may be meant to refuse requests.
    pub(crate) fn may_guard(self) -> bool {
        match self {
            Self::ExtensionRef | Self::ExternalAuth => true,
            Self::RequestHeaderModifier
            | Self::ResponseHeaderModifier
            | Self::RequestMirror
            | Self::RequestRedirect
            | Self::UrlRewrite
            | Self::Cors => false,
        }
    }
}

/// `type` says which of the other fields counts.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    pub r#type: String,
    pub request_header_modifier: Option<Box<HeaderModifier>>,
    pub response_header_modifier: Option<Box<HeaderModifier>>,
    pub request_redirect: Option<Box<Redirect>>,
    pub url_rewrite: Option<Box<Rewrite>>,
    pub request_mirror: Option<Box<Mirror>>,
    pub cors: Option<Box<Cors>>,
    pub external_auth: Option<Box<ExternalAuth>>,
    pub extension_ref: Option<Box<Reference>>,
    #[serde(skip)]
    pub unknown: Unknown,
}

impl Filter {
    /// `None` for a type that only a newer Gateway API has.
    pub(crate) fn known_type(&self) -> Option<FilterType> {
        FilterType::ALL.iter().copied().find(|known| known.name() == self.r#type)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HeaderModifier {
    pub set: Vec<Header>,
    pub add: Vec<Header>,
    pub remove: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Header {
    pub name: String,
    pub value: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Redirect {
    pub scheme: Option<String>,
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
    pub port: Option<i64>,
    /// 302 if absent.
    pub status_code: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rewrite {
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PathModifier {
    pub r#type: String,
    pub replace_full_path: String,
    pub replace_prefix_match: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mirror {
    pub backend_ref: Reference,
    pub percent: Option<i64>,
    pub fraction: Option<Fraction>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Fraction {
    pub numerator: i64,
    /// 100 if absent.
    pub denominator: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cors {
    pub allow_origins: Vec<String>,
    pub allow_credentials: bool,
    pub allow_methods: Vec<String>,
    pub allow_headers: Vec<String>,
    pub expose_headers: Vec<String>,
    /// In seconds; 5 if absent.
    pub max_age: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExternalAuth {
    pub protocol: String,
    pub backend_ref: Reference,
    pub grpc: AuthExchange,
    pub http: AuthExchange,
    pub forward_body: ForwardBody,
}

/// Over gRPC it has only `allowed_headers`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AuthExchange {
    pub path: String,
    pub allowed_headers: Vec<String>,
    pub allowed_response_headers: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ForwardBody {
    /// Zero sends no body.
    pub max_size: i64,
}
