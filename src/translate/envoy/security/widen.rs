//! Merges several versions of a checkpoint's shared part into one that serves the routes of all of them.
//!
//! A route reaches only the requirement that it names, so no route is guarded less for what is added.

use envoy_types::pb::{
    envoy::{
        config::core::v3::TypedExtensionConfig,
        extensions::filters::http::{
            filter_chain::v3::{FilterChain, FilterChainConfig},
            jwt_authn::v3::{JwtAuthentication, JwtRequirement, jwt_requirement::RequiresType},
        },
    },
    google::protobuf::Any,
};
use prost::{Message, Name};

use super::{authorization, checkpoint};
use crate::translate::envoy::{canonical, resource::Resource};

impl Resource {
    /// For a filter. `None` if it serves the routes of its `earlier` versions as it is.
    pub(crate) fn widened(&self, earlier: impl Iterator<Item = Self>) -> Option<Self> {
        let mut earlier = earlier.peekable();
        earlier.peek()?;
        let mut chain = filters(self)?;
        for (position, old) in earlier.flat_map(|each| filters(&each).into_iter().flatten().enumerate()) {
            match chain.iter_mut().find(|own| own.name == old.name) {
                None => chain.insert(position, old),
                Some(own) if own.typed_config == Some(authorization::deny_all()) => *own = old,
                Some(own) => {
                    if let Some((tokens, old)) = unpack(&own.typed_config).zip(unpack(&old.typed_config)) {
                        own.typed_config = Some(canonical::pack(&with_requirements(tokens, old)));
                    }
                }
            }
        }
        let config = FilterChainConfig { default_filter_chain: Some(FilterChain { filters: chain }) };
        let widened = checkpoint::discovered(self.name.to_string(), canonical::pack(&config));
        (widened.version != self.version).then_some(widened)
    }
}

fn filters(resource: &Resource) -> Option<Vec<TypedExtensionConfig>> {
    let config = TypedExtensionConfig::decode(resource.body.clone()).ok()?;
    Some(unpack::<FilterChainConfig>(&config.typed_config)?.default_filter_chain?.filters)
}

fn unpack<M: Name + Default>(any: &Option<Any>) -> Option<M> {
    M::decode(&any.as_ref().filter(|any| any.type_url == M::type_url())?.value[..]).ok()
}

/// Two editions of a policy call their providers alike, so the older one's are renamed. They leave their claims
/// under the same key as before, where the older routes look for them.
fn with_requirements(mut tokens: JwtAuthentication, old: JwtAuthentication) -> JwtAuthentication {
    for (name, mut requirement) in old.requirement_map {
        if !tokens.requirement_map.contains_key(&name) {
            for provider in provider_names(&mut requirement) {
                let renamed = format!("{provider}/{name}");
                tokens.providers.extend(old.providers.get(provider).map(|it| (renamed.clone(), it.clone())));
                *provider = renamed;
            }
            tokens.requirement_map.insert(name, requirement);
        }
    }
    tokens
}

fn provider_names(requirement: &mut JwtRequirement) -> Vec<&mut String> {
    match &mut requirement.requires_type {
        Some(RequiresType::ProviderName(name)) => vec![name],
        Some(RequiresType::RequiresAny(list)) => {
            list.requirements.iter_mut().flat_map(provider_names).collect()
        }
        _ => Vec::new(),
    }
}
