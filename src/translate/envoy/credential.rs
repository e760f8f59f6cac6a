//! Has a cluster add a credential to each request that it sends.
//!
//! The value travels through SDS, so Envoy's own dump hides it, and a rotation changes no cluster.

use envoy_types::pb::envoy::{
    config::{
        cluster::v3::Cluster,
        core::v3::{DataSource, TypedExtensionConfig, data_source},
    },
    extensions::{
        filters::http::credential_injector::v3::CredentialInjector,
        http::injected_credentials::generic::v3::Generic,
        transport_sockets::tls::v3::{GenericSecret, secret},
    },
};

use super::{canonical, codec, proto::http_filter, resource::Resource, scope::Scope, tls};
use crate::{api::secret::text::unmarked, translate::model::route_filter::Credential};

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
    let filter = http_filter("envoy.filters.http.credential_injector", canonical::pack(&injector));
    codec::add_filter(cluster, filter);
}

pub(super) fn secret(scope: Scope, credential: &Credential) -> Resource {
    let specifier =
        Some(data_source::Specifier::InlineBytes(unmarked(&credential.value.0).trim_ascii().to_vec()));
    let value =
        GenericSecret { secret: Some(DataSource { specifier, ..Default::default() }), ..Default::default() };
    tls::resource(&secret_name(scope, credential), secret::Type::GenericSecret(value))
}
