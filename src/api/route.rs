//! The five kinds of route, in one shape. Each kind's schema leaves out the fields that it lacks.

pub mod session;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use self::session::SessionPersistence;
use super::{
    Body, DecodeError, Kind, Meta, ObjectRef, Spec, StatusShape, field,
    filter::Filter,
    known_fields::{FILTER, MATCH, Unknown, beside},
    reference::{ParentRef, Reference},
};
use crate::base::key::ObjectKey;

#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    pub kind: RouteKind,
    pub parent_refs: Vec<ParentRef>,
    pub uses_default_gateways: bool,
    pub hostnames: Vec<String>,
    /// Decoded apart from the parents, so that the route's status can say what is wrong with them.
    pub rules: Result<Vec<Rule>, DecodeError>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub name: Option<String>,
    pub matches: Box<[Match]>,
    pub filters: Box<[Filter]>,
    pub backend_refs: Box<[BackendRef]>,
    pub timeouts: Timeouts,
    pub retry: Option<Box<Retry>>,
    pub session_persistence: Option<Box<SessionPersistence>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Match {
    pub path: PathMatch,
    pub method: Option<Method>,
    pub headers: Box<[ValueMatch]>,
    pub query_params: Box<[ValueMatch]>,
    #[serde(skip)]
    pub unknown: Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PathMatch {
    /// `PathPrefix` if absent.
    pub r#type: Option<String>,
    /// `/` if absent.
    pub value: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Method {
    Http(String),
    Grpc(Box<GrpcMethod>),
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GrpcMethod {
    /// `Exact` if absent.
    pub r#type: Option<String>,
    pub service: String,
    pub method: String,
}

/// A match on a header or a query parameter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ValueMatch {
    /// `Exact` if absent.
    pub r#type: Option<String>,
    pub name: String,
    pub value: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct BackendRef {
    #[serde(flatten)]
    pub target: Reference,
    /// 1 if absent.
    pub weight: Option<i64>,
    pub filters: Box<[Filter]>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeouts {
    pub request: Option<String>,
    pub backend_request: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Retry {
    pub codes: Vec<i64>,
    /// 1 if absent.
    pub attempts: Option<i64>,
    pub backoff: Option<String>,
}

impl Rule {
    fn note_unknown_fields(&mut self, stored: &Value) {
        let note = |filters: &mut [Filter], owner: &Value| {
            beside(filters, &owner["filters"])
                .for_each(|(filter, stored)| filter.unknown = FILTER.unknown(stored));
        };
        note(&mut self.filters, stored);
        for (backend, stored) in beside(&mut self.backend_refs, &stored["backendRefs"]) {
            note(&mut backend.filters, stored);
        }
        for (each, stored) in beside(&mut self.matches, &stored["matches"]) {
            each.unknown = MATCH.unknown(stored);
        }
    }
}

/// What the routes that ask for default Gateways link to: those of one namespace, or of all.
pub(crate) fn default_parent(namespace: Option<&Arc<str>>) -> ObjectRef {
    ObjectRef::new(Kind::Namespace, ObjectKey::cluster_scoped(namespace.cloned().unwrap_or_default()))
}

impl Route {
    fn links(&self, namespace: &Arc<str>) -> Vec<ObjectRef> {
        let scopes = [Some(namespace), None].into_iter().filter(|_| self.uses_default_gateways);
        let named = self.parent_refs.iter().filter_map(|parent| parent.target(namespace));
        named.chain(scopes.map(default_parent)).collect()
    }

    fn decode(kind: RouteKind, object: &Value) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Head {
            parent_refs: Vec<ParentRef>,
            hostnames: Vec<String>,
            use_default_gateways: String,
        }

        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Tail {
            rules: Vec<Rule>,
        }

        let Head { mut parent_refs, mut hostnames, use_default_gateways } = field(object, "spec")?;
        let mut rules = field(object, "spec").map(|tail: Tail| tail.rules);
        for (rule, stored) in rules.iter_mut().flat_map(|rules| beside(rules, &object["spec"]["rules"])) {
            rule.note_unknown_fields(stored);
        }
        // A list grows to four entries at once, and most of these have one.
        parent_refs.shrink_to_fit();
        hostnames.shrink_to_fit();
        rules.iter_mut().for_each(Vec::shrink_to_fit);
        Ok(Self { kind, parent_refs, uses_default_gateways: use_default_gateways == "All", hostnames, rules })
    }
}

macro_rules! routes {
    ($($variant:ident($kind:ident)),*) => {
        /// Code that tells routes apart matches on this with no wildcard arm, so that the compiler lists what a
        /// new kind must decide.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum RouteKind { $($variant,)* }

        pub const KINDS: [Kind; RouteKind::ALL.len()] = [$(Kind::$kind,)*];

        impl RouteKind {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) fn kind(self) -> Kind { match self { $(Self::$variant => Kind::$kind,)* } }
        }

        impl Kind {
            pub(crate) fn route(self) -> Option<RouteKind> {
                match self {
                    $(Self::$kind => Some(RouteKind::$variant),)*
                    _ => None,
                }
            }
        }

        $(
            #[derive(Debug, Clone, PartialEq)]
            pub struct $kind(Route);

            impl Spec for $kind {
                const KEEPS_LABELS: bool = true;
                const STATUS: Option<StatusShape> = Some(StatusShape::Route);

                fn decode(object: &Value) -> Result<Self, DecodeError> {
                    Route::decode(RouteKind::$variant, object).map(Self)
                }

                fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
                    self.0.links(&meta.key.namespace)
                }
            }
        )*

        impl Body {
            /// The route, whatever its kind.
            pub fn route(&self) -> Option<&Route> {
                match self {
                    $(Self::$kind(route) => Some(&route.0),)*
                    _ => None,
                }
            }
        }
    };
}

routes!(Http(HttpRoute), Grpc(GrpcRoute), Tls(TlsRoute), Tcp(TcpRoute), Udp(UdpRoute));

impl RouteKind {
    /// The protocols of the listeners that can take it, the plainest first.
    pub(crate) fn listener_protocols(self) -> &'static [&'static str] {
        match self {
            Self::Http | Self::Grpc => &["HTTP", "HTTPS"],
            Self::Tls => &["TLS"],
            Self::Tcp => &["TCP"],
            Self::Udp => &["UDP"],
        }
    }

    /// Whether its rules match requests. The other kinds forward whole connections or datagrams.
    pub(crate) fn is_http(self) -> bool {
        match self {
            Self::Http | Self::Grpc => true,
            Self::Tls | Self::Tcp | Self::Udp => false,
        }
    }
}
