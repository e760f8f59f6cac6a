//! How a Gateway's Envoys connect to its backends.

use crate::api::{client_traffic::TlsVersion, security::ObjectReference};

words!(RoutingType { Endpoint, Service });

section! {
    BackendTlsDefaults {
        /// A Secret with the certificate to present, unless the Gateway or the Backend names one. It is in the
        /// EnvoyProxy's namespace by default, and a Gateway in another needs a ReferenceGrant to it.
        client_certificate_ref: ObjectReference,
        /// The oldest version that is offered. The default, and Auto, is 1.2.
        min_version: TlsVersion,
        /// The newest version that is offered. The default, and Auto, is 1.3.
        max_version: TlsVersion,
        /// The cipher suites of TLS 1.2 and older, by the names that a ClientTrafficPolicy takes.
        #[schemars(length(max = 32), inner(length(max = 64)))]
        ciphers: Vec<String>,
        /// The groups for key exchange, likewise.
        #[schemars(length(max = 16), inner(length(max = 64)))]
        ecdh_curves: Vec<String>,
        /// The signature algorithms, likewise.
        #[schemars(length(max = 16), inner(length(max = 64)))]
        signature_algorithms: Vec<String>,
    }
}

impl BackendTlsDefaults {
    /// Once specs are merged, it can no longer be told whose reference it was.
    pub(super) fn qualify(&mut self, namespace: &str) {
        if let Some(reference) = &mut self.client_certificate_ref {
            reference.namespace.get_or_insert_with(|| namespace.to_owned());
        }
    }
}
