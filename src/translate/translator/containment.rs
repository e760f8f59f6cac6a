//! Keeps a panic in one Gateway's translation from reaching the others, and counts what went wrong.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use super::Resolved;
use crate::{
    api::{DecodeError, Kind, ObjectRef},
    base::key::{ObjectKey, PortMap},
    translate::{
        envoy::{Builder, GatewayConfig},
        index::{Index, Reader},
        model,
        resolve::{self, Budgets, Request, RouteMemo},
    },
};

/// What went wrong in translation, for the caller's metrics.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Counts {
    /// By stage.
    pub panics: BTreeMap<&'static str, u64>,
    pub undecodable: BTreeMap<Kind, u64>,
}

/// The two stages are fields so that a test can make them panic.
pub(super) struct Stages {
    resolve: fn(&Reader, &Request, &mut RouteMemo, &mut Budgets) -> Option<Resolved>,
    build: fn(&mut Builder, &ObjectKey, &model::Gateway, &PortMap, &Index) -> GatewayConfig,
    pub counts: Counts,
}

impl Default for Stages {
    fn default() -> Self {
        Self { resolve: resolve::gateway, build: Builder::build, counts: Counts::default() }
    }
}

impl Stages {
    pub(super) fn resolve(
        &mut self,
        reader: &Reader,
        request: &Request,
        routes: &mut RouteMemo,
        budgets: &mut Budgets,
        last: Option<&Resolved>,
    ) -> Option<Resolved> {
        let stage = self.resolve;
        self.contain("resolve", request.gateway, || stage(reader, request, routes, budgets))
            .unwrap_or_else(|| resolve::failed(reader, request, last))
    }

    /// `None` after a panic.
    pub(super) fn build(
        &mut self,
        builder: &mut Builder,
        gateway: &ObjectKey,
        model: &model::Gateway,
        ports: &PortMap,
        index: &Index,
    ) -> Option<GatewayConfig> {
        let stage = self.build;
        let config = self.contain("build", gateway, || stage(builder, gateway, model, ports, index));
        if config.is_none() {
            builder.start_over();
        }
        config
    }

    /// Both stages change only memos, whose every entry is complete before it is stored.
    fn contain<T>(&mut self, stage: &'static str, gateway: &ObjectKey, run: impl FnOnce() -> T) -> Option<T> {
        let panic = match catch_unwind(AssertUnwindSafe(run)) {
            Ok(result) => return Some(result),
            Err(panic) => panic,
        };
        let cause =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        tracing::error!(%gateway, stage, cause, "translation panicked; the Gateway keeps its last configuration");
        *self.counts.panics.entry(stage).or_default() += 1;
        None
    }

    pub(super) fn report_undecodable(&mut self, object: &ObjectRef, error: &DecodeError) {
        tracing::warn!(%object, %error, "cannot decode the object");
        *self.counts.undecodable.entry(object.kind).or_default() += 1;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::{Change, Kind, Object, condition::find},
        base::key::ListenerPort,
        translate::translator::{Settings, Translator},
    };

    fn served(names: [&str; 2]) -> (Translator, [ObjectKey; 2], PortMap) {
        let settings = Settings {
            controller_name: "c".into(),
            namespace: "berth".into(),
            cluster_domain: crate::base::names::CLUSTER_DOMAIN.into(),
            rate_limit_service: None,
            external_name_backends: false,
            local: None,
        };
        let mut translator = Translator::new(settings);
        let mut apply = |kind, object| {
            translator.apply(Change::Applied(Box::new(Object::decode(kind, &object).unwrap())))
        };
        apply(Kind::GatewayClass, json!({"metadata": {"name": "k"}, "spec": {"controllerName": "c"}}));
        for name in names {
            let spec = json!({"gatewayClassName": "k", "listeners": [{"name": "web", "port": 80, "protocol": "HTTP"}]});
            apply(Kind::Gateway, json!({"metadata": {"namespace": "a", "name": name}, "spec": spec}));
        }
        (
            translator,
            names.map(|name| ObjectKey::new("a", name)),
            PortMap::from([(ListenerPort::tcp(80), 10080)]),
        )
    }

    fn reason(translator: &Translator, gateway: &ObjectKey, r#type: &str) -> serde_json::Value {
        let patch = translator.status_patch(&ObjectRef::new(Kind::Gateway, gateway.clone()), "now").unwrap();
        find(&patch["status"]["conditions"], r#type)
            .map(|condition| condition["reason"].clone())
            .unwrap_or_default()
    }

    #[test]
    fn a_gateway_whose_resolution_panics_keeps_its_configuration_and_says_so() {
        let (mut translator, [known, new], ports) = served(["known", "new"]);
        translator.resolve(&known, None);
        let before = translator.build(&known, &ports);
        assert!(!before.resources.is_empty());

        translator.stages.resolve = |_, _, _, _| panic!("a bug");
        for gateway in [&known, &new] {
            assert_eq!(
                translator.resolve(gateway, None).statuses,
                [ObjectRef::new(Kind::Gateway, gateway.clone())]
            );
            assert_eq!(reason(&translator, gateway, "Accepted"), "InternalError");
            assert_eq!(translator.resolved(gateway).unwrap().declared, [ListenerPort::tcp(80)]);
        }
        assert_eq!(translator.build(&known, &ports), before);

        translator.stages = Stages::default();
        translator.resolve(&new, None);
        assert!(translator.resolved(&new).unwrap().accepted);
    }

    #[test]
    fn a_gateway_whose_build_panics_keeps_its_resources_but_not_a_port_that_it_gave_up() {
        let (mut translator, [gateway, _], ports) = served(["one", "other"]);
        translator.resolve(&gateway, None);
        let before = translator.build(&gateway, &ports);

        translator.stages.build = |_, _, _, _, _| panic!("a bug");
        assert_eq!(translator.build(&gateway, &ports), before);
        assert_eq!(reason(&translator, &gateway, "Accepted"), "InternalError");
        assert_eq!(translator.build(&gateway, &PortMap::new()), GatewayConfig::default());

        translator.stages = Stages::default();
        assert_eq!(translator.build(&gateway, &ports), before);
    }
}
