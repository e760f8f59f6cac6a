//! TLS with peers that Envoy's own defaults refuse.

use std::sync::Arc;

use berth_testbed::{Authority, Result, eventually, gateway, json};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Tenant, only, rule};

const HOST: &str = "example.com";

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
pub(super) async fn peers_may_have_only_p384_and_an_ed25519_key(tenant: &Tenant<'_>) {
    let provider =
        Arc::new(CryptoProvider { kx_groups: vec![ring::kx_group::SECP384R1], ..ring::default_provider() });
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let own = rcgen::CertificateParams::new([HOST.into()]).unwrap().self_signed(&key).unwrap();
    let server = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let server = server.unwrap().with_no_client_auth().with_single_cert(vec![own.der().clone()], key);
    let (acceptor, ip) = (TlsAcceptor::from(Arc::new(server.unwrap())), tenant.bed.ip());
    let listener = TcpListener::bind((ip, 0)).await.unwrap();
    tenant.service_at("strict", "https", listener.local_addr().unwrap().port()).await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _: Result<()> = async {
                let mut stream = acceptor.accept(stream).await?;
                stream.read_buf(&mut Vec::with_capacity(4096)).await?;
                Ok(stream.write_all(b"HTTP/1.1 204 -\r\nconnection: close\r\n\r\n").await?)
            }
            .await;
        }
    });

    let (authority, metadata) =
        (Authority::new("own"), json!({"namespace": tenant.namespace, "name": "strict"}));
    let issued = authority.issue(&[HOST]);
    let mut web = gateway(&tenant.key("web"), "berth", &[80]);
    let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "strict"}]}});
    web["spec"]["listeners"].as_array_mut().unwrap().push(https);
    let validation = json!({"hostname": HOST, "caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "strict"}]});
    let spec =
        json!({"targetRefs": [{"group": "", "kind": "Service", "name": "strict"}], "validation": validation});
    for object in [
        issued.secret(&tenant.key("strict")),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": own.pem()}}),
        json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "BackendTLSPolicy", "metadata": metadata, "spec": spec}),
        web,
    ] {
        tenant.objects.apply(object).await;
    }
    tenant.rules(vec![rule("strict", only("strict"), json!({}))]).await;
    tenant.get("/strict").answers(204).await;

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::from_pem_slice(authority.pem().as_bytes()));
    let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let connector = TlsConnector::from(Arc::new(client.with_root_certificates(roots).with_no_client_auth()));
    let address = tenant.site.bystander.envoy.address(tenant.bed.target_port(&tenant.key("web"), 443).await);
    eventually("a handshake on P-384", async || {
        connector.connect(HOST.try_into()?, TcpStream::connect(address).await?).await?;
        Ok(())
    })
    .await;
}
