//! A fleet and the replicas' addresses in, the bootstrap that its Envoys start from out.
//!
//! The bootstrap is part of a fleet's pod template, so a change to its bytes rolls the fleet.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};

use super::{ResourceKind, allowance, metric_sinks, overload};
use crate::{
    base::{fleet::FleetId, names::POD_VARIABLE},
    translate::{model::http::RE2_MAX_PROGRAM_SIZE, parameters::MetricSink},
};

/// The request header that carries the node ID, so that a replica can turn a stream away unread.
pub const NODE_HEADER: &str = "x-berth-node";
/// The DNS name in every replica's certificate.
pub const SERVER_NAME: &str = "xds.berth.dev";
/// The URI in the certificate with which every fleet's metrics can be read.
pub(crate) const SCRAPER_URI: &str = "urn:berth:scraper";
/// Followed by its ID, the URI in a fleet's certificate.
pub(crate) const FLEET_URI: &str = "urn:berth:fleet:";

pub const READY_PORT: u16 = 19003;
pub const READY_PATH: &str = "/ready";
pub const STATS_PORT: u16 = 19001;
pub const STATS_PATH: &str = "/stats/prometheus";

/// The key of the node's metadata that asks for a readiness listener on IPv6 too.
pub(super) const DUAL_STACK_KEY: &str = "berth.dev/dual-stack";
/// The key that says that the Envoy is on the user's own machine.
pub(super) const LOCAL_KEY: &str = "berth.dev/local";

pub(super) const XDS_CLUSTER: &str = "berth_xds";
pub(super) const ADMIN_CLUSTER: &str = "berth_admin";
const CERTIFICATE_SECRET: &str = "berth_xds_certificate";
const AUTHORITY_SECRET: &str = "berth_xds_authority";
const CERTIFICATE_FILE: &str = "sds-certificate.json";
const AUTHORITY_FILE: &str = "sds-authority.json";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bootstrap {
    pub fleet: FleetId,
    /// `None` makes one bootstrap for all of the fleet's pods, with a reference to [`POD_VARIABLE`]. Envoy
    /// expands nothing in this header, so pass it as `--config-yaml`, where the kubelet does.
    pub pod: Option<Arc<str>>,
    /// Hosts and ports. A host is an IP address, or a DNS name all of whose addresses are tried.
    pub replicas: Vec<(String, u16)>,
    /// Holds `tls.crt`, `tls.key` and `ca.crt`. Envoy reads them again when a file is moved into it.
    pub credentials_dir: PathBuf,
    /// Holds what [`files`] returns.
    pub files_dir: PathBuf,
    pub admin_socket: PathBuf,
    /// Makes a second Envoy on the node fail to bind, where it would otherwise share the ports unnoticed.
    pub host_network: bool,
    /// Serves readiness and stats on IPv6 as well as IPv4. The kernel must have IPv6.
    pub dual_stack: bool,
    /// Serves stats to anybody, in plain text.
    pub open_metrics: bool,
    /// As the heap nears this size Envoy sheds load.
    pub max_heap_bytes: Option<u64>,
    /// Over all listeners.
    pub max_connections: u64,
    pub timers: Timers,
    pub metric_sinks: Vec<MetricSink>,
}

/// How soon an Envoy gives up on a replica and tries the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timers {
    pub connect_timeout: Duration,
    pub min_backoff: Duration,
    pub max_backoff: Duration,
    pub ping_interval: Duration,
    pub ping_timeout: Duration,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_millis(500),
            min_backoff: Duration::from_millis(10),
            max_backoff: Duration::from_millis(250),
            ping_interval: Duration::from_secs(2),
            ping_timeout: Duration::from_secs(2),
        }
    }
}

/// The heap of an Envoy that has this much memory. The rest is for stacks, code and the allocator's slack.
pub(crate) fn max_heap(memory: u64) -> u64 {
    memory - memory / 5
}

impl Bootstrap {
    /// The defaults, with the credentials, the files and the admin socket all in `dir`.
    pub fn new(fleet: FleetId, pod: Option<Arc<str>>, replicas: Vec<(String, u16)>, dir: &Path) -> Self {
        Self {
            fleet,
            pod,
            replicas,
            credentials_dir: dir.to_owned(),
            files_dir: dir.to_owned(),
            admin_socket: dir.join("admin.sock"),
            host_network: false,
            dual_stack: false,
            open_metrics: false,
            max_heap_bytes: None,
            max_connections: 500_000,
            timers: Timers::default(),
            metric_sinks: Vec::new(),
        }
    }
}

