//! The ConfigMap in which the leader keeps what it has discovered of one OpenID provider.
//!
//! It lives in Berth's own namespace, where no tenant can write. Translation reads only this, so all replicas
//! agree, and none needs the provider in order to start.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{DecodeError, Spec},
    base::{key::ObjectKey, names},
};

pub(crate) const LABEL: &str = "berth.dev/oidc-issuer";

/// The key in `data` is the format's version, so a later release can write its own beside it.
const KEY: &str = "v1.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OidcIssuer {
    pub issuer: String,
    pub discovery: Discovery,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Discovery {
    /// From the last good answer.
    Endpoints(Endpoints),
    /// Why there has never been one.
    Failure(String),
}

/// Named as in the discovery document.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoints {
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub end_session_endpoint: Option<String>,
}

pub(crate) fn key(own_namespace: &str, controller: &str, issuer: &str) -> ObjectKey {
    ObjectKey::new(own_namespace, names::object_name("oidc-issuer", &format!("{controller} {issuer}")))
}

impl OidcIssuer {
    pub(crate) fn config_map(&self, own_namespace: &str, controller: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "namespace": own_namespace,
                "name": key(own_namespace, controller, &self.issuer).name,
                "labels": {LABEL: "true"},
                "annotations": {names::CONTROLLER_ANNOTATION: controller},
            },
            "data": {KEY: json!(self).to_string()},
        })
    }
}

impl Spec for OidcIssuer {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let text = object["data"][KEY].as_str().unwrap_or_default();
        serde_json::from_str(text)
            .map_err(|error| DecodeError { field: "data".into(), cause: error.to_string() })
    }
}
