//! An API server in memory. It has Gateways and Services with resource versions, a log for watches to follow,
//! and calls that can be paused.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc, task::Poll};

use crate::{
    base::{
        fleet::FleetId,
        key::{ListenerPort, ObjectKey, PortMap},
        names,
    },
    ports::{Exposure, LiveService, Record, Store, Targets},
};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Gateway {
    pub version: u64,
    pub uid: u64,
    pub class: String,
    pub declared: Vec<ListenerPort>,
    pub record: Option<Record>,
    pub annotation: Option<String>,
    pub finalizer: bool,
    pub deleting: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Service {
    pub version: u64,
    pub uid: u64,
    pub gateway: ObjectKey,
    pub class: Arc<str>,
    pub fleet: FleetId,
    pub ports: Targets,
}

impl Service {
    pub(super) fn targets(&self) -> PortMap {
        self.ports.iter().filter_map(|(listener, target)| Some((*listener, (*target)?))).collect()
    }
}

/// A safeguard left out, to show that the test would notice.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    NoFence,
    CreatesPointed,
    NoLiveRead,
    /// A move lets go of a fleet without reading or writing the Service first.
    NoRetireStep,
}

#[derive(Default)]
pub(super) struct Api {
    revision: u64,
    pub gateways: BTreeMap<ObjectKey, Gateway>,
    pub services: BTreeMap<ObjectKey, Service>,
    pub gateway_log: Vec<(ObjectKey, Option<Gateway>)>,
    pub service_log: Vec<(ObjectKey, ObjectKey, Option<Service>)>,
    pub flaw: Option<Flaw>,
    /// The time, in seconds.
    pub now: u64,
}

impl Api {
    /// Creates or edits. A Gateway that is being deleted goes once it has no finalizer.
    pub(super) fn edit(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Gateway)) {
        self.revision += 1;
        let new = Gateway { uid: self.revision, class: "shared".into(), ..Gateway::default() };
        let mut gateway = self.gateways.remove(key).unwrap_or(new);
        edit(&mut gateway);
        gateway.version = self.revision;
        let kept = Some(gateway).filter(|gateway| !gateway.deleting || gateway.finalizer);
        self.gateways.extend(kept.clone().map(|gateway| (key.clone(), gateway)));
        self.gateway_log.push((key.clone(), kept));
    }

    /// Like the API server, it keeps the version of a Service that did not change.
    pub(super) fn put_service(&mut self, key: &ObjectKey, mut service: Service, touch: bool) {
        if touch || self.services.get(key) != Some(&service) {
            self.revision += 1;
            service.version = self.revision;
            service.uid = self.services.get(key).map_or(self.revision, |held| held.uid);
            self.services.insert(key.clone(), service.clone());
            self.service_log.push((service.gateway.clone(), key.clone(), Some(service)));
        }
    }

    pub(crate) fn delete_service(&mut self, key: &ObjectKey) {
        let service = self.services.remove(key).unwrap();
        self.service_log.push((service.gateway, key.clone(), None));
    }
}

#[derive(Debug)]
pub(super) struct Conflict;

/// One step's view of the API.
pub(super) struct Calls {
    pub api: Rc<RefCell<Api>>,
    pub key: ObjectKey,
    pub planned: Option<Gateway>,
}

impl Calls {
    /// Anything may happen before a call takes effect.
    async fn call<T>(&self, call: impl FnOnce(&mut Api) -> Result<T, Conflict>) -> Result<T, Conflict> {
        let mut paused = false;
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        call(&mut self.api.borrow_mut())
    }

    async fn write_gateway(&self, edit: impl FnOnce(&mut Gateway)) -> Result<(), Conflict> {
        let version = self.planned.as_ref().unwrap().version;
        self.call(|api| {
            api.gateways.get(&self.key).filter(|live| live.version == version).ok_or(Conflict)?;
            api.edit(&self.key, edit);
            Ok(())
        })
        .await
    }

    async fn write_service(
        &self,
        (key, read): &(ObjectKey, Service),
        write: impl FnOnce(&mut Api),
    ) -> Result<(), Conflict> {
        self.call(|api| {
            api.services.get(key).filter(|live| live.version == read.version).ok_or(Conflict)?;
            write(api);
            Ok(())
        })
        .await
    }
}

type Live = LiveService<(ObjectKey, Service)>;

impl Store for Calls {
    type Service = (ObjectKey, Service);
    type Error = Conflict;

    async fn is_as_planned(&self) -> Result<bool, Conflict> {
        let essence = |gateway: &Gateway| (gateway.uid, gateway.class.clone(), gateway.record.clone());
        self.call(|api| {
            let same = api.gateways.get(&self.key).map(essence) == self.planned.as_ref().map(essence);
            Ok(same || api.flaw == Some(Flaw::NoLiveRead))
        })
        .await
    }

    async fn listener_sets_are_as_planned(&self) -> Result<bool, Conflict> {
        self.call(|_| Ok(true)).await
    }

    async fn write_record(&self, record: Option<&Record>) -> Result<(), Conflict> {
        self.write_gateway(|gateway| gateway.record = record.cloned()).await
    }

    async fn write_marks(&self, record: Option<&Record>) -> Result<(), Conflict> {
        self.write_gateway(|it| {
            (it.finalizer, it.annotation) = (record.is_some(), record.map(Record::to_string))
        })
        .await
    }

    async fn read_service(&self, key: &ObjectKey) -> Result<Option<Live>, Conflict> {
        let live = |service: &Service| LiveService {
            version: service.version.to_string().into(),
            selects: Some(names::fleet_label(&service.fleet)),
            targets: service.targets(),
            terminating: false,
            object: (key.clone(), service.clone()),
        };
        self.call(|api| Ok(api.services.get(key).map(live))).await
    }

    async fn create_service(&self, exposure: &Exposure) -> Result<(), Conflict> {
        self.call(|api| {
            if api.services.contains_key(&exposure.service) {
                return Err(Conflict);
            }
            let target = |listener| {
                exposure.accepted.get(listener).copied().filter(|_| api.flaw == Some(Flaw::CreatesPointed))
            };
            let ports = exposure.listed.iter().map(|listener| (*listener, target(listener))).collect();
            let (gateway, class, fleet) = (self.key.clone(), exposure.class.clone(), exposure.fleet.clone());
            api.put_service(
                &exposure.service,
                Service { version: 0, uid: 0, gateway, class, fleet, ports },
                true,
            );
            Ok(())
        })
        .await
    }

    async fn update_service(
        &self,
        live: Live,
        exposure: &Exposure,
        targets: &Targets,
    ) -> Result<(), Conflict> {
        let (class, fleet, ports) = (exposure.class.clone(), exposure.fleet.clone(), targets.clone());
        let next = Service { class, fleet, ports, ..live.object.1.clone() };
        self.write_service(&live.object, |api| api.put_service(&live.object.0, next, false)).await
    }

    async fn fence_service(&self, live: Live, targets: &Targets) -> Result<(), Conflict> {
        let mut next = live.object.1.clone();
        next.ports.retain(|listener, _| targets.contains_key(listener));
        next.ports
            .iter_mut()
            .for_each(|(listener, target)| *target = target.filter(|_| *target == targets[listener]));
        self.write_service(&live.object, |api| {
            let unchanged = next.targets() == live.targets;
            if !(unchanged && api.flaw == Some(Flaw::NoFence)) {
                api.put_service(&live.object.0, next, true);
            }
        })
        .await
    }

    async fn delete_service(&self, live: Live) -> Result<bool, Conflict> {
        self.write_service(&live.object, |api| api.delete_service(&live.object.0)).await.map(|()| true)
    }
}
