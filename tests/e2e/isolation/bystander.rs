//! A tenant under continuous load on a shared fleet, and the ways to show that it came to no harm.

use berth_testbed::{Bed, Envoy, Load, Replica, Value, ensure, eventually, json};

const KEY: &str = "bystander/web";

pub(crate) struct Bystander<'a> {
    bed: &'a Bed,
    pub replica: Replica,
    pub envoy: Envoy,
    port: u16,
    load: Load,
    edits: u32,
    /// Started anew for each check, since a running Envoy hides damage behind its last good state.
    fresh: Option<(Envoy, Value)>,
}

impl<'a> Bystander<'a> {
    /// Also starts one replica, the class `berth` and an Envoy of its first fleet.
    pub(crate) async fn start(bed: &'a Bed) -> Self {
        bed.class("berth", json!({})).await;
        let replica = bed.start_replicas(1).await.remove(0);
        bed.tenant(KEY, "berth").await;
        Self::load(bed, replica, bed.start_envoy("berth:0").await).await
    }

    /// The same on a class `berth` that is installed, and whose pods Berth provisions.
    pub(crate) async fn start_provisioned(bed: &'a Bed) -> Self {
        let replica = bed.add_replica();
        replica.flag(&format!("--envoy-xds-host={}", replica.host().ip)).start().await;
        bed.tenant(KEY, "berth").await;
        Self::load(bed, replica, bed.start_pod("berth:0").await).await
    }

    async fn load(bed: &'a Bed, replica: Replica, envoy: Envoy) -> Self {
        let port = bed.target_port(KEY, 80).await;
        envoy.request(port).reaches(KEY).await;
        let mut load = Load::default();
        load.add(envoy.request(port), &[KEY]);
        Self { bed, replica, envoy, port, load, edits: 0, fresh: None }
    }

    /// Also shows that the replica has dealt with every route that was written before.
    pub(crate) async fn edit_lands(&mut self) {
        self.edits += 1;
        let edit = self.edits.to_string();
        let filter = json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": "edit", "value": edit}]}});
        let rules = json!([{"filters": [filter], "backendRefs": [{"name": "web", "port": 80}]}]);
        self.bed.patch("HTTPRoute", KEY, json!({"spec": {"rules": rules}})).await;
        eventually("the bystander's edit", async || {
            let echo = self.envoy.request(self.port).send().await?.echo()?;
            ensure!(echo.headers.get("edit") == Some(&edit), "{:?}", echo.headers.get("edit"));
            Ok(())
        })
        .await;
    }

    pub(crate) async fn fresh_envoy_serves(&mut self) {
        if self.fresh.is_none() {
            let envoy = self.bed.add_envoy();
            let bootstrap = self.bed.bootstrap(&envoy, "berth:0").await;
            self.fresh = Some((envoy, bootstrap));
        }
        let (envoy, bootstrap) = self.fresh.as_ref().unwrap();
        envoy.start(bootstrap, &[]).await;
        envoy.ready().await;
        assert_eq!(envoy.request(self.port).echo().await.backend, KEY);
        envoy.kill();
    }

    pub(crate) async fn assert_no_rejection_or_panic(&self, during: &str) {
        for metric in ["berth_xds_rejections_total", "berth_translation_panics_total"] {
            let log = || {
                self.replica
                    .log()
                    .lines()
                    .filter(|line| line.contains("rejected") || line.contains("panic"))
                    .take(5)
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            assert_eq!(self.replica.metric(metric).await, 0, "{metric} during {during}:\n{}", log());
        }
    }

    /// Its resources as Envoy holds them, with the versions and times of their last update.
    pub(crate) async fn resources(&self) -> Vec<Value> {
        let dump = self.envoy.config_dump().await;
        let lists = dump["configs"].as_array().unwrap().iter().flat_map(|config| config.as_object().unwrap());
        let resources = lists
            .filter(|(name, _)| name.starts_with("dynamic"))
            .filter_map(|(_, list)| list.as_array())
            .flatten();
        let mut own: Vec<Value> =
            resources.filter(|resource| resource.to_string().contains("\"bystander/web/")).cloned().collect();
        own.sort_by_cached_key(Value::to_string);
        assert!(own.len() >= 4, "a listener, routes, a cluster and endpoints, but found {own:?}");
        own
    }

    pub(crate) async fn assert_unharmed(self) {
        self.assert_no_rejection_or_panic("the test").await;
        self.assert_served().await;
    }

    /// None of its requests has failed.
    pub(crate) async fn assert_served(self) {
        self.load.stop().await.assert_clean();
    }
}
