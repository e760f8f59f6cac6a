//! Finds the resources that Envoy will subscribe to for an encoded listener or cluster.

use envoy_types::pb::{
    envoy::{
        config::{
            cluster::v3::Cluster,
            core::v3::{TransportSocket, transport_socket},
            listener::v3::{Listener, filter},
        },
        extensions::{
            filters::http::credential_injector::v3::CredentialInjector,
            filters::network::http_connection_manager::v3::{
                HttpConnectionManager, http_connection_manager::RouteSpecifier, http_filter,
            },
            http::injected_credentials::generic::v3::Generic,
            transport_sockets::{
                proxy_protocol::v3::ProxyProtocolUpstreamTransport,
                quic::v3::QuicDownstreamTransport,
                tls::v3::{
                    CommonTlsContext, DownstreamTlsContext, UpstreamTlsContext,
                    common_tls_context::ValidationContextType,
                },
            },
            upstreams::http::v3::HttpProtocolOptions,
        },
    },
    google::protobuf::Any,
};
use prost::{Message, Name};

use crate::translate::envoy::{Resource, ResourceKind};

/// A cluster is taken to need the endpoints of its own name; the caller drops those if they do not exist.
pub(super) fn of(resource: &Resource) -> Vec<(ResourceKind, String)> {
    let mut needs = Vec::new();
    match resource.kind {
        ResourceKind::Cluster => {
            needs.push((ResourceKind::Endpoints, resource.name.to_string()));
            let cluster = Cluster::decode(resource.body.clone()).unwrap_or_default();
            needs.extend(cluster.typed_extension_protocol_options.values().filter_map(credential));
            let matched =
                cluster.transport_socket_matches.into_iter().filter_map(|each| each.transport_socket);
            let sockets = matched.chain(cluster.transport_socket);
            let contexts = sockets.filter_map(|socket| tls::<UpstreamTlsContext>(socket)?.common_tls_context);
            needs.extend(contexts.flat_map(secrets));
        }
        ResourceKind::Listener => {
            let listener = Listener::decode(resource.body.clone()).unwrap_or_default();
            for chain in listener.filter_chains.into_iter().chain(listener.default_filter_chain) {
                for filter in chain.filters {
                    match filter.config_type {
                        Some(filter::ConfigType::TypedConfig(any)) => {
                            needs.extend(unpack(&any).into_iter().flat_map(http))
                        }
                        Some(filter::ConfigType::ConfigDiscovery(_)) => {
                            needs.push((ResourceKind::Filter, filter.name))
                        }
                        None => {}
                    }
                }
                let context = chain.transport_socket.and_then(|socket| {
                    tls::<DownstreamTlsContext>(socket.clone())
                        .or_else(|| tls::<QuicDownstreamTransport>(socket)?.downstream_tls_context)
                });
                needs.extend(
                    context.and_then(|context| context.common_tls_context).into_iter().flat_map(secrets),
                );
            }
        }
        ResourceKind::Endpoints | ResourceKind::Secret | ResourceKind::Filter | ResourceKind::Routes => {}
    }
    needs.sort();
    needs.dedup();
    needs
}

fn unpack<M: Name + Default>(any: &Any) -> Option<M> {
    any.type_url.ends_with(&M::full_name()).then(|| M::decode(any.value.as_slice()).ok())?
}

fn tls<M: Name + Default>(socket: TransportSocket) -> Option<M> {
    let transport_socket::ConfigType::TypedConfig(any) = socket.config_type?;
    unpack(&any).or_else(|| tls(unpack::<ProxyProtocolUpstreamTransport>(&any)?.transport_socket?))
}

/// The secret that a cluster's filter injects.
fn credential(options: &Any) -> Option<(ResourceKind, String)> {
    unpack::<HttpProtocolOptions>(options)?.http_filters.into_iter().find_map(|filter| {
        let http_filter::ConfigType::TypedConfig(any) = filter.config_type? else { return None };
        let source = unpack::<CredentialInjector>(&any)?.credential?.typed_config?;
        Some((ResourceKind::Secret, unpack::<Generic>(&source)?.credential?.name))
    })
}

fn http(manager: HttpConnectionManager) -> impl Iterator<Item = (ResourceKind, String)> {
    let routes = match manager.route_specifier {
        Some(RouteSpecifier::Rds(rds)) => Some((ResourceKind::Routes, rds.route_config_name)),
        _ => None,
    };
    let discovered = (manager.http_filters.into_iter())
        .filter(|filter| matches!(filter.config_type, Some(http_filter::ConfigType::ConfigDiscovery(_))));
    discovered.map(|filter| (ResourceKind::Filter, filter.name)).chain(routes)
}

fn secrets(context: CommonTlsContext) -> impl Iterator<Item = (ResourceKind, String)> {
    let authority = match context.validation_context_type {
        Some(ValidationContextType::ValidationContextSdsSecretConfig(secret)) => Some(secret),
        Some(ValidationContextType::CombinedValidationContext(both)) => {
            both.validation_context_sds_secret_config
        }
        _ => None,
    };
    let secrets = context.tls_certificate_sds_secret_configs.into_iter().chain(authority);
    secrets.map(|secret| (ResourceKind::Secret, secret.name))
}
