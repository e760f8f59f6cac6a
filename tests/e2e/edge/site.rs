//! The chart's classes on the bed, an edge, and a bystander behind it under load over HTTP and HTTPS.

use berth_testbed::{
    Authority, Backend, Bed, Envoy, Load, Objects, Replica, Request, ServiceProxy, Value, gateway,
    http_route, json,
};

pub(crate) const CLASS: &str = "berth-edge";
pub(crate) const EDGE: &str = "berth-edge:edge";
pub(crate) const FLEET: &str = "berth-edge:0";
pub(crate) const BYSTANDER: &str = "bystander/web";

pub(crate) struct EdgeSite<'a> {
    bed: &'a Bed,
    pub replica: Replica,
    pub edge: Envoy,
    pub fleet: Envoy,
    pub proxy: ServiceProxy,
    pub authority: Authority,
    load: Load,
}

/// With an HTTP and an HTTPS listener for the hostname, the second with the Secret `cert`.
pub(crate) fn edge_gateway(key: &str, class: &str, hostname: &str) -> Value {
    let mut gateway = gateway(key, class, &[]);
    gateway["spec"]["listeners"] = json!([
        {"name": "http", "port": 80, "protocol": "HTTP", "hostname": hostname},
        {"name": "https", "port": 443, "protocol": "HTTPS", "hostname": hostname, "tls": {"certificateRefs": [{"name": "cert"}]}},
    ]);
    gateway
}

impl<'a> EdgeSite<'a> {
    /// With further arguments for Helm.
    pub(crate) async fn start(bed: &'a Bed, helm: &[&str]) -> Self {
        bed.apply_chart(&["ClusterRole", "EnvoyProxy", "GatewayClass"], helm).await;
        bed.start_load_balancer();
        let (proxy, authority, replica) =
            (bed.start_service_proxy(), Authority::new("tenants"), bed.add_replica());
        replica.flag(&format!("--envoy-xds-host={}", replica.host().ip)).start().await;
        apply_tenant(bed, &authority, "bystander", CLASS, "bystander.example.com").await;
        let (edge, fleet) = tokio::join!(bed.start_pod(EDGE), bed.start_pod(FLEET));
        proxy.add(EDGE, &edge);
        proxy.add(FLEET, &fleet);
        bed.programmed(BYSTANDER).await;
        let mut site = Self { bed, replica, edge, fleet, proxy, authority, load: Load::default() };
        for request in [site.http("bystander.example.com"), site.https("bystander.example.com").http2()] {
            request.reaches(BYSTANDER).await;
            site.load.add(request, &[BYSTANDER]);
        }
        site
    }

    /// The admin of a new namespace, who has made an [`edge_gateway`] `web` with a route `web` to the backend `web`.
    pub(crate) async fn tenant(&self, namespace: &str, hostname: &str) -> (Objects, Backend) {
        let made = self.tenant_of(namespace, CLASS, hostname).await;
        self.bed.programmed(&format!("{namespace}/web")).await;
        made
    }

    /// The same under any class, without waiting.
    pub(crate) async fn tenant_of(&self, namespace: &str, class: &str, hostname: &str) -> (Objects, Backend) {
        apply_tenant(self.bed, &self.authority, namespace, class, hostname).await
    }

    pub(crate) fn http(&self, host: &str) -> Request {
        self.edge.request(10080).host(host)
    }

    pub(crate) fn https(&self, host: &str) -> Request {
        self.edge.request(10443).tls(host, &self.authority.pem())
    }

    /// Envoy has rejected nothing, and none of the bystander's requests has failed.
    pub(crate) async fn finish(self) {
        assert_eq!(self.replica.metric("berth_xds_rejections_total").await, 0, "{}", self.replica.log());
        self.load.stop().await.assert_clean();
    }
}

async fn apply_tenant(
    bed: &Bed,
    authority: &Authority,
    namespace: &str,
    class: &str,
    hostname: &str,
) -> (Objects, Backend) {
    let (tenant, key) = (bed.namespace_admin(namespace).await, format!("{namespace}/web"));
    let backend = bed.backend(&key).await;
    tenant.apply(authority.issue(&[hostname]).secret(&format!("{namespace}/cert"))).await;
    tenant.apply(http_route(&key, "web", "web")).await;
    tenant.apply(edge_gateway(&key, class, hostname)).await;
    (tenant, backend)
}
