//! Names the tenant in the logs and statistics of a Gateway that namespaces share.

use envoy_types::pb::{
    envoy::config::{core::v3::Metadata, route::v3 as pb},
    google::protobuf::{Struct, Value, value::Kind},
};

use super::scope::Scope;
use crate::translate::model::Route;

const FIELD: &str = "tenant_namespace";
/// The route's namespace, or that of the listener for a request that no route takes.
const OF_REQUEST: &str = r#"%COALESCE({"operators":[{"command":"METADATA","param":"ROUTE:berth:tenant"},{"command":"METADATA","param":"VIRTUAL_HOST:berth:tenant"}]})%"#;

/// For a route or a virtual host.
pub(super) fn metadata(scope: Scope, namespace: &str) -> Option<Metadata> {
    scope.options.sharing.names_tenants.then(|| {
        let tenant = Value { kind: Some(Kind::StringValue(namespace.into())) };
        let fields = [("tenant".to_owned(), tenant)].into();
        Metadata { filter_metadata: [("berth".to_owned(), Struct { fields })].into(), ..Default::default() }
    })
}

/// The field for the log of a connection manager.
pub(super) fn of_requests(scope: Scope) -> Option<(&'static str, &'static str)> {
    scope.options.sharing.names_tenants.then_some((FIELD, OF_REQUEST))
}

/// The field for the log of a TCP or UDP proxy. The Gateway's own routes do without, since a change of such a proxy
/// closes its connections.
pub(super) fn of_stream<'r>(scope: Scope, route: &'r Route) -> Option<(&'static str, &'r str)> {
    (*route.namespace() != *scope.gateway.namespace).then_some((FIELD, route.namespace()))
}

/// Another namespace's routes have statistics, which they share within a virtual host. The bootstrap makes a label of
/// the second part of the prefix, where the name of a route has its namespace too.
pub(super) fn mark(scope: Scope, route: &Route, encoded: &mut [pb::Route]) {
    let namespace = route.namespace();
    for each in encoded {
        if let Some(own) = metadata(scope, namespace) {
            each.metadata.get_or_insert_default().filter_metadata.extend(own.filter_metadata);
        }
        if each.stat_prefix.is_empty() && *namespace != *scope.gateway.namespace {
            each.stat_prefix = format!("tenant/{namespace}");
        }
    }
}
