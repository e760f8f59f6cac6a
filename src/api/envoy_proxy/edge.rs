//! The schema of `EnvoyProxy.spec.edge`.

use super::{IpFamilies, Logging, Provider, Shutdown};

words!(EdgeProtocol { HTTP, TLS });

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.className) || !(has(self.ports) || has(self.portRange) || has(self.proxyProtocol) \
            || has(self.provider) || has(self.logging) || has(self.concurrency) || has(self.shutdown) \
            || has(self.ipFamily) || has(self.limits))",
        "message": "with className, the other class has all the edge's settings",
    }]))]
    EdgeSpec {
        /// Another class whose edge to use, so that the Gateways of both share one address. By default the class has
        /// an edge of its own.
        #[schemars(length(min = 1, max = 253))]
        class_name: String,
        /// The ports that Gateways share by hostname. The default is 80 for HTTP and 443 for TLS.
        #[schemars(length(max = 16))]
        ports: Vec<EdgePort>,
        /// The ports of which a TCP or UDP listener may take one whole. By default there are none.
        port_range: EdgePortRange,
        /// Whether the load balancer in front of the edge starts each TCP connection with a PROXY header.
        proxy_protocol: bool,
        /// The edge's pods and its Service, with the fields of spec.provider. Only the type is inherited from there.
        provider: Provider,
        /// The edge's own log, as spec.logging.
        logging: Logging,
        /// Worker threads in each of the edge's Envoys. By default the container's CPU limit, rounded up, or else 4.
        #[schemars(range(min = 1, max = 1024))]
        concurrency: i32,
        /// How an edge Envoy drains, as spec.shutdown, but drainTimeout is 5m by default. Gateways end their HTTPS
        /// connections gracefully before that time is up.
        shutdown: Shutdown,
        /// The IP families of the edge's Service.
        ip_family: IpFamilies,
        /// What each of the edge's Envoys holds.
        limits: EdgeLimits,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct EdgePort {
    /// The port that clients connect to.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// HTTP is routed by Host, for HTTP listeners. TLS is passed through by server name, for HTTPS and TLS listeners.
    pub protocol: EdgeProtocol,
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct EdgePortRange {
    /// The lowest port.
    #[schemars(range(min = 1, max = 65535))]
    pub min: i32,
    /// The highest port. The range has at most 1000.
    #[schemars(range(min = 1, max = 65535))]
    pub max: i32,
}

section! {
    EdgeLimits {
        /// File descriptors that an edge Envoy may use. It holds a third as many connections. The default is 65536.
        #[schemars(range(min = 1024))]
        descriptors_per_envoy: i32,
        /// Connections to the Gateways of one namespace. The default is a third of the Envoy's.
        #[schemars(range(min = 1))]
        connections_per_namespace: i32,
    }
}
