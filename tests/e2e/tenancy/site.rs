//! The chart's defaults on the bed, with a bystander under load on the fleet `berth:0`.

use berth_testbed::{Backend, Bed, Objects, Request, gateway, http_route};

use crate::isolation::bystander::Bystander;

pub(super) struct Site<'a> {
    bed: &'a Bed,
    /// It has the replica and the Envoy.
    pub bystander: Bystander<'a>,
}

impl<'a> Site<'a> {
    pub(super) async fn start(bed: &'a Bed) -> Self {
        Self::start_with(bed, &[]).await
    }

    /// With further arguments for Helm, such as `--set=classes.berth.parameters.concurrency=16`.
    pub(super) async fn start_with(bed: &'a Bed, helm: &[&str]) -> Self {
        bed.apply_chart(&["ClusterRole", "EnvoyProxy", "GatewayClass"], helm).await;
        bed.start_load_balancer();
        Self { bed, bystander: Bystander::start_provisioned(bed).await }
    }

    /// The admin of a new namespace, who has made a Gateway `web` on port 80 and a route `web` to the backend `web`.
    pub(super) async fn tenant(&self, namespace: &str) -> (Objects, Backend) {
        let (tenant, key) = (self.bed.namespace_admin(namespace).await, format!("{namespace}/web"));
        let backend = self.bed.backend(&key).await;
        tenant.apply(http_route(&key, "web", "web")).await;
        tenant.apply(gateway(&key, "berth", &[80])).await;
        tenant.programmed(&key).await;
        (tenant, backend)
    }

    /// `GET /` to a port of a Gateway on the bystander's fleet.
    pub(super) async fn request(&self, gateway: &str, port: u16) -> Request {
        self.bystander.envoy.request(self.bed.target_port(gateway, port).await)
    }

    /// The bystander's edits still arrive, and none of its requests has failed.
    pub(super) async fn finish(mut self) {
        self.bystander.edit_lands().await;
        self.bystander.assert_unharmed().await;
    }
}
