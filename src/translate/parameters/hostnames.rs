//! Fills in the defaults of `spec.hostnames`, which says what a namespace may claim.

use std::time::Duration;

use super::Parameters;
use crate::api::envoy_proxy::HostnamesSpec;

#[derive(Debug, Clone, Copy)]
pub(crate) struct ClaimRules<'a> {
    pub is_automatic: bool,
    pub reserved_domains: &'a [String],
    pub shared_domains: &'a [String],
    pub among_routes: bool,
    pub quarantine: Duration,
    pub claims_per_namespace: usize,
    /// The default depends on the kind of address.
    pub ports_per_namespace: Option<usize>,
}

impl Parameters {
    pub(crate) fn claim_rules(&self) -> ClaimRules<'_> {
        ClaimRules::new(self.spec.hostnames.as_deref())
    }
}

impl Default for ClaimRules<'_> {
    fn default() -> Self {
        Self::new(None)
    }
}

impl<'a> ClaimRules<'a> {
    fn new(spec: Option<&'a HostnamesSpec>) -> Self {
        let count = |field: fn(&HostnamesSpec) -> Option<i32>| usize::try_from(field(spec?)?).ok();
        let quarantine = spec.and_then(|it| humantime::parse_duration(it.quarantine.as_ref()?).ok());
        Self {
            is_automatic: spec.and_then(|it| it.automatic_claims).unwrap_or(true),
            reserved_domains: spec.and_then(|it| it.reserved_domains.as_deref()).unwrap_or_default(),
            shared_domains: spec.and_then(|it| it.shared_domains.as_deref()).unwrap_or_default(),
            among_routes: spec.and_then(|it| it.among_routes).unwrap_or(false),
            quarantine: quarantine.unwrap_or(Duration::from_hours(24)),
            claims_per_namespace: count(|it| it.claims_per_namespace).unwrap_or(5000),
            ports_per_namespace: count(|it| it.ports_per_namespace),
        }
    }
}
