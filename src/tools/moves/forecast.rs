//! Foresees where a request would send Gateways, by planning as the leader does.
//!
//! It knows neither the fleets' memory nor the ports in quarantine, so the leader may still find less room.

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::{Progress, config_map};
use crate::{
    api::{Change, Kind, Object, View, class::GatewayClass, gateway::Gateway, move_request::MoveRequest},
    base::{fleet::FleetId, key::ObjectKey},
    k8s::watch::Collections,
    ports::{
        self, Claimant, Ledger, ObservedGateway, Policy, Recorded, Request, Schedule, Step, Wants, requests,
    },
    tools::inspect::Scope,
    translate::{index::Index, parameters},
};

pub(crate) struct Forecast {
    pub gateway: ObjectKey,
    pub from: FleetId,
    /// Or why it cannot go. It is `from` if the Gateway is there already.
    pub to: Result<FleetId, String>,
}

/// The objects that decide where Gateways are placed.
pub(crate) struct Cluster {
    scope: Scope,
    index: Index,
    ledger: Ledger,
}

impl Cluster {
    pub(crate) async fn read(client: &kube::Client, scope: Scope) -> anyhow::Result<Self> {
        let collections = Collections::new(client.clone(), scope.berth_namespace.clone());
        let ledger = Ledger::new(scope.controller.clone(), Vec::new(), 0);
        let mut cluster = Self { scope, index: Index::default(), ledger };
        for kind in
            [Kind::MoveRequest, Kind::KeptParameters, Kind::GatewayClass, Kind::EnvoyProxy, Kind::Gateway]
        {
            let listed = collections.list(kind).await;
            let context =
                || format!("cannot list {}; moving Gateways takes an operator's rights", kind.plural());
            listed.with_context(context)?.0.into_iter().for_each(|object| cluster.add(object));
        }
        Ok(cluster)
    }

    fn add(&mut self, object: Object) {
        if let Some(record) = Progress::of(&object.status()).record
            && record.controller == self.scope.controller
        {
            let observed =
                ObservedGateway { recorded: Recorded::Ours(record), created: object.meta.created.clone() };
            self.ledger.see_gateway(&object.meta.key, Some(observed), 0);
        }
        self.index.apply(Change::Applied(Box::new(object)));
    }

    /// Each by the key of its ConfigMap, or else what is wrong with that.
    pub(crate) fn requests(&self) -> Vec<(&ObjectKey, Result<&MoveRequest, String>)> {
        let fault = |object: &Object| object.decode_error().map(ToString::to_string).unwrap_or_default();
        let objects = self.index.all(Kind::MoveRequest);
        let mut all: Vec<_> = objects
            .map(|it| (&it.meta.key, it.view::<MoveRequest>().map(|it| it.spec).ok_or_else(|| fault(it))))
            .collect();
        all.sort_by_key(|(key, _)| *key);
        all
    }

    /// The Gateways of this installation that have ports.
    pub(crate) fn gateways(&self) -> impl Iterator<Item = (&ObjectKey, Progress)> {
        let objects = self.ledger.gateways().filter_map(|key| self.index.object(Kind::Gateway, key));
        objects.map(|object| (&object.meta.key, Progress::of(&object.status())))
    }

    /// The Gateway that a request names, or those that have ports on the fleet that it empties.
    pub(crate) fn affected_by(&self, request: &MoveRequest) -> Vec<ObjectKey> {
        match request {
            MoveRequest::To(gateway, _) | MoveRequest::Alone(gateway) => vec![gateway.clone()],
            MoveRequest::From(fleet) => self.ledger.members(fleet).cloned().collect(),
        }
    }

    fn class(&self, name: &str) -> anyhow::Result<View<'_, GatewayClass>> {
        let class = self.index.get::<GatewayClass>(&ObjectKey::cluster_scoped(name));
        let class = class.filter(|class| *class.controller_name == *self.scope.controller);
        class.with_context(|| {
            format!("there is no GatewayClass {name} of controller {}", self.scope.controller)
        })
    }

    /// Fails if the request names something that it could never apply to.
    pub(crate) fn forecast(&mut self, request: &MoveRequest) -> anyhow::Result<Vec<Forecast>> {
        let class = match request {
            MoveRequest::From(fleet) => fleet.shared_class().unwrap_or_default().to_owned(),
            MoveRequest::To(key, _) | MoveRequest::Alone(key) => {
                let gateway =
                    self.index.get::<Gateway>(key).with_context(|| format!("there is no Gateway {key}"))?;
                let record = self.ledger.record(key).filter(|record| record.is_held());
                let record =
                    record.with_context(|| format!("{key} has no fleet, and `berth status` says why"))?;
                let class = &gateway.spec.gateway_class_name;
                ensure!(*record.class == **class, "{key} is still changing class; try again when it has");
                class.clone()
            }
        };
        let outcome =
            parameters::of_class(&self.index.reader(), &self.scope.berth_namespace, self.class(&class)?);
        let parameters =
            outcome.in_force.with_context(|| format!("GatewayClass {class} has no valid parameters"))?;
        if let MoveRequest::To(key, fleet) = request {
            if fleet.shared_class() != Some(&class) {
                bail!(
                    "{key} is of class {class}, and {fleet} is not; to change class, edit spec.gatewayClassName"
                );
            }
            let is_emptying = requests::emptying(&self.index, &class).contains(&fleet);
            ensure!(
                !is_emptying,
                "{fleet} is being kept empty; `berth move --from {fleet} --cancel` ends that"
            );
        }
        let mut object = json!(config_map(request, &self.scope.berth_namespace));
        object["metadata"]["creationTimestamp"] = "9999-12-31T23:59:59Z".into();
        self.add(Object::decode(Kind::MoveRequest, &object)?);
        let policy = Policy::from(&*parameters);
        let gateways = self.affected_by(request).into_iter();
        Ok(gateways.filter_map(|gateway| self.foresee(gateway, &class, &policy)).collect())
    }

    fn foresee(&mut self, gateway: ObjectKey, class: &str, policy: &Policy) -> Option<Forecast> {
        let mut record = self.ledger.record(&gateway).filter(|record| *record.class == *class)?.clone();
        // A move that is under way only delays this one.
        record.other = None;
        let (from, declared) = (record.fleet()?.clone(), record.claims.keys().copied().collect::<Vec<_>>());
        let observed = ObservedGateway { recorded: Recorded::Ours(record), created: Default::default() };
        self.ledger.see_gateway(&gateway, Some(observed), 0);
        let emptying = requests::emptying(&self.index, class);
        let wants = Wants {
            declared: &declared,
            policy: Some(policy),
            placeable: true,
            fits: &|_| true,
            destination: &requests::destination(&self.index, &gateway, class).unwrap_or_default(),
            is_emptying: &|fleet| emptying.contains(&fleet),
        };
        let request = Request {
            key: &gateway,
            namespace: &self.scope.berth_namespace,
            class: Some(class),
            claimant: Claimant::Ours(wants),
            deleting: false,
            finalizer: true,
            annotation: None,
            progress: &[],
            schedule: Schedule { is_readable: true, has_turn: true, ..Schedule::default() },
        };
        let plan = ports::plan(&self.ledger, &request);
        let next = if let Some(Step::Record { record, .. }) = plan.step { record } else { None };
        let to = next.as_ref().and_then(|next| next.other.as_ref()?.record.fleet()).unwrap_or(&from).clone();
        self.ledger.intend(&gateway, next);
        Some(Forecast { gateway, from, to: plan.blocked.map_or(Ok(to), |cause| Err(cause.to_string())) })
    }
}
