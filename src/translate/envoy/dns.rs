//! Configures Envoy's DNS resolver to look a name up as it is written, with no search domain.

use envoy_types::pb::envoy::{
    config::core::v3::{DnsResolverOptions, TypedExtensionConfig},
    extensions::network::dns_resolver::cares::v3::CaresDnsResolverConfig,
};

use super::canonical;

pub(super) fn resolver_without_search() -> TypedExtensionConfig {
    let options = DnsResolverOptions { no_default_search_domain: true, ..Default::default() };
    let resolver = CaresDnsResolverConfig { dns_resolver_options: Some(options), ..Default::default() };
    TypedExtensionConfig {
        name: "envoy.network.dns_resolver.cares".into(),
        typed_config: Some(canonical::pack(&resolver)),
    }
}
