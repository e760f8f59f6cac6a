//! The filter in which one policy runs: its entry in a listener, its shared part, and each route's part.
//!
//! A `filter_chain` filter runs its shared filters and then the route's. A route's filter displaces the shared
//! one of the same name, which is how a route does without one.

use envoy_types::pb::{
    envoy::{
        config::{
            common::mutation_rules::v3::{HeaderMutation as Edit, header_mutation},
            core::v3::{ExtensionConfigSource, TypedExtensionConfig},
        },
        extensions::filters::{
            http::{
                api_key_auth::v3::ApiKeyAuth,
                filter_chain::v3::{FilterChain, FilterChainConfig, FilterChainConfigPerRoute},
                header_mutation::v3::{HeaderMutation, HeaderMutationPerRoute, Mutations},
                set_metadata::v3::{Config as SetMetadata, Metadata},
            },
            network::http_connection_manager::v3::{HttpFilter, http_filter::ConfigType},
        },
    },
    google::protobuf::{Any, Struct, Value, value},
};
use prost::Name;

use super::{authorization, credentials, csrf, ext_auth, jwt, oidc};
use crate::translate::{
    envoy::{
        canonical, proto,
        resource::{Resource, ResourceKind},
        scope::Scope,
    },
    model::{policy::Applied, security::Security},
};

pub(super) type Layer = Applied<Security>;

/// The shared filters.
const ID_TOKEN: &str = "id-token";
const LOGIN: &str = "login";
const CLAIMS: &str = "claims";
const JWT: &str = "jwt";
const API_KEY: &str = "api-key";

/// The namespace of the metadata in which checkpoints vouch for a request.
const PASSED: &str = "berth.passed";

/// An outer policy is done with a request before an inner one can set a header that it reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Checkpoint {
    Enforced(usize),
    /// That of one route table, whose filter chain alone has a copy of its providers.
    Table(u64),
    Last,
}

impl Checkpoint {
    fn label(self) -> String {
        match self {
            Self::Enforced(depth) => format!("enforced/{depth}"),
            Self::Table(_) => "_table".into(),
            Self::Last => "security".into(),
        }
    }

    /// Of the filter in a listener, and of its resource.
    fn name(self, scope: Scope) -> String {
        match self {
            Self::Table(table) => scope.name(format_args!("{}/{table:016x}", self.label())),
            _ => scope.name(self.label()),
        }
    }

    fn inner_name(self, part: &str) -> String {
        format!("{}/{part}", self.label())
    }

    fn inner(self, part: &str, config: Any) -> TypedExtensionConfig {
        TypedExtensionConfig { name: self.inner_name(part), typed_config: Some(config) }
    }

    /// No listener waits for the shared part, and most Gateways have none.
    pub(super) fn filter(self, scope: Scope) -> HttpFilter {
        let source = ExtensionConfigSource {
            config_source: proto::from_ads(),
            default_config: Some(self.shared(false, None, false)),
            apply_default_config_without_warming: true,
            type_urls: vec![FilterChainConfig::type_url()],
        };
        let config_type = Some(ConfigType::ConfigDiscovery(source));
        HttpFilter { name: self.name(scope), disabled: true, config_type, ..Default::default() }
    }

    /// The shared part, if any of the policies that run here needs one.
    pub(super) fn resource(self, scope: Scope, layers: &[&Layer]) -> Option<Resource> {
        let (tokens, has_keys) =
            (jwt::filter(scope, layers), layers.iter().any(|layer| layer.api_keys.is_some()));
        let has_login = layers.iter().any(|layer| layer.oidc.is_some());
        (has_login || tokens.is_some() || has_keys)
            .then(|| discovered(self.name(scope), self.shared(has_login, tokens, has_keys)))
    }

    fn shared(self, has_login: bool, tokens: Option<Any>, has_keys: bool) -> Any {
        // First, since it decrypts and forwards the tokens that `jwt` verifies.
        let login = has_login.then(|| {
            let vouch = vouch(self.inner_name(LOGIN));
            [(ID_TOKEN, nothing()), (LOGIN, oidc::filter()), ("login-ran", vouch)]
        });
        let login = login.into_iter().flatten().map(|(part, config)| self.inner(part, config));
        let claims = tokens.is_some().then(|| self.inner(CLAIMS, nothing()));
        let keys = has_keys.then(|| canonical::pack(&ApiKeyAuth::default()));
        let checks = [(JWT, tokens), (API_KEY, keys)]
            .map(|(part, config)| self.inner(part, config.unwrap_or_else(authorization::deny_all)));
        let filters = login.chain(claims).chain(checks).collect();
        canonical::pack(&FilterChainConfig { default_filter_chain: Some(FilterChain { filters }) })
    }

