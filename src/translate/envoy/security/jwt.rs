//! Builds the filter that verifies tokens for the policies of one checkpoint, and selects each route's
//! requirement in it.

use std::time::Duration;

use envoy_types::pb::{
    envoy::extensions::filters::http::jwt_authn::v3::{
        self as pb, JwtAuthentication, JwtRequirement, JwtRequirementOrList, PerRouteConfig,
        jwt_provider::JwksSourceSpecifier, jwt_requirement::RequiresType,
        per_route_config::RequirementSpecifier,
    },
    google::protobuf::{Any, Empty},
};

use super::{checkpoint::Layer, key_servers};
use crate::{
    base::digest::digest,
    translate::{
        envoy::{canonical, key_cache, proto, scope::Scope},
        model::security::{Jwt, JwtProvider, RemoteKeys, SigningKeys, Source, Tolerance},
    },
};

/// The namespace of the metadata in which the filter leaves each verified token's claims.
pub(super) const METADATA: &str = "envoy.filters.http.jwt_authn";
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// Envoy lists these names to a client whose route names none of them, so they tell nothing.
fn requirement_name(layer: &Layer, jwt: &Jwt) -> String {
    format!("{:016x}", digest([layer.name.as_bytes(), &jwt.edition.to_be_bytes()]))
}

/// Also the key of its tokens' claims in the metadata.
pub(super) fn provider_name(layer: &Layer, position: usize) -> String {
    format!("{}/{position}", layer.name)
}

pub(crate) fn on_route(layer: &Layer, jwt: &Jwt) -> Any {
    let name = RequirementSpecifier::RequirementName(requirement_name(layer, jwt));
    canonical::pack(&PerRouteConfig { requirement_specifier: Some(name) })
}

pub(super) fn filter(scope: Scope, layers: &[&Layer]) -> Option<Any> {
    let mut filter = JwtAuthentication::default();
    for (layer, jwt) in layers.iter().filter_map(|layer| Some((layer, layer.jwt.as_ref()?))) {
        let mut ways = Vec::new();
        for (position, each) in jwt.providers.iter().enumerate() {
            let name = provider_name(layer, position);
            filter.providers.insert(name.clone(), provider(scope, &name, each));
            ways.push(RequiresType::ProviderName(name));
        }
        ways.extend(match jwt.tolerance {
            Tolerance::None => None,
            Tolerance::Missing => Some(RequiresType::AllowMissing(Empty {})),
            Tolerance::MissingOrInvalid => Some(RequiresType::AllowMissingOrFailed(Empty {})),
        });
        filter.requirement_map.insert(requirement_name(layer, jwt), any_of(ways));
    }
    (!filter.providers.is_empty()).then(|| canonical::pack(&filter))
}

fn any_of(ways: Vec<RequiresType>) -> JwtRequirement {
    let requirement = |way| JwtRequirement { requires_type: Some(way) };
    match <[_; 1]>::try_from(ways) {
        Ok([only]) => requirement(only),
        Err(ways) => {
            let requirements = ways.into_iter().map(requirement).collect();
            requirement(RequiresType::RequiresAny(JwtRequirementOrList { requirements }))
        }
    }
}

fn provider(scope: Scope, name: &str, provider: &JwtProvider) -> pb::JwtProvider {
    let claim = |(claim, header): &(String, String)| pb::JwtClaimToHeader {
        header_name: header.clone(),
        claim_name: claim.clone(),
        ..Default::default()
    };
    let mut encoded = pb::JwtProvider {
        issuer: provider.issuer.clone(),
        audiences: provider.audiences.clone(),
        forward: true,
        payload_in_metadata: name.into(),
        claim_to_headers: provider.claim_headers.iter().map(claim).collect(),
        jwks_source_specifier: Some(match &provider.keys {
            SigningKeys::Local(keys) => JwksSourceSpecifier::LocalJwks(proto::inline(&keys.0)),
            SigningKeys::Remote(keys) => JwksSourceSpecifier::RemoteJwks(remote(scope, keys)),
        }),
        ..Default::default()
    };
    for source in provider.sources.iter().cloned() {
        match source {
            Source::Header { name, prefix } => {
                encoded.from_headers.push(pb::JwtHeader { name, value_prefix: prefix })
            }
            Source::Query(name) => encoded.from_params.push(name),
            Source::Cookie(name) => encoded.from_cookies.push(name),
        }
    }
    encoded
}

fn remote(scope: Scope, keys: &RemoteKeys) -> pb::RemoteJwks {
    let mut server = key_servers::http_uri(scope, &keys.server, FETCH_TIMEOUT);
    let period;
    (server.uri, period) = key_cache::fetch(keys);
    pb::RemoteJwks {
        http_uri: Some(server),
        cache_duration: Some(proto::duration(period)),
        // A listener that waited for a tenant's URL would keep a starting Envoy from serving anybody.
        async_fetch: Some(pb::JwksAsyncFetch {
            fast_listener: true,
            failed_refetch_duration: Some(proto::duration(keys.retry_after)),
        }),
        retry_policy: keys.retry.as_ref().map(super::oidc::retry),
    }
}
