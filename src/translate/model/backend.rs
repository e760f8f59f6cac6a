//! The model of a backend, to which traffic is sent.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use super::{Trust, client::Relay, policy::Applied, route_filter::Credential, traffic::Traffic};
use crate::{
    api::{Kind, route::RouteKind},
    base::key::ObjectKey,
    translate::parameters::Collector,
};

/// Backends of one name are equal, and share a cluster within a Gateway.
#[derive(Debug, Clone, PartialEq)]
pub struct Backend {
    pub name: Arc<str>,
    pub protocol: BackendProtocol,
    pub target: Target,
    pub tls: Option<BackendTls>,
    /// What its listener keeps of an HTTP/1 message.
    pub relay: Relay,
    /// A policy that shapes its cluster.
    pub traffic: Option<Arc<Applied<Traffic>>>,
    pub credential: Option<Arc<Credential>>,
}

/// How many of another namespace's mirrored requests to one backend may be under way in an Envoy, and how many more may
/// wait for a connection. The rest are not mirrored.
pub(crate) const MIRRORED_AT_ONCE: u32 = 64;
const BOUNDED_MIRROR: &str = "mirror";

/// What starts the name of a backend whose cluster has settings for one use alone.
const MIRROR: &str = "mirror-";
const KEY_SERVER: &str = "keys-";

impl Backend {
    /// The same backend with a cluster of its own, which never holds a client back.
    pub(crate) fn for_mirror(&self) -> Arc<Self> {
        Arc::new(Self { name: format!("{MIRROR}{}", self.name).into(), ..self.clone() })
    }

    pub(crate) fn is_mirror(&self) -> bool {
        self.name.starts_with(MIRROR)
    }

    /// The same backend with a cluster of its own, which keeps a copy of each key set.
    pub(crate) fn for_key_server(&self) -> Arc<Self> {
        Arc::new(Self { name: format!("{KEY_SERVER}{}", self.name).into(), ..self.clone() })
    }

    pub(crate) fn is_key_server(&self) -> bool {
        self.name.starts_with(KEY_SERVER)
    }

    /// Its namespace, name and port, which no policy and no protocol changes.
    pub(crate) fn identity(&self) -> impl Iterator<Item = &str> {
        self.name.split('/').skip(1).take(3)
    }

    /// The same in a cluster of its own, whose memory has a bound that can be charged to the route.
    pub(crate) fn bounded_mirror(&self) -> Self {
        let mut traffic = Traffic::default();
        let breaker = &mut traffic.upstream.breaker;
        [breaker.connections, breaker.pending, breaker.requests] = [Some(MIRRORED_AT_ONCE); 3];
        let traffic = Some(Arc::new(Applied::unwritten(BOUNDED_MIRROR, traffic)));
        Self { name: format!("{}/{BOUNDED_MIRROR}", self.name).into(), traffic, ..self.clone() }
    }

    pub(crate) fn is_bounded_mirror(&self) -> bool {
        self.traffic.as_ref().is_some_and(|traffic| &*traffic.name == BOUNDED_MIRROR)
    }

    /// Where its health checks go, if not where its traffic does.
    pub(crate) fn probe_port(&self) -> Option<u16> {
        self.traffic.as_ref()?.upstream.active.as_ref()?.port
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendProtocol {
    Http1,
    Http2,
    Tcp,
    Udp,
}

impl BackendProtocol {
    /// A ReferenceGrant from any of these kinds opens its addresses to a backend of this protocol. Routes of two kinds
    /// can share a cluster, so it cannot go by the route.
    pub(crate) fn grantees(self) -> &'static [Kind] {
        use BackendProtocol::{Http1, Http2, Tcp, Udp};
        static GRANTEES: LazyLock<[Vec<Kind>; 4]> = LazyLock::new(|| {
            [Http1, Http2, Tcp, Udp].map(|protocol| {
                let routes = RouteKind::ALL.iter().filter(|route| protocol.serves(**route));
                [Kind::EndpointSlice].into_iter().chain(routes.map(|route| route.kind())).collect()
            })
        });
        let [http1, http2, tcp, udp] = &*GRANTEES;
        match self {
            Http1 => http1,
            Http2 => http2,
            Tcp => tcp,
            Udp => udp,
        }
    }

    fn serves(self, route: RouteKind) -> bool {
        match route {
            RouteKind::Http => matches!(self, Self::Http1 | Self::Http2),
            RouteKind::Grpc => self == Self::Http2,
            RouteKind::Tls | RouteKind::Tcp => self == Self::Tcp,
            RouteKind::Udp => self == Self::Udp,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    Service(ServicePort),
    /// Several Services behind one cluster, by weight, for a proxy that cannot weigh clusters. `None` is an invalid one.
    Pool(Vec<(u32, Option<ServicePort>)>),
    Dns {
        host: String,
        port: u16,
        /// Whether the search domains of Envoy's pod apply. They would lead a tenant's name into the cluster.
        searches: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServicePort {
    pub service: ObjectKey,
    pub port_name: Box<str>,
    pub prefers_ipv6: bool,
    /// See [`crate::translate::index::Index::endpoint_bound`].
    pub endpoints: usize,
}

impl Target {
    pub(crate) fn pool(shares: &[Weighted]) -> Self {
        let member = |share: &Weighted| match share.backend.as_ref().map(|backend| &backend.target) {
            Some(Self::Service(service)) => (share.weight, Some(service.clone())),
            _ => (share.weight, None),
        };
        Self::Pool(shares.iter().map(member).collect())
    }

    /// The Services whose endpoints it needs.
    pub fn services(&self) -> Vec<&ServicePort> {
        match self {
            Self::Service(port) => vec![port],
            Self::Pool(members) => members.iter().filter_map(|(_, port)| port.as_ref()).collect(),
            Self::Dns { .. } => Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct BackendTls {
    pub server_name: String,
    /// At least one, of which the backend's certificate must have any.
    pub alt_names: Vec<AltName>,
    /// `None` for the CAs of Envoy's own system.
    pub trust: Option<Trust>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum AltName {
    Dns(String),
    Uri(String),
}

/// One backend's share of a rule's traffic.
#[derive(Debug, Clone, PartialEq)]
pub struct Weighted {
    /// Above zero.
    pub weight: u32,
    /// `None` for an invalid backend, whose share is refused.
    pub backend: Option<Arc<Backend>>,
}

/// It depends on nothing that is looked up, so no listener changes with the collector's Service.
pub(crate) fn collector_name(collector: &Collector, is_grpc: bool) -> String {
    format!("{}/{collector}", if is_grpc { "otlp" } else { "zipkin" })
}

/// Whether a tenant may have Envoy connect to the address. Those that lead to Envoy's own host, or to a
/// cloud's metadata service on its link, are no tenant's.
pub(crate) fn is_routable(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let local = match address {
        IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast() || v4.octets()[0] == 0,
        IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.is_unspecified(),
    };
    !(local || address.is_loopback() || address.is_multicast())
}