pub fn render(bootstrap: &Bootstrap) -> Value {
    // With a fetch timeout, an Envoy that reaches no replica would start with nothing.
    let from_ads = json!({"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"});
    let mut rendered = json!({
        "node": {
            "id": node_id(bootstrap),
            "cluster": bootstrap.fleet.to_string(),
            "metadata": {DUAL_STACK_KEY: bootstrap.dual_stack},
        },
        "admin": {"address": {"pipe": {"path": text(&bootstrap.admin_socket), "mode": 0o600}}},
        "dynamic_resources": {"ads_config": ads(bootstrap), "cds_config": from_ads, "lds_config": from_ads},
        "static_resources": {
            "clusters": [xds_cluster(bootstrap), admin_cluster(bootstrap)],
            "listeners": [stats_listener(bootstrap)],
        },
        "stats_config": stats_config(),
        "deferred_stat_options": {"enable_deferred_creation_stats": true},
        "overload_manager": overload::manager(bootstrap.max_heap_bytes, bootstrap.max_connections),
        "layered_runtime": {"layers": [
            {"name": "berth", "static_layer": {
                "re2.max_program_size.error_level": RE2_MAX_PROGRAM_SIZE,
                // Lets a rate limit cut short the values that it remembers.
                "envoy.reloadable_features.enable_formatter_for_ratelimit_action_descriptor_value": true,
            }},
        ]},
    });
    if bootstrap.max_heap_bytes.is_some() && matches!(bootstrap.fleet, FleetId::Shared { .. }) {
        allowance::bootstrap::add(&mut rendered, bootstrap);
    }
    metric_sinks::add(&mut rendered, bootstrap);
    rendered
}

