//! The steps that change ports, and the order of reads and writes within each.

use std::{collections::BTreeMap, future::Future, sync::Arc};

use super::Record;
use crate::base::{
    fleet::FleetId,
    key::{ListenerPort, ObjectKey, PortMap},
    names,
};

/// The ports of a Service, each with its container port or closed.
pub(crate) type Targets = BTreeMap<ListenerPort, Option<u16>>;

/// What a Gateway's Service may forward.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exposure {
    pub service: ObjectKey,
    pub fleet: FleetId,
    pub class: Arc<str>,
    /// Every port to list.
    pub listed: Vec<ListenerPort>,
    /// The ports that are served. The Service may go on targeting these.
    pub held: PortMap,
    /// Those that every Ready Envoy has accepted. The Service may start to target these.
    pub accepted: PortMap,
    /// The fleet of the Gateway's other placement, if a Service that selects it must be left as it is.
    pub yields_to: Option<FleetId>,
}

/// Services in which to close what the Gateway does not hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fence {
    pub services: Vec<ObjectKey>,
    /// One for each placement. A Service is judged by that of the fleet which it selects.
    pub exposures: Vec<Exposure>,
}

fn is_selected(fleet: &FleetId, selects: Option<&str>) -> bool {
    selects == Some(&names::fleet_label(fleet))
}

impl Exposure {
    fn yields<S>(&self, live: &LiveService<S>) -> bool {
        self.yields_to.as_ref().is_some_and(|fleet| is_selected(fleet, live.selects.as_deref()))
    }

    /// The targets that a Service may keep, with none that is new.
    fn kept<S>(&self, live: &LiveService<S>) -> Targets {
        Self { accepted: PortMap::new(), ..self.clone() }.targets(live.selects.as_deref(), &live.targets)
    }

    /// Each port's target, given what the Service selects and targets now.
    pub fn targets(&self, selects: Option<&str>, current: &PortMap) -> Targets {
        let same_fleet = is_selected(&self.fleet, selects);
        let target = |listener: &ListenerPort| {
            let kept =
                self.held.get(listener).filter(|port| same_fleet && current.get(listener) == Some(port));
            (*listener, kept.or(self.accepted.get(listener)).copied())
        };
        self.listed.iter().map(target).collect()
    }
}

/// A live read that must agree with the watches before a port is given up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Check {
    /// No ListenerSet that the watch has yet to show declares the port.
    ListenerSets,
    /// The Service, on which a collision was judged, is at this version or does not exist.
    Service(ObjectKey, Option<Box<str>>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Write the record in the status, or remove it.
    Record { record: Option<Record>, checks: Vec<Check> },
    /// Add the finalizer and copy the record to the annotation.
    Mark(Record),
    /// Create the Service, or bring it up to date. There is nothing to do if it already is.
    Expose(Exposure),
    /// Take the releasing ports out of the Services, then drop their claims.
    Release { fence: Fence, record: Record },
    /// Make sure that the current placement's Service does not lead to the other placement, and that no paused write
    /// will make it. Then write the record, which counts on that.
    Retire { exposure: Exposure, record: Record },
    /// Close what the Service must not target, and change nothing else.
    Close(Fence),
    /// Delete the Services, and once they are gone take the next step.
    Withdraw { services: Vec<ObjectKey>, then: Option<Box<Step>> },
    /// Remove the finalizer and the annotation.
    Unmark,
}

/// A Service as a live read found it.
pub(crate) struct LiveService<S> {
    pub version: Box<str>,
    /// The fleet label that its selector matches.
    pub selects: Option<String>,
    pub targets: PortMap,
    pub terminating: bool,
    pub object: S,
}

/// One Gateway and its Services in the API server. Every write fails if its object has changed: the Gateway
/// since the step was planned, a Service since it was read.
pub(crate) trait Store {
    type Service;
    type Error;

    /// Whether a live read shows the Gateway that the step was planned for: the same record, or still absent.
    fn is_as_planned(&self) -> impl Future<Output = Result<bool, Self::Error>>;
    fn listener_sets_are_as_planned(&self) -> impl Future<Output = Result<bool, Self::Error>>;
    fn write_record(&self, record: Option<&Record>) -> impl Future<Output = Result<(), Self::Error>>;
    /// Sets the finalizer and the annotation, or with `None` removes both.
    fn write_marks(&self, record: Option<&Record>) -> impl Future<Output = Result<(), Self::Error>>;

