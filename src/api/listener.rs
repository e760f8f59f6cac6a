//! A listener, as a Gateway or a ListenerSet declares it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::{
    known_fields::{LISTENER_FILTERS, LISTENER_TLS, Unknown, beside},
    reference::Reference,
};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    pub port: u16,
    pub protocol: String,
    pub hostname: Option<String>,
    pub tls: Option<ListenerTls>,
    pub allowed_routes: AllowedRoutes,
    pub filters: ListenerFilters,
    #[serde(skip)]
    pub unknown: Unknown,
}

/// `owner` is the Gateway or the ListenerSet as it is stored.
pub(super) fn note_unknown_fields(listeners: &mut [Listener], owner: &Value) {
    for (listener, stored) in beside(listeners, &owner["spec"]["listeners"]) {
        let mut parts = [("tls", LISTENER_TLS), ("filters", LISTENER_FILTERS)].into_iter();
        listener.unknown =
            parts.find_map(|(name, shape)| Some(format!("{name}.{}", shape.unknown(&stored[name])?).into()));
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerTls {
    /// `Terminate` if absent.
    pub mode: Option<String>,
    pub certificate_refs: Vec<Reference>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedRoutes {
    pub namespaces: Namespaces,
    pub kinds: Vec<RouteGroupKind>,
}

/// The namespaces from which routes or ListenerSets may attach.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Namespaces {
    /// If absent, `Same` for routes and `None` for ListenerSets.
    pub from: Option<String>,
    pub selector: Option<Box<LabelSelector>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RouteGroupKind {
    /// Gateway API's own if absent.
    pub group: Option<String>,
    pub kind: String,
}

/// Read only to refuse the listener, which must not be served without them.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ListenerFilters {
    pub requests: Vec<Unread>,
}

/// An object of which only the presence matters.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Unread {}