/// The names and texts of the files that go in `files_dir`. They hold only paths: Envoy follows changes to a
/// certificate only when a secret from a discovery source names it, and a file is such a source.
pub fn files(bootstrap: &Bootstrap) -> [(&'static str, String); 2] {
    let dir = &bootstrap.credentials_dir;
    let file = |name| json!({"filename": text(&dir.join(name))});
    let watched = json!({"path": text(dir)});
    let secret = |name: &str, field: &str, value: Value| {
        json!({"resources": [{"@type": ResourceKind::Secret.type_url(), "name": name, field: value}]})
            .to_string()
    };
    let certificate = json!({"certificate_chain": file("tls.crt"), "private_key": file("tls.key"), "watched_directory": watched});
    let authority = json!({
        "trusted_ca": file("ca.crt"),
        "match_typed_subject_alt_names": [{"san_type": "DNS", "matcher": {"exact": SERVER_NAME}}],
        "watched_directory": watched,
    });
    [
        (CERTIFICATE_FILE, secret(CERTIFICATE_SECRET, "tls_certificate", certificate)),
        (AUTHORITY_FILE, secret(AUTHORITY_SECRET, "validation_context", authority)),
    ]
}

pub(super) fn node_id(bootstrap: &Bootstrap) -> String {
    match &bootstrap.pod {
        Some(pod) => format!("{}/{pod}", bootstrap.fleet),
        None => format!("{}/$({POD_VARIABLE})", bootstrap.fleet),
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn seconds(duration: Duration) -> String {
    format!("{}.{:03}s", duration.as_secs(), duration.subsec_millis())
}

pub(super) fn typed(message: &str, mut fields: Value) -> Value {
    fields["@type"] = format!("type.googleapis.com/envoy.extensions.{message}").into();
    fields
}

fn ads(bootstrap: &Bootstrap) -> Value {
    let Timers { min_backoff, max_backoff, .. } = bootstrap.timers;
    json!({
        "api_type": "DELTA_GRPC",
        "transport_api_version": "V3",
        "set_node_on_first_message_only": true,
        "grpc_services": [{
            "envoy_grpc": {
                "cluster_name": XDS_CLUSTER,
                "authority": SERVER_NAME,
                "retry_policy": {
                    "retry_back_off": {"base_interval": seconds(min_backoff), "max_interval": seconds(max_backoff)},
                },
            },
            "initial_metadata": [{"key": NODE_HEADER, "value": node_id(bootstrap)}],
        }],
    })
}

pub(super) fn load_assignment(cluster: &str, addresses: impl IntoIterator<Item = Value>) -> Value {
    let endpoints: Vec<Value> =
        addresses.into_iter().map(|address| json!({"endpoint": {"address": address}})).collect();
    json!({"cluster_name": cluster, "endpoints": [{"lb_endpoints": endpoints}]})
}

/// The protocol options of a cluster that speaks gRPC.
pub(super) fn http2(options: Value) -> Value {
    const NAME: &str = "upstreams.http.v3.HttpProtocolOptions";
    let options = json!({"explicit_http_config": {"http2_protocol_options": options}});
    json!({format!("envoy.extensions.{NAME}"): typed(NAME, options)})
}

fn secret(bootstrap: &Bootstrap, name: &str, file: &str) -> Value {
    let source = json!({"path": text(&bootstrap.files_dir.join(file))});
    json!({"name": name, "sds_config": {"path_config_source": source, "resource_api_version": "V3"}})
}

/// The fleet's certificate, and a check that the peer's is a replica's.
pub(super) fn replica_tls(bootstrap: &Bootstrap) -> Value {
    json!({
        "alpn_protocols": ["h2"],
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "tls_certificate_sds_secret_configs": [secret(bootstrap, CERTIFICATE_SECRET, CERTIFICATE_FILE)],
        "validation_context_sds_secret_config": secret(bootstrap, AUTHORITY_SECRET, AUTHORITY_FILE),
    })
}

pub(super) fn own_address(bootstrap: &Bootstrap, port: u16) -> Value {
    let any = if bootstrap.dual_stack { "::" } else { "0.0.0.0" };
    json!({"socket_address": {"address": any, "ipv4_compat": bootstrap.dual_stack, "port_value": port}})
}

fn xds_cluster(bootstrap: &Bootstrap) -> Value {
    let timers = bootstrap.timers;
    let addresses = (bootstrap.replicas.iter())
        .map(|(host, port)| json!({"socket_address": {"address": host, "port_value": port}}));
    let pings = json!({"interval": seconds(timers.ping_interval), "timeout": seconds(timers.ping_timeout)});
    let mut cluster = json!({
        "name": XDS_CLUSTER,
        "lb_policy": "ROUND_ROBIN",
        "connect_timeout": seconds(timers.connect_timeout),
        "load_assignment": load_assignment(XDS_CLUSTER, addresses),
        "typed_extension_protocol_options": http2(json!({"connection_keepalive": pings})),
        "transport_socket": {
            "name": "envoy.transport_sockets.tls",
            "typed_config": typed("transport_sockets.tls.v3.UpstreamTlsContext", json!({
                "sni": SERVER_NAME,
                // A resumed session would skip both ends' checks of the certificates.
                "max_session_keys": 0,
                "common_tls_context": replica_tls(bootstrap),
            })),
        },
    });
    if bootstrap.replicas.iter().any(|(host, _)| host.parse::<IpAddr>().is_err()) {
        // Strict DNS: each address of a name is an endpoint of its own.
        let dns = json!({"dns_lookup_family": "V4_PREFERRED", "dns_refresh_rate": "2s"});
        cluster["cluster_type"] =
            json!({"name": "envoy.cluster.dns", "typed_config": typed("clusters.dns.v3.DnsCluster", dns)});
    }
    cluster
}

fn admin_cluster(bootstrap: &Bootstrap) -> Value {
    let socket = json!({"pipe": {"path": text(&bootstrap.admin_socket)}});
    json!({"name": ADMIN_CLUSTER, "type": "STATIC", "load_assignment": load_assignment(ADMIN_CLUSTER, [socket])})
}

/// The one path of the admin interface that a scraper can reach.
fn stats_listener(bootstrap: &Bootstrap) -> Value {
    let route = json!({
        "match": {"path": STATS_PATH, "headers": [{"name": ":method", "string_match": {"exact": "GET"}}]},
        "route": {"cluster": ADMIN_CLUSTER, "timeout": "60s"},
    });
    let manager = json!({
        "stat_prefix": "berth_stats",
        "route_config": {"virtual_hosts": [{"name": "berth_stats", "domains": ["*"], "routes": [route]}]},
        "http_filters": [
            {"name": "envoy.filters.http.router", "typed_config": typed("filters.http.router.v3.Router", json!({}))},
        ],
    });
    let mut chain = json!({"filters": [{
        "name": "envoy.filters.network.http_connection_manager",
        "typed_config": typed("filters.network.http_connection_manager.v3.HttpConnectionManager", manager),
    }]});
    if !bootstrap.open_metrics {
        chain["transport_socket"] = scrapers_only(bootstrap);
        chain["transport_socket_connect_timeout"] = "5s".into();
    }
    json!({
        "name": "berth_stats",
        "stat_prefix": "berth_stats",
        "address": own_address(bootstrap, STATS_PORT),
        "enable_reuse_port": !bootstrap.host_network,
        "bypass_overload_manager": true,
        "filter_chains": [chain],
    })
}

/// Stats name a fleet's tenants, so they take a certificate of the scraper's or of the fleet's own. A token would not
/// do: any tenant can label a pod so that Prometheus scrapes it, and would be handed the token.
fn scrapers_only(bootstrap: &Bootstrap) -> Value {
    let names = [SCRAPER_URI.to_owned(), format!("{FLEET_URI}{}", bootstrap.fleet)];
    let names = names.map(|uri| json!({"san_type": "URI", "matcher": {"exact": uri}}));
    let context = json!({
        "require_client_certificate": true,
        // A resumed session would skip the check of a certificate that has since expired.
        "disable_stateless_session_resumption": true,
        "disable_stateful_session_resumption": true,
        "common_tls_context": {
            "tls_certificate_sds_secret_configs": [secret(bootstrap, CERTIFICATE_SECRET, CERTIFICATE_FILE)],
            // Envoy joins these names to the one in the file, which is the replicas'.
            "combined_validation_context": {
                "default_validation_context": {"match_typed_subject_alt_names": names},
                "validation_context_sds_secret_config": secret(bootstrap, AUTHORITY_SECRET, AUTHORITY_FILE),
            },
        },
    });
    json!({
        "name": "envoy.transport_sockets.tls",
        "typed_config": typed("transport_sockets.tls.v3.DownstreamTlsContext", context),
    })
}

/// A Gateway's stats are named `KIND.NAMESPACE/NAME/...`, with a longer kind for a filter that comes by ECDS.
/// A tag's value is its regex's second group.
fn stats_config() -> Value {
    json!({
        "stats_tags": [
            {"tag_name": "gateway_namespace", "regex": r"^[a-z_]+\.(?:http_filter\.)?(([^./]+)/)[^/]+/"},
            {"tag_name": "gateway_name", "regex": r"^[a-z_]+\.(?:http_filter\.)?[^./]+/(([^/]+)/)"},
        ],
        "stats_matcher": {"exclusion_list": {"patterns": [
            // These are named after resources, dots and all, so tenants would choose the names of metrics.
            {"prefix": "sds."}, {"contains": ".rds."},
            // Every HTTP listener has these filters, nearly always turned off.
            {"contains": ".compressor."}, {"contains": ".fault."},
            // Every Gateway subscribes to this one, and few have it.
            {"contains": "/large-bodies.config_"}, {"contains": "/large-bodies.init_"},
            {"contains": "/large-bodies.update_"}, {"contains": "/large-bodies.version"},
        ]}},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bootstrap(pod: Option<&str>, hosts: &[&str]) -> Value {
        let replicas = hosts.iter().map(|host| (host.to_string(), 18000)).collect();
        render(&Bootstrap::new("berth:0".parse().unwrap(), pod.map(Arc::from), replicas, Path::new("/d")))
    }

    #[test]
    fn the_header_names_the_pod_or_has_the_kubelet_fill_it_in() {
        let header = |pod| {
            let ads = &bootstrap(pod, &["10.0.0.1"])["dynamic_resources"]["ads_config"];
            ads["grpc_services"][0]["initial_metadata"][0]["value"].clone()
        };
        assert_eq!(header(Some("envoy-1")), "berth:0/envoy-1");
        assert_eq!(header(None), "berth:0/$(POD_NAME)");
    }

    #[test]
    fn only_names_are_looked_up_in_dns() {
        let kind =
            |hosts| bootstrap(None, hosts)["static_resources"]["clusters"][0]["cluster_type"]["name"].clone();
        assert_eq!(kind(&["10.0.0.1", "fd00::1"]), Value::Null);
        assert_eq!(kind(&["10.0.0.1", "berth.berth.svc"]), "envoy.cluster.dns");
    }
}
