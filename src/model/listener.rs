//! A listener, and how it ends TLS.

use std::sync::Arc;

use super::{Hostname, Route, policy::Policies};
use crate::{api::certificate::KeyPair, key::ObjectKey};

#[derive(Debug, Clone, PartialEq)]
pub struct Listener {
    pub hostname: Hostname,
    pub protocol: Protocol,
    /// Oldest first.
    pub routes: Vec<Arc<Route>>,
    /// What a route without policies of its own has here.
    pub policies: Policies,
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
    /// At least one.
    pub certificates: Vec<Certificate>,
    pub clients: Option<ClientValidation>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Certificate {
    pub secret: ObjectKey,
    pub pair: KeyPair,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ClientValidation {
    pub trust: Trust,
    /// Admit a client whose certificate is missing or untrusted.
    pub optional: bool,
}

/// Certificate authorities, under a name that outlasts their rotation.
#[derive(Debug, Clone, PartialEq)]
pub struct Trust {
    pub name: String,
    pub pem: Arc<str>,
}