    /// Entries for a route's `typed_per_filter_config`. `before` must all have vouched for the request, and
    /// `after` are further filters, each with its name, for the requests that the policy admits.
    pub(crate) fn on_route(
        self,
        scope: Scope,
        layer: Option<&Layer>,
        before: &[Self],
        after: Vec<(String, Any)>,
    ) -> Vec<(String, Any)> {
        let (mut configs, mut filters) = (Vec::new(), Vec::new());
        let mut run = |part, config| filters.push(self.inner(part, config));
        let mut set = |part, config| configs.push((self.inner_name(part), config));
        let login = layer.and_then(|layer| layer.oidc.as_deref());
        let vouchers = before.iter().map(|each| each.label()).chain(login.map(|_| self.inner_name(LOGIN)));
        // Envoy takes no empty chain, so this is there even when it asks for nothing.
        run("passed", authorization::require_metadata(PASSED, vouchers));
        if let Some(login) = login {
            // A request that skips the login would keep its own. Envoy deals with `authorization` itself.
            let forgeable = login.id_token_header.iter().filter(|name| *name != "authorization");
            if let mutations @ Some(_) = removing(forgeable) {
                set(ID_TOKEN, canonical::pack(&HeaderMutationPerRoute { mutations }));
            }
            set(LOGIN, oidc::on_route(scope, login));
        }
        match layer.and_then(|layer| Some((layer, layer.jwt.as_ref()?))) {
            Some((layer, tokens)) => {
                let mutations = removing(tokens.claim_headers());
                set(CLAIMS, canonical::pack(&HeaderMutationPerRoute { mutations }));
                set(JWT, jwt::on_route(layer, tokens));
            }
            None => run(JWT, nothing()),
        }
        match layer.and_then(|layer| layer.api_keys.as_ref()) {
            Some(keys) => set(API_KEY, credentials::api_keys(keys)),
            None => run(API_KEY, nothing()),
        }
        if let Some(layer) = layer {
            if let Some(origins) = &layer.csrf {
                run("csrf", csrf::filter(origins));
            }
            if let Some(basic) = &layer.basic {
                run("basic", credentials::basic(basic));
            }
            if let Some(external) = &layer.external {
                let forgeable = ext_auth::forgeable(layer.identity_headers(), external);
                remover(forgeable).into_iter().for_each(|config| run("forged", config));
                run("external", ext_auth::filter(scope, external));
                ext_auth::on_route(external).into_iter().for_each(|config| set("external", config));
            }
            if let Some(rules) = &layer.authorization {
                run("authorization", authorization::filter(layer, rules));
            }
        }
        if self != Self::Last {
            run("vouch", vouch(self.label()));
        }
        filters.extend(after.into_iter().map(|(part, config)| self.inner(&part, config)));
        let chain = FilterChainConfigPerRoute { filter_chain: Some(FilterChain { filters }) };
        configs.push((self.name(scope), canonical::pack(&chain)));
        configs
    }
}

fn vouch(key: String) -> Any {
    let yes = Value { kind: Some(value::Kind::BoolValue(true)) };
    let passed = Metadata {
        metadata_namespace: PASSED.into(),
        allow_overwrite: true,
        value: Some(Struct { fields: [(key, yes)].into() }),
        typed_value: None,
    };
    canonical::pack(&SetMetadata { metadata: vec![passed], ..Default::default() })
}

/// A filter's configuration, as ECDS carries it.
pub(super) fn discovered(name: String, config: Any) -> Resource {
    let config = TypedExtensionConfig { name: name.clone(), typed_config: Some(config) };
    Resource::new(ResourceKind::Filter, name, canonical::encode(&config))
}

/// A filter that does nothing unless the route gives it something to do.
fn nothing() -> Any {
    canonical::pack(&HeaderMutation::default())
}

/// A filter that removes these headers, if there are any.
pub(super) fn remover<'a>(headers: impl Iterator<Item = &'a String>) -> Option<Any> {
    let mutations = Some(removing(headers)?);
    Some(canonical::pack(&HeaderMutation { mutations, ..Default::default() }))
}

fn removing<'a>(headers: impl Iterator<Item = &'a String>) -> Option<Mutations> {
    let remove = |name: &String| Edit { action: Some(header_mutation::Action::Remove(name.clone())) };
    let request_mutations: Vec<_> = headers.map(remove).collect();
    (!request_mutations.is_empty()).then(|| Mutations { request_mutations, ..Default::default() })
}
