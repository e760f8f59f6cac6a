//! Builds the Envoy resources of the Gateways that this replica serves. Changes of endpoints take a path of
//! their own.

use super::{Effects, Translator};
use crate::{
    base::key::{ObjectKey, PortMap},
    translate::envoy::{Builder, GatewayConfig, Resource},
};

#[derive(Default)]
pub(super) struct Built {
    builder: Builder,
    /// The last result, which stays in service if a build panics. It shares its bytes with the caller's copy.
    last: GatewayConfig,
    pub failed: bool,
}

impl Translator {
    /// All of a Gateway's resources for the ports that it has been given. From now until
    /// [`unbuild`](Self::unbuild), changes of its endpoints come as [`Effects::endpoints`].
    pub fn build(&mut self, gateway: &ObjectKey, ports: &PortMap) -> GatewayConfig {
        let Some(resolved) = self.resolved.get(gateway) else {
            self.unbuild(gateway);
            return GatewayConfig::default();
        };
        let built = self.built.entry(gateway.clone()).or_default();
        let config = self.stages.build(&mut built.builder, gateway, &resolved.model, ports, &self.index);
        built.failed = config.is_none();
        let changes = built.builder.take_service_changes();
        match config {
            Some(config) => built.last = GatewayConfig { stamp: resolved.stamp, ..config },
            // A container port that the Gateway has given up may be another's by now.
            None if built.last.ports.values().any(|(_, old)| ports.values().all(|port| port != old)) => {
                built.last = GatewayConfig::default();
            }
            None => {}
        }
        let config = built.last.clone();
        for (service, used) in changes {
            self.feed(&service, gateway, used);
        }
        config
    }

    /// Adds a resource that depends on other Gateways to what [`build`](Self::build) last gave, until the next
    /// build. Returns the whole, if that changed it.
    pub(crate) fn add_to_build(&mut self, gateway: &ObjectKey, resource: Resource) -> Option<GatewayConfig> {
        let config = &mut self.built.get_mut(gateway)?.last;
        match config.resources.binary_search_by(|held| held.place().cmp(&resource.place())) {
            Ok(at) if config.resources[at] == resource => return None,
            Ok(at) => config.resources[at] = resource,
            Err(at) => config.resources.insert(at, resource),
        }
        Some(config.clone())
    }

    /// What [`build`](Self::build) last gave, if the Gateway is built. Otherwise what it would give, with
    /// nothing kept.
    pub(crate) fn peek(&self, gateway: &ObjectKey, ports: &PortMap) -> Option<GatewayConfig> {
        if let Some(built) = self.built.get(gateway) {
            return Some(built.last.clone());
        }
        let resolved = self.resolved.get(gateway).filter(|resolved| !resolved.waiting)?;
        super::containment::Stages::default().build(
            &mut Builder::default(),
            gateway,
            &resolved.model,
            ports,
            &self.index,
        )
    }

    pub fn unbuild(&mut self, gateway: &ObjectKey) {
        let Some(built) = self.built.remove(gateway) else { return };
        for service in built.builder.services() {
            self.feed(service, gateway, false);
        }
    }

    fn feed(&mut self, service: &ObjectKey, gateway: &ObjectKey, used: bool) {
        if used {
            self.feeds.insert(service.clone(), gateway.clone());
        } else {
            self.feeds.remove(service, gateway);
        }
    }

    pub(super) fn refresh_endpoints(&mut self, service: &ObjectKey, effects: &mut Effects) {
        for gateway in self.feeds.get(service) {
            let Some(built) = self.built.get_mut(gateway) else { continue };
            for fresh in built.builder.refresh(service, &self.index) {
                let held = &mut built.last.resources;
                if let Ok(at) = held.binary_search_by(|held| held.place().cmp(&fresh.place())) {
                    held[at] = fresh.clone();
                    effects.endpoints.push((gateway.clone(), fresh));
                }
            }
        }
    }
}
