//! Works out a GatewayClass's status.

use serde_json::{Value, json};

use super::Subject;
use crate::{
    api::condition::Condition,
    translate::parameters::{FleetMode, Outcome},
};

/// What Berth implements, by the names of Gateway API's features.
const FEATURES: &[&str] = &[
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "GRPCRouteRequestHeaderModifier",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    DEDICATED_ONLY,
    "GatewayPort8080",
    "GatewayRouteHostnameIntersectionPrecedence",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteBackendURLRewrite",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteRetryCodes",
    "HTTPRouteRetryConnectionError",
    "HTTPRouteSchemeRedirect",
    "ListenerSet",
    "ReferenceGrant",
    "TCPRoute",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
    "UDPRoute",
];

/// A shared fleet creates nothing in the Gateway's namespace, where this feature expects it.
const DEDICATED_ONLY: &str = "GatewayInfrastructure";

pub(crate) fn class(subject: &Subject, parameters: &Outcome) -> Value {
    let mut conditions = subject.conditions(&subject.status["conditions"]);
    conditions.set(&match &parameters.problem {
        Some(problem) => Condition::new("Accepted", false, problem.reason, &problem.message),
        None => Condition::new("Accepted", true, "Accepted", "The class is accepted"),
    });
    let dedicated =
        parameters.in_force.as_ref().is_some_and(|in_force| in_force.mode == FleetMode::Dedicated);
    let features = FEATURES.iter().filter(|name| dedicated || **name != DEDICATED_ONLY);
    json!({
        "conditions": conditions.into_value(),
        "supportedFeatures": features.map(|name| json!({"name": name})).collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_features_are_sorted_and_within_the_schemas_limit() {
        assert!(super::FEATURES.is_sorted() && super::FEATURES.len() <= 64);
    }
}
