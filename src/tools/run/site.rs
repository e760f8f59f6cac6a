//! Builds each Gateway's Envoy resources from loaded manifests, on the ports that [`PortAssignments`] gives
//! it.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
};

use super::PortAssignments;
use crate::{
    base::key::{ListenerPort, ObjectKey, Transport},
    ports::Memo,
    tools::files::Loaded,
    translate::envoy::GatewayConfig,
};

#[derive(Debug, Default)]
pub struct Site {
    pub configs: BTreeMap<ObjectKey, GatewayConfig>,
    /// In the order of the files.
    pub listening: Vec<Listening>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listening {
    pub gateway: ObjectKey,
    pub port: ListenerPort,
    /// Or why it has none.
    pub address: Result<SocketAddr, String>,
}

impl fmt::Display for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Ok(address) => write!(f, "Gateway {} {} is on {address}", self.gateway, self.port),
            Err(cause) => write!(f, "Gateway {} {} is not served: {cause}", self.gateway, self.port),
        }
    }
}

impl Site {
    /// Also returns the assignments to remember. The last arguments are those of [`PortAssignments::assign`].
    pub fn place(
        loaded: &mut Loaded,
        host: IpAddr,
        assignments: &mut PortAssignments,
        now: u64,
        is_free: impl Fn(Transport, u16) -> bool,
    ) -> (Self, Vec<Memo>) {
        let wanted: Vec<_> = loaded.gateways().map(|(key, it)| (key.clone(), it.declared.clone())).collect();
        let memos = assignments.assign(&wanted, now, is_free);
        for (gateway, declared) in &wanted {
            loaded.cluster.place(gateway, assignments.ports(gateway, declared));
        }
        loaded.cluster.settle();

        let mut site = Self::default();
        for (gateway, resolved) in loaded.gateways() {
            let Some(config) = loaded.cluster.configs.get(gateway) else { continue };
            site.configs.insert(gateway.clone(), config.clone());
            let served = assignments.ports(gateway, &resolved.declared).into_iter();
            site.listening.extend(served.filter(|(port, _)| resolved.served.contains(port)).map(
                |(port, to)| Listening {
                    gateway: gateway.clone(),
                    port,
                    address: to.map(|to| (host, to).into()),
                },
            ));
        }
        (site, memos)
    }
}
