//! Which names and addresses outside the cluster a class lets a Backend have.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Fault, Parameters, fault, validate::block};
use crate::{api::envoy_proxy::BackendRulesSpec, base::key::is_dns_name};

/// The default allows nothing.
#[derive(Debug, Default)]
pub(crate) struct BackendRules {
    domains: Vec<String>,
    cidrs: Vec<IpNet>,
}

impl BackendRules {
    pub(crate) fn of(parameters: &Parameters) -> Self {
        let written = parameters.tenants().and_then(|tenants| tenants.backends.as_ref());
        written.and_then(|written| Self::parse(written).ok()).unwrap_or_default()
    }

    pub(super) fn parse(written: &BackendRulesSpec) -> Result<Self, Fault> {
        let domains = written.domains.clone().unwrap_or_default();
        let is_valid = |text: &str| text == "*" || is_dns_name(text.strip_prefix("*.").unwrap_or(text));
        if let Some(text) = domains.iter().find(|text| !is_valid(text)) {
            return fault("spec.tenants.backends.domains", format!("{text:?} is not a name, *.NAME or *"));
        }
        let cidrs = written.cidrs.iter().flatten().map(|text| match block(text) {
            Some(block) => Ok(block),
            None => {
                fault("spec.tenants.backends.cidrs", format!("{text:?} is not an IP address or a CIDR block"))
            }
        });
        Ok(Self { domains, cidrs: cidrs.collect::<Result<_, _>>()? })
    }

    pub(crate) fn allows_name(&self, name: &str) -> bool {
        self.domains
            .iter()
            .any(|domain| domain.strip_prefix('*').map_or(domain == name, |end| name.ends_with(end)))
    }

    /// Whoever owns an allowed name decides what it resolves to, so the name alone opens only public addresses.
    pub(crate) fn allows_address(&self, address: IpAddr, is_of_allowed_name: bool) -> bool {
        self.cidrs.iter().any(|block| block.contains(&address)) || (is_of_allowed_name && is_public(address))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            // The blocks for carriers' NAT, for the IETF's protocols and for benchmarks, and the reserved one.
            let is_special = matches!(
                v4.octets(),
                [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [240..=255, ..]
            );
            !(v4.is_private() || is_special)
        }
        // Global unicast. The prefixes of NAT64, which hold any IPv4 address, are outside it.
        IpAddr::V6(v6) => v6.segments()[0] >> 13 == 1,
    }
}
