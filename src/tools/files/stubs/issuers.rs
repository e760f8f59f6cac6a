//! Makes up what the leader would have discovered of an OpenID provider.

use serde_json::Value;

use crate::{
    api::{
        Kind, ObjectRef, field,
        security::{
            OidcProviderSpec,
            issuer::{Discovery, Endpoints, OidcIssuer, key},
        },
    },
    translate::Settings,
};

/// The ConfigMap that a SecurityPolicy with this spec needs, if any. Its endpoints lead nowhere.
pub(crate) fn discovered(spec: &Value, settings: &Settings) -> Option<(ObjectRef, Value)> {
    let provider: OidcProviderSpec = field(&spec["oidc"], "provider").ok()?;
    let issuer = provider.issuer_to_discover()?.to_owned();
    let scheme = if issuer.starts_with("http://") { "http" } else { "https" };
    let url = |path| format!("{scheme}://stand-in.invalid./{path}");
    let endpoints = Endpoints {
        authorization_endpoint: url("authorize"),
        token_endpoint: url("token"),
        end_session_endpoint: None,
    };
    let (namespace, controller) = (&settings.namespace, &settings.controller_name);
    let reference = ObjectRef::new(Kind::OidcIssuer, key(namespace, controller, &issuer));
    let found = OidcIssuer { issuer, discovery: Discovery::Endpoints(endpoints) };
    Some((reference, found.config_map(namespace, controller)))
}
