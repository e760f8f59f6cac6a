//! Answers an Envoy's question from the counts that the rate limit service keeps.
//!
//! The service has one limit for each unit, which is never reached, and is never told of a policy. It could take a
//! limit in each descriptor, but would then keep statistics for every distinct value until it ran out of memory.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use envoy_types::pb::{
    envoy::{
        extensions::common::ratelimit::v3::{RateLimitDescriptor, rate_limit_descriptor::Entry},
        service::ratelimit::v3::{
            RateLimitRequest, RateLimitResponse,
            rate_limit_response::{Code, DescriptorStatus},
            rate_limit_service_client::RateLimitServiceClient,
        },
    },
    google::protobuf::UInt64Value,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Status, transport::Channel};

use super::{budget::Budget, counter::Counter};
use crate::{
    base::fleet::FleetId,
    translate::model::descriptor::{DOMAIN, MOST_RULES},
};

/// The counters that one tenant may be waiting for, so that it cannot queue ahead of the others.
const IN_FLIGHT: usize = 4096;

pub(crate) struct Proxy {
    service: RateLimitServiceClient<Channel>,
    most_counters: usize,
    tenants: Mutex<HashMap<Arc<str>, Tenant>>,
}

struct Tenant {
    budget: Budget,
    in_flight: Arc<Semaphore>,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Proxy {
    pub(crate) fn new(service: Channel, most_counters: usize) -> Self {
        Self { service: RateLimitServiceClient::new(service), most_counters, tenants: Mutex::default() }
    }

    fn tenants(&self) -> MutexGuard<'_, HashMap<Arc<str>, Tenant>> {
        self.tenants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees what idle tenants hold.
    pub(super) fn sweep(&self) {
        let now = now();
        self.tenants().retain(|_, tenant| tenant.budget.expire(now));
    }

    pub(super) async fn answer(
        &self,
        fleet: &FleetId,
        request: &RateLimitRequest,
    ) -> Result<RateLimitResponse, Status> {
        let counters: Option<Vec<_>> = request.descriptors.iter().map(|it| Counter::of(fleet, it)).collect();
        let counters = counters.filter(|counters| counters.len() <= MOST_RULES).ok_or_else(|| {
            Status::invalid_argument("these are not the descriptors of a BackendTrafficPolicy")
        })?;
        let admitted: Result<(Vec<_>, Vec<_>), _> = counters.iter().map(|it| self.admit(it)).collect();
        let (descriptors, _in_flight) = admitted?;
        let request = RateLimitRequest { domain: DOMAIN.into(), descriptors, hits_addend: 0 };
        let counted = self.service.clone().should_rate_limit(request).await?.into_inner().statuses;
        let statuses: Option<Vec<_>> = counters.iter().zip(counted).map(judge).collect();
        let statuses = statuses
            .filter(|statuses| statuses.len() == counters.len())
            .ok_or_else(|| Status::internal("the rate limit service lacks the chart's configuration"))?;
        let overall_code = code(statuses.iter().any(|status| status.code() == Code::OverLimit));
        Ok(RateLimitResponse { overall_code, statuses, ..Default::default() })
    }

    fn admit(&self, counter: &Counter) -> Result<(RateLimitDescriptor, OwnedSemaphorePermit), Status> {
        let mut tenants = self.tenants();
        let tenant = tenants.entry(counter.tenant.clone()).or_insert_with(|| Tenant {
            budget: Budget::default(),
            in_flight: Arc::new(Semaphore::new(IN_FLIGHT)),
        });
        let permit = tenant.in_flight.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!("namespace {} has too many calls under way", counter.tenant))
        })?;
        let entry = Entry {
            key: counter.unit.name().into(),
            value: tenant.budget.key(counter, self.most_counters, now()),
        };
        let hits_addend = Some(UInt64Value { value: counter.cost });
        Ok((RateLimitDescriptor { entries: vec![entry], hits_addend, ..Default::default() }, permit))
    }
}

/// Restates what is left of the service's limit as what is left of the rule's.
fn judge((counter, mut status): (&Counter, DescriptorStatus)) -> Option<DescriptorStatus> {
    let limit = status.current_limit.as_mut().filter(|limit| limit.requests_per_unit == u32::MAX)?;
    limit.requests_per_unit = counter.requests;
    let count = u32::MAX - status.limit_remaining;
    status.code = code(status.code() == Code::OverLimit || count > counter.requests);
    status.limit_remaining = counter.requests.saturating_sub(count);
    Some(status)
}

fn code(is_over: bool) -> i32 {
    if is_over { Code::OverLimit } else { Code::Ok }.into()
}
