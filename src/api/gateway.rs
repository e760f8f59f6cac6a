//! The fields of a Gateway that Berth reads.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    DecodeError, Kind, Meta, ObjectRef, Spec, StatusShape,
    class::ParametersRef,
    field,
    known_fields::{CLIENT_TLS, FRONTEND_TLS, GATEWAY_TLS, PORT_TLS, Unknown, beside},
    listener::{self, Listener, Namespaces},
    reference::Reference,
};
use crate::base::key::ObjectKey;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gateway {
    pub gateway_class_name: String,
    pub listeners: Vec<Listener>,
    pub addresses: Vec<Address>,
    pub infrastructure: Infrastructure,
    pub allowed_listeners: AllowedListeners,
    pub tls: GatewayTls,
    pub default_scope: String,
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
    /// Outside `frontend`.
    #[serde(skip)]
    pub unknown: Unknown,
}

impl GatewayTls {
    fn note_unknown_fields(&mut self, stored: &Value) {
        let (frontend, written) = (&mut self.frontend, &stored["frontend"]);
        self.unknown = GATEWAY_TLS.unknown(stored);
        frontend.unknown = FRONTEND_TLS.unknown(written);
        frontend.default.unknown = CLIENT_TLS.unknown(&written["default"]);
        for (port, stored) in beside(&mut frontend.per_port, &written["perPort"]) {
            port.unknown = PORT_TLS.unknown(stored);
        }
    }

    /// The path from `spec.tls` to an unknown field that may bear on a listener, which `ends_tls` or not.
    pub(crate) fn unknown_for(&self, port: u16, ends_tls: bool) -> Option<String> {
        let frontend = &self.frontend;
        let own = match frontend.per_port.iter().position(|entry| entry.port == port) {
            Some(at) => frontend.per_port[at].unknown.as_ref().map(|field| format!("perPort[{at}].{field}")),
            None => frontend.default.unknown.as_ref().map(|field| format!("default.{field}")),
        };
        let of_clients = frontend.unknown.as_deref().or(own.as_deref()).filter(|_| ends_tls);
        self.unknown.as_deref().map(str::to_owned).or(of_clients.map(|field| format!("frontend.{field}")))
    }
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
    /// Beside those two.
    #[serde(skip)]
    pub unknown: Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PortTls {
    pub port: u16,
    pub tls: ClientTls,
    #[serde(skip)]
    pub unknown: Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClientTls {
    pub validation: Option<ClientValidation>,
    /// Only for `default`.
    #[serde(skip)]
    pub unknown: Unknown,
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
    const STATUS: Option<StatusShape> = Some(StatusShape::Gateway);

    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let mut gateway: Self = field(object, "spec")?;
        gateway.listeners.shrink_to_fit();
        listener::note_unknown_fields(&mut gateway.listeners, object);
        gateway.tls.note_unknown_fields(&object["spec"]["tls"]);
        Ok(gateway)
    }

    fn links(&self, _meta: &Meta) -> Vec<ObjectRef> {
        vec![ObjectRef::new(Kind::GatewayClass, self.class())]
    }
}
