//! Gateway.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    DecodeError, Kind, Meta, ObjectRef, Spec,
    class::ParametersRef,
    field,
    listener::{Listener, Namespaces},
    reference::Reference,
};
use crate::key::ObjectKey;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gateway {
    pub gateway_class_name: String,
    pub listeners: Vec<Listener>,
    pub addresses: Vec<Address>,
    pub infrastructure: Infrastructure,
    pub allowed_listeners: AllowedListeners,
    pub tls: GatewayTls,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedListeners {
    pub namespaces: Namespaces,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GatewayTls {
    pub backend: BackendTls,
    pub frontend: FrontendTls,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendTls {
    pub client_certificate_ref: Option<Box<Reference>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrontendTls {
    pub default: ClientTls,
    pub per_port: Vec<PortTls>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PortTls {
    pub port: u16,
    pub tls: ClientTls,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClientTls {
    pub validation: Option<ClientValidation>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientValidation {
    pub ca_certificate_refs: Vec<Reference>,
    /// `AllowValidOnly` if absent.
    pub mode: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Address {
    /// `IPAddress` if absent.
    pub r#type: Option<String>,
    /// Empty when any address of the type will do.
    pub value: String,
    pub routability: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Infrastructure {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub parameters_ref: Option<ParametersRef>,
}

impl Gateway {
    pub fn class(&self) -> ObjectKey {
        ObjectKey::cluster_scoped(self.gateway_class_name.as_str())
    }
}

impl Spec for Gateway {
    const KEEPS_LABELS: bool = true;
    const KEEPS_STATUS: bool = true;

    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let mut gateway: Self = field(object, "spec")?;
        gateway.listeners.shrink_to_fit();
        Ok(gateway)
    }

    fn links(&self, _meta: &Meta) -> Vec<ObjectRef> {
        vec![ObjectRef::new(Kind::GatewayClass, self.class())]
    }
}
