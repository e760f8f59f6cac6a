//! Has a cluster add a credential to each request that it sends.
//!
//! The value travels through SDS, so Envoy's own dump hides it, and a rotation changes no cluster.

use envoy_types::pb::envoy::{
    config::{
        cluster::v3::Cluster,
        core::v3::{DataSource, TypedExtensionConfig, data_source},
    },
    extensions::{
        filters::http::{credential_injector::v3::CredentialInjector, upstream_codec::v3::UpstreamCodec},
        http::injected_credentials::generic::v3::Generic,
        transport_sockets::tls::v3::{GenericSecret, secret},
        upstreams::http::v3::{
            HttpProtocolOptions,
            http_protocol_options::{
                ExplicitHttpConfig, UpstreamProtocolOptions, explicit_http_config::ProtocolConfig,
            },
        },
    },
};
use prost::{Message, Name};

use super::{canonical, proto::http_filter, resource::Resource, scope::Scope, tls};
use crate::translate::model::route_filter::Credential;

fn secret_name(scope: Scope, credential: &Credential) -> String {
    scope.name(format_args!("credential/{}", credential.name))
}

/// To be called once the cluster's protocol is settled.
pub(super) fn inject(scope: Scope, credential: &Credential, cluster: &mut Cluster) {
    let source = Generic {
        credential: Some(tls::sds(secret_name(scope, credential))),
        header: credential.header.clone(),
        ..Default::default()
    };
    let injector = CredentialInjector {
        overwrite: credential.overwrites,
        allow_request_without_credential: false,
        credential: Some(TypedExtensionConfig {
            name: "envoy.http.injected_credentials.generic".into(),
            typed_config: Some(canonical::pack(&source)),
        }),
    };
    let packed =
        cluster.typed_extension_protocol_options.entry(HttpProtocolOptions::full_name()).or_default();
    let mut options = HttpProtocolOptions::decode(&packed.value[..]).unwrap_or_default();
    let protocol_config = Some(ProtocolConfig::HttpProtocolOptions(Default::default()));
    let http1 = UpstreamProtocolOptions::ExplicitHttpConfig(ExplicitHttpConfig { protocol_config });
    options.upstream_protocol_options.get_or_insert(http1);
    if options.http_filters.is_empty() {
        let codec = canonical::pack(&UpstreamCodec::default());
        options.http_filters.push(http_filter("envoy.filters.http.upstream_codec", codec));
    }
    let filter = http_filter("envoy.filters.http.credential_injector", canonical::pack(&injector));
    options.http_filters.insert(0, filter);
    *packed = canonical::pack(&options);
}

pub(super) fn secret(scope: Scope, credential: &Credential) -> Resource {
    let specifier = Some(data_source::Specifier::InlineBytes(credential.value.0.trim_ascii().to_vec()));
    let value =
        GenericSecret { secret: Some(DataSource { specifier, ..Default::default() }), ..Default::default() };
    tls::resource(&secret_name(scope, credential), secret::Type::GenericSecret(value))
}
