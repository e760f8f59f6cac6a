//! A ResourceQuota's limits on Services, and what a Service counts for against them.

use std::{iter::Sum, ops::Add};

use k8s_openapi::{
    api::core::v1::{ResourceQuotaSpec, ServicePort, ServiceSpec},
    apimachinery::pkg::api::resource::Quantity,
};
use serde_json::Value;

use super::{DecodeError, Meta, ObjectRef, Spec, field, policy};

/// A key of a ResourceQuota's `spec.hard`, and how much of it is in a usage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QuotaResource {
    Services,
    ServiceObjects,
    LoadBalancers,
    NodePorts,
}

impl QuotaResource {
    const ALL: [Self; 4] = [Self::Services, Self::ServiceObjects, Self::LoadBalancers, Self::NodePorts];

    pub fn name(self) -> &'static str {
        match self {
            Self::Services => "services",
            Self::ServiceObjects => "count/services",
            Self::LoadBalancers => "services.loadbalancers",
            Self::NodePorts => "services.nodeports",
        }
    }

    pub fn within(self, usage: ServiceUsage) -> u32 {
        match self {
            Self::Services | Self::ServiceObjects => usage.services,
            Self::LoadBalancers => usage.load_balancers,
            Self::NodePorts => usage.node_ports,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ResourceQuota {
    pub hard: Vec<(QuotaResource, Quantity)>,
}

impl Spec for ResourceQuota {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let spec: ResourceQuotaSpec = field(object, "spec")?;
        // No scope matches a Service.
        let is_scoped = spec.scopes.is_some_and(|scopes| !scopes.is_empty())
            || spec.scope_selector.and_then(|it| it.match_expressions).is_some_and(|it| !it.is_empty());
        let mut hard = spec.hard.filter(|_| !is_scoped).unwrap_or_default();
        let limit = |resource: QuotaResource| Some((resource, hard.remove(resource.name())?));
        Ok(Self { hard: QuotaResource::ALL.into_iter().filter_map(limit).collect() })
    }

    fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
        vec![policy::namespace(&meta.key)]
    }
}

/// What one Service takes, or several together, counted as Kubernetes's own quota evaluator does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ServiceUsage {
    pub services: u32,
    pub load_balancers: u32,
    pub node_ports: u32,
    /// Each is a NodePort too, but one that no ResourceQuota counts.
    pub health_checks: u32,
}

impl ServiceUsage {
    pub fn decode(service: &Value) -> Result<Self, DecodeError> {
        let spec: ServiceSpec = field(service, "spec")?;
        Ok(Self::with_ports(&spec, spec.ports.iter().flatten()))
    }

    /// What the Service would take with these ports in place of its own.
    pub(crate) fn with_ports<'a>(spec: &ServiceSpec, ports: impl Iterator<Item = &'a ServicePort>) -> Self {
        let is_balancer = spec.type_.as_deref() == Some("LoadBalancer");
        let allocates = spec.type_.as_deref() == Some("NodePort")
            || is_balancer && spec.allocate_load_balancer_node_ports != Some(false);
        let has_one = |port: &&ServicePort| allocates || is_balancer && port.node_port.unwrap_or(0) != 0;
        Self {
            services: 1,
            load_balancers: is_balancer.into(),
            node_ports: ports.filter(has_one).map(|_| 1).sum(),
            health_checks: (is_balancer && spec.external_traffic_policy.as_deref() == Some("Local")).into(),
        }
    }
}

impl Add for ServiceUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            services: self.services + other.services,
            load_balancers: self.load_balancers + other.load_balancers,
            node_ports: self.node_ports + other.node_ports,
            health_checks: self.health_checks + other.health_checks,
        }
    }
}

impl Sum for ServiceUsage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}