    /// `None` also if the Service of that name is not Berth's.
    fn read_service(
        &self,
        key: &ObjectKey,
    ) -> impl Future<Output = Result<Option<LiveService<Self::Service>>, Self::Error>>;
    /// Creates it with every port closed and no selector. Fails if it exists.
    fn create_service(&self, exposure: &Exposure) -> impl Future<Output = Result<(), Self::Error>>;
    fn update_service(
        &self,
        live: LiveService<Self::Service>,
        exposure: &Exposure,
        targets: &Targets,
    ) -> impl Future<Output = Result<(), Self::Error>>;
    /// Removes or closes every port but those that have a target here. It changes the resource version even
    /// if no port needed it, which voids any write that a paused leader has prepared.
    fn fence_service(
        &self,
        live: LiveService<Self::Service>,
        targets: &Targets,
    ) -> impl Future<Output = Result<(), Self::Error>>;
    /// Returns whether it is gone, which a cloud's finalizer can delay.
    fn delete_service(
        &self,
        live: LiveService<Self::Service>,
    ) -> impl Future<Output = Result<bool, Self::Error>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// The watches are behind, or a deletion is under way. Plan again once they show more.
    Wait,
}

pub(crate) async fn perform<S: Store>(mut step: &Step, store: &S) -> Result<Outcome, S::Error> {
    loop {
        match step {
            Step::Record { record, checks } => {
                for check in checks {
                    if !passes(check, store).await? {
                        return Ok(Outcome::Wait);
                    }
                }
                store.write_record(record.as_ref()).await?;
            }
            Step::Mark(record) => store.write_marks(Some(record)).await?,
            Step::Unmark => store.write_marks(None).await?,
            Step::Expose(exposure) => match read_in_order(&exposure.service, store).await? {
                Read::Outdated => return Ok(Outcome::Wait),
                Read::Absent => store.create_service(exposure).await?,
                Read::Present(live) if exposure.yields(&live) => return Ok(Outcome::Wait),
                Read::Present(live) => {
                    let targets = exposure.targets(live.selects.as_deref(), &live.targets);
                    store.update_service(live, exposure, &targets).await?;
                }
            },
            Step::Retire { exposure, record } => {
                match read_in_order(&exposure.service, store).await? {
                    Read::Outdated => return Ok(Outcome::Wait),
                    Read::Absent => {}
                    Read::Present(live) if exposure.yields(&live) => return Ok(Outcome::Wait),
                    Read::Present(live) => {
                        let targets = exposure.kept(&live);
                        store.fence_service(live, &targets).await?;
                    }
                }
                store.write_record(Some(record)).await?;
            }
            Step::Close(fence) => return close(fence, store).await,
            Step::Release { fence, record } => {
                if close(fence, store).await? == Outcome::Wait {
                    return Ok(Outcome::Wait);
                }
                store.write_record(Some(record)).await?;
            }
            Step::Withdraw { services, then } => {
                for service in services {
                    let gone = match read_in_order(service, store).await? {
                        Read::Outdated => false,
                        Read::Absent => true,
                        Read::Present(live) => !live.terminating && store.delete_service(live).await?,
                    };
                    if !gone {
                        return Ok(Outcome::Wait);
                    }
                }
                if let Some(next) = then {
                    step = next;
                    continue;
                }
            }
        }
        return Ok(Outcome::Done);
    }
}

async fn passes<S: Store>(check: &Check, store: &S) -> Result<bool, S::Error> {
    match check {
        Check::ListenerSets => store.listener_sets_are_as_planned().await,
        Check::Service(key, version) => {
            Ok(store.read_service(key).await?.map(|live| live.version) == *version)
        }
    }
}

async fn close<S: Store>(fence: &Fence, store: &S) -> Result<Outcome, S::Error> {
    for service in &fence.services {
        let Some(live) = store.read_service(service).await? else { continue };
        // Only after the Service, for the reason that `read_in_order` gives.
        if !store.is_as_planned().await? {
            return Ok(Outcome::Wait);
        }
        let rank =
            |it: &&Exposure| (!is_selected(&it.fleet, live.selects.as_deref()), it.service != *service);
        let targets = fence.exposures.iter().min_by_key(rank).map(|it| it.kept(&live));
        store.fence_service(live, &targets.unwrap_or_default()).await?;
    }
    Ok(Outcome::Done)
}

enum Read<S> {
    Outdated,
    Absent,
    Present(LiveService<S>),
}

/// Reads the Service and only then the Gateway. A release that begins after the second read must change
/// the Service before it ends, so a write that rests on these reads cannot land after the claim is gone.
async fn read_in_order<S: Store>(service: &ObjectKey, store: &S) -> Result<Read<S::Service>, S::Error> {
    let live = store.read_service(service).await?;
    Ok(match (store.is_as_planned().await?, live) {
        (false, _) => Read::Outdated,
        (true, None) => Read::Absent,
        (true, Some(live)) => Read::Present(live),
    })
}
