//! What a Gateway has only because other namespaces may share it.

/// Whatever changes a filter chain follows from what the Gateway's owner admits, and never from who has come. So a
/// tenant that joins or leaves drains no other's connections.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sharing {
    /// It admits routes or ListenerSets of other namespaces, so its logs and statistics name the tenant.
    pub names_tenants: bool,
    pub verifiers: Verifiers,
}

/// Where the filter that verifies tokens has its providers. Envoy makes a copy of that filter, with its keys and their
/// fetches, in every filter chain that names it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Verifiers {
    /// In one filter for the whole Gateway.
    #[default]
    OfGateway,
    /// The same, but each route table's own filter is in place, since an open connection never gains one.
    Prepared,
    /// In the filter of each route table that needs them.
    OfTable,
}
