//! Turns the SecurityPolicies of a Gateway's rules into filters that never let a request pass unchecked.
//!
//! Listeners, routes and filters reach Envoy apart, so every mixture of their versions must be safe. Each policy
//! runs in a [`Checkpoint`]: one `filter_chain` filter, which is off until a route turns it on.
//!
//! - A route carries its own filters whole, so they cannot be out of step with it.
//! - Envoy will not let a route carry the filters for tokens and API keys. These come by ECDS, which drains no
//!   listener, and where one is missing a filter that denies stands in its place.
//! - The filter for logins comes that way too. It vouches for the request, and a route that has `oidc` requires that.
//! - A route names its policy's exact edition of `jwt`, and Envoy denies when the filter has another.
//!   During an edit the filter has both, by [`Resource::widened`].
//! - Every listener has a checkpoint for each level at which a policy can be enforced, since an open connection
//!   never gains a filter. Each vouches for the request, and the last denies unless all that the route names have.

mod authorization;
mod checkpoint;
mod credentials;
mod csrf;
mod ext_auth;
mod ext_proc;
mod jwt;
mod key_servers;
mod oidc;
mod recompute;
mod sources;
mod widen;

use std::collections::BTreeMap;

use envoy_types::pb::envoy::{
    config::route::v3 as pb, extensions::filters::network::http_connection_manager::v3::HttpFilter,
};
use envoy_types::pb::google::protobuf::Any;
pub(crate) use sources::by_source;

use self::checkpoint::{Checkpoint, Layer};
use super::{
    cors,
    hooks::{Hooks, Stage},
    resource::Resource,
    scope::Scope,
};
use crate::{
    base::key::ListenerPort,
    translate::model::{
        Listener, Protocol,
        http::{Entry, Rule},
        policy::Policies,
    },
};

/// A Gateway, a ListenerSet and a listener.
const ENFORCING_LEVELS: usize = 3;

pub(super) struct Encoder;

impl Hooks for Encoder {
    fn http_filters(&self, scope: Scope, used: &[&Policies]) -> Vec<(Stage, HttpFilter)> {
        let enforced =
            |policies: &&Policies| layers(scope, policies).filter(|(_, layer)| layer.enforced).count();
        let depth = used.iter().map(enforced).fold(ENFORCING_LEVELS, usize::max);
        let all = (0..depth)
            .map(Checkpoint::Enforced)
            .chain(scope.table.map(Checkpoint::Table))
            .chain([Checkpoint::Last]);
        all.map(|checkpoint| (Stage::Authentication, checkpoint.filter(scope))).collect()
    }

    fn routes(&self, scope: Scope, entry: &Entry, routes: &mut Vec<pb::Route>) {
        let policies = &entry.rule.policies;
        let (mut configs, mut before, mut last) = (Vec::new(), Vec::new(), None);
        for (checkpoint, layer) in layers(scope, policies) {
            if checkpoint == Checkpoint::Last {
                last = Some(layer);
            } else {
                configs.extend(checkpoint.on_route(scope, Some(layer), &[], Vec::new()));
                before.push(checkpoint);
            }
        }
        let after = after_policies(scope, &entry.rule);
        if last.is_some() || !before.is_empty() || !after.is_empty() {
            configs.extend(Checkpoint::Last.on_route(scope, last, &before, after.clone()));
        }
        let cross_origin = (policies.security.iter())
            .find_map(|layer| Some((layer.enforced, cors::policy(layer.cors.as_ref()?))));
        for route in routes {
            route.typed_per_filter_config.extend(configs.iter().cloned());
            if policies.security.iter().any(|layer| layer.recomputes_route) {
                let after = recompute::apply(route, policies, &after);
                route.typed_per_filter_config.extend(Checkpoint::Last.on_route(scope, last, &before, after));
            }
            // A rule's own CORS filter is more specific than any policy, and yields only to an enforced one.
            if let Some((enforced, (filter, config))) = &cross_origin
                && (*enforced || !route.typed_per_filter_config.contains_key(filter))
            {
                route.typed_per_filter_config.insert(filter.clone(), config.clone());
            }
        }
    }
}

/// The other filters that can refuse a rule's requests. They run in the last checkpoint, which every open connection
/// has.
fn after_policies(scope: Scope, rule: &Rule) -> Vec<(String, Any)> {
    let mut filters = Vec::new();
    if let Some(external) = &rule.filters.external_auth {
        let vouched = rule.policies.security.iter().flat_map(|layer| layer.identity_headers());
        let forged = checkpoint::remover(ext_auth::forgeable(vouched, external));
        filters.extend(forged.map(|config| ("rule/forged".to_owned(), config)));
        filters.push(("rule/external".to_owned(), ext_auth::rule_filter(scope, external)));
    }
    filters.extend(ext_proc::filters(scope, &rule.policies));
    filters
}

/// The policies that can refuse a request, each with where it runs.
fn layers<'p>(
    scope: Scope,
    policies: &'p Policies,
) -> impl Iterator<Item = (Checkpoint, &'p Layer)> + use<'p> {
    let own = scope.verifying_table().zip(policies.last_verifier());
    let guarding = policies.security.iter().filter(|layer| layer.guards()).enumerate();
    guarding.map(move |(depth, layer)| match own {
        Some((table, verifier)) if std::ptr::eq(verifier, layer) => (Checkpoint::Table(table), &**layer),
        _ if layer.enforced => (Checkpoint::Enforced(depth), &**layer),
        _ => (Checkpoint::Last, &**layer),
    })
}

/// What the listeners of a Gateway share: the filters of its checkpoints, the clusters for URLs, and logins' secrets.
pub(super) fn resources<'a>(
    scope: Scope,
    ports: impl Iterator<Item = (ListenerPort, &'a [Listener])>,
) -> Vec<Resource> {
    let mut checkpoints: BTreeMap<Checkpoint, BTreeMap<&str, &Layer>> = BTreeMap::new();
    for (port, listener) in ports.flat_map(|(port, listeners)| listeners.iter().map(move |it| (port, it))) {
        let https = (listener.protocol != Protocol::Http).then_some(&listener.hostname);
        let scope = scope.within(&scope.routes(port, https));
        let entries = listener.routes.iter().flat_map(|route| route.entries());
        for (checkpoint, layer) in entries.flat_map(|entry| layers(scope, &entry.rule.policies)) {
            checkpoints.entry(checkpoint).or_default().insert(&layer.name, layer);
        }
    }
    let all = checkpoints.values().flat_map(BTreeMap::values);
    let logins: BTreeMap<_, _> = all.clone().flat_map(|layer| &layer.oidc).map(|it| (it.id(), it)).collect();
    let secrets = logins.into_values().flat_map(|login| oidc::secrets(scope, login));
    let filters = checkpoints.iter().filter_map(|(checkpoint, layers)| {
        checkpoint.resource(scope, &layers.values().copied().collect::<Vec<_>>())
    });
    let clusters = key_servers::clusters(scope, all.flat_map(|layer| layer.remotes()));
    clusters.into_iter().chain(secrets).chain(filters).collect()
}
