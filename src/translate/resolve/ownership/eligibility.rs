//! Says which free hostnames a namespace may take without an operator.

use crate::{api::hostname_claim::Claimable, translate::parameters::ClaimRules};

/// Why it may not, to follow the hostname in a message.
pub(super) fn objection(rules: &ClaimRules, claimed: &Claimable) -> Option<String> {
    let domain = domain_of(&claimed.name);
    let is_wildcard = claimed.ending().is_some();
    let covers = |other: &str| is_wildcard && is_within(other, domain);
    let mut reserved = rules.reserved_domains.iter().map(|it| domain_of(it));
    let mut shared = rules.shared_domains.iter().map(|it| domain_of(it));
    if &*claimed.name == "*" {
        Some("would match the names of every namespace".into())
    } else if is_public_suffix(domain, is_wildcard) {
        Some("is a public suffix".into())
    } else if let Some(reserved) = reserved.find(|it| is_within(domain, it) || covers(it)) {
        Some(format!("overlaps {reserved}, which the class reserves"))
    } else {
        let shared = shared.find(|it| domain == *it || covers(it))?;
        Some(format!("would take {shared}, which the class shares among all namespaces"))
    }
}

fn domain_of(name: &str) -> &str {
    name.strip_prefix("*.").unwrap_or(name)
}

fn is_within(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// A top-level domain that the list lacks counts for a wildcard only, since a single label can name a host.
fn is_public_suffix(domain: &str, is_wildcard: bool) -> bool {
    if is_wildcard {
        // The list has wildcards of its own, which only a name below the domain shows.
        psl::suffix(format!("x.{domain}").as_bytes()).is_none_or(|it| it.as_bytes().len() >= domain.len())
    } else {
        psl::suffix(domain.as_bytes()).is_some_and(|it| it.is_known() && it.as_bytes().len() == domain.len())
    }
}
