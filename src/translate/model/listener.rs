//! A listener, and how it ends TLS.

use std::sync::Arc;

use super::{
    Hostname, Owned, Route,
    client::{Client, Socket},
    policy::{Applied, Policies, TextMatch},
};
use crate::{api::certificate::KeyPair, base::key::ObjectKey};

#[derive(Debug, Clone, PartialEq)]
pub struct Listener {
    /// Of the Gateway or the ListenerSet that has it.
    pub namespace: Arc<str>,
    pub hostname: Hostname,
    pub protocol: Protocol,
    /// Its routes are tried by age and their rules as written, whatever their ranks. They are of one namespace.
    pub keeps_order: bool,
    /// Oldest first.
    pub routes: Vec<Arc<Route>>,
    /// What a route without policies of its own has here.
    pub policies: Policies,
    /// The same for all the HTTP listeners of a port.
    pub client: Option<Arc<Applied<Client>>>,
    /// The same for all the listeners of a port, whatever their own policies ask for.
    pub socket: Socket,
    /// `None` if it may answer every name that its hostname covers.
    pub owned: Option<Arc<Owned>>,
}

impl Listener {
    /// Whether its namespace may answer for the hostname.
    pub fn owns(&self, hostname: &Hostname) -> bool {
        self.owned.as_ref().is_none_or(|owned| owned.has(hostname))
    }

    pub(crate) fn with_routes(&self, routes: Vec<Arc<Route>>) -> Self {
        let Self { namespace, hostname, protocol, keeps_order, policies, client, socket, owned, routes: _ } =
            self;
        let (hostname, protocol, policies) = (hostname.clone(), protocol.clone(), policies.clone());
        Self {
            namespace: namespace.clone(),
            hostname,
            protocol,
            keeps_order: *keeps_order,
            routes,
            policies,
            client: client.clone(),
            socket: *socket,
            owned: owned.clone(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Protocol {
    Http,
    Https(Termination),
    TlsTerminate(Termination),
    TlsPassthrough,
    Tcp,
    Udp,
    /// An invalid listener. It serves nothing, and keeps a broader listener from answering in its name.
    Closed,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Termination {
    /// The UDP port of the same number has this listener too.
    pub http3: bool,
    /// At least one.
    pub certificates: Vec<Certificate>,
    pub clients: Option<ClientValidation>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Certificate {
    pub secret: ObjectKey,
    pub pair: KeyPair,
}

impl Protocol {
    pub(crate) fn has_http3(&self) -> bool {
        matches!(self, Self::Https(Termination { http3: true, .. }))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ClientValidation {
    pub trust: Trust,
    /// A client without a certificate is refused.
    pub required: bool,
    /// A client with an untrusted certificate is refused.
    pub verified: bool,
    pub accepts_expired: bool,
    /// If there are any hashes, a certificate must match one. Those of keys are in base64, the others in hex.
    pub key_hashes: Vec<String>,
    pub certificate_hashes: Vec<String>,
    /// If there are any, a certificate must match one.
    pub alt_names: Vec<(NameKind, TextMatch)>,
}

impl ClientValidation {
    pub fn new(trust: Trust, required: bool, verified: bool) -> Self {
        let (key_hashes, certificate_hashes, alt_names) = Default::default();
        Self { trust, required, verified, accepts_expired: false, key_hashes, certificate_hashes, alt_names }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameKind {
    Dns,
    Email,
    Ip,
    Uri,
}

/// CA certificates, under a name that outlasts their rotation.
#[derive(Debug, Clone, PartialEq)]
pub struct Trust {
    pub name: String,
    pub pem: Arc<str>,
}
