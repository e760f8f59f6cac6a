//! `spec.hostnames` of an `EnvoyProxy`.

use crate::api::{DURATION, hostname_claim::HOSTNAME};

section! {
    HostnamesSpec {
        /// Whether a namespace gets a free hostname or port by using it. The default is true. If false, it gets only what
        /// an operator's HostnameClaim gives it.
        automatic_claims: bool,
        /// Domains in which a namespace gets no name unless an operator's HostnameClaim gives it one.
        #[schemars(length(max = 256), inner(regex(pattern = HOSTNAME), length(max = 253)))]
        reserved_domains: Vec<String>,
        /// Domains that count as public suffixes: any namespace may claim a name below one, and none all of it.
        #[schemars(length(max = 256), inner(regex(pattern = HOSTNAME), length(max = 253)))]
        shared_domains: Vec<String>,
        /// Whether the routes of different namespaces on one listener must own their hostnames too. By default they merge.
        among_routes: bool,
        /// How long a hostname or a port stays its namespace's after its last use. The default is 24h.
        #[schemars(regex(pattern = DURATION), length(max = 28))]
        quarantine: String,
        /// The automatic claims that a namespace may have at all addresses together, counting those in quarantine. The
        /// default is 5000.
        #[schemars(range(min = 0))]
        claims_per_namespace: i32,
        /// The ports that a namespace may claim at one address. The default is 8 of another namespace's Gateway, and a tenth
        /// of an edge's range.
        #[schemars(range(min = 0))]
        ports_per_namespace: i32,
    }
}
