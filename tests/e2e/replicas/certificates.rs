//! The CA's life: made once, rotated, replaced by the operator's own, deleted and revoked.

use base64::{Engine, prelude::BASE64_STANDARD};
use berth::replica::pki::{ROTATE_ANNOTATION, SECRET_NAME};
use berth_testbed::{Bed, Envoy, Load, NAMESPACE, Value, ensure, eventually, json};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{
    GATEWAY, change_route, own, serve_one_gateway,
    stream::{Connection, credentials_in},
};

async fn request_rotation(bed: &Bed, how: &str) {
    bed.patch("Secret", &own(SECRET_NAME), json!({"metadata": {"annotations": {ROTATE_ANNOTATION: how}}}))
        .await;
}

async fn ca(bed: &Bed) -> Value {
    bed.get("Secret", &own(SECRET_NAME)).await["data"].clone()
}

/// Waits until a CA other than `old` is the only one.
async fn rotated_from(bed: &Bed, old: &Value) {
    bed.until("Secret", &own(SECRET_NAME), "the rotation to end", |secret| {
        let data = &secret["data"];
        data["tls.crt"] != old["tls.crt"] && data["previous.crt"].is_null()
    })
    .await;
}

/// `berth bootstrap --refresh-every`, which runs until the result is dropped.
fn keep_fresh(bed: &Bed, envoy: &Envoy) -> tokio::process::Child {
    let mut command = tokio::process::Command::from(bed.berth());
    command.args(["bootstrap", "--namespace", NAMESPACE, "--fleet=berth:0", "--pod", &envoy.name]);
    command.args(["--xds=127.0.0.1:1", "--refresh-every=1s", "--dir"]).arg(envoy.directory());
    let quiet = std::process::Stdio::null;
    command.stdout(quiet()).stderr(quiet()).kill_on_drop(true).spawn().expect("berth can be run")
}

/// Waits until the Envoy has no stream, though it keeps trying.
async fn is_locked_out(bed: &Bed, envoy: &Envoy) {
    let attempts = async || envoy.stat("cluster.berth_xds.ssl.fail_verify_error").await;
    eventually(&format!("{} to be locked out", envoy.name), async || {
        ensure!(attempts().await >= 3 && bed.try_server_of(envoy).await.is_err());
        Ok(())
    })
    .await;
}

#[test]
fn the_ca_rotates_under_load_with_no_restart_and_the_old_one_is_then_refused() {
    // Replicas' own certificates are renewed several times meanwhile.
    Bed::options().flag("--ca-overlap=8s").flag("--certificate-lifetime=12s").run(async |bed| {
        let replicas = bed.start_replicas(3).await;
        let creations =
            bed.writes().into_iter().filter(|write| write.key == own(SECRET_NAME) && write.code < 300);
        assert_eq!(creations.count(), 1);
        let (envoy, port) = serve_one_gateway(bed).await;
        let (_refresher, neglected) = (keep_fresh(bed, &envoy), bed.start_envoy("berth:0").await);
        let (old, old_credentials) = (ca(bed).await, credentials_in(envoy.directory()));
        let mut load = Load::default();
        load.add(envoy.request(port), &[GATEWAY]);
        load.add(neglected.request(port), &[GATEWAY]);

        request_rotation(bed, "start").await;
        for step in ["next.crt", "previous.crt"] {
            bed.until("Secret", &own(SECRET_NAME), step, |secret| !secret["data"][step].is_null()).await;
            // A restart forces new handshakes, of the Envoy and among the replicas, in the middle of each step.
            bed.server_of(&envoy).await.restart().await;
            change_route(bed, &envoy, port, step).await;
        }
        rotated_from(bed, &old).await;
        is_locked_out(bed, &neglected).await;
        change_route(bed, &envoy, port, "rotated").await;
        assert!(
            bed.get("Secret", &own(SECRET_NAME)).await["metadata"]["annotations"][ROTATE_ANNOTATION]
                .is_null()
        );

        let trust = credentials_in(envoy.directory()).trust;
        let old_credentials = berth::replica::pki::Credentials { trust, ..old_credentials };
        for replica in &replicas {
            if let Ok(connection) = Connection::open(replica.xds_address(), &old_credentials).await {
                let refusal = connection.subscribe("berth:0/old").await.unwrap_err();
                assert!(!refusal.message().contains("try the next"), "it got past the handshake: {refusal}");
            }
            assert!(!replica.log().contains("PRIVATE KEY"));
        }

        bed.bootstrap(&neglected, "berth:0").await;
        change_route(bed, &neglected, port, "caught up").await;
        // Reports still reach the leader, or a new Gateway would never be programmed.
        bed.tenant("team-b/web", "berth").await;
        bed.programmed("team-b/web").await;
        load.stop().await.assert_clean();
    });
}

/// As cert-manager writes it: an intermediate with its chain. A renewal keeps the name and changes the key.
async fn apply_intermediate(bed: &Bed) -> String {
    let params = |name: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
    };
    let key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).expect("ring has P-384");
    let root = CertifiedIssuer::self_signed(params("root"), key()).expect("it can sign");
    let ca = CertifiedIssuer::signed_by(params("intermediate"), key(), &root).expect("it can sign");
    let data =
        json!({"tls.crt": ca.pem() + &root.pem(), "tls.key": ca.key().serialize_pem(), "ca.crt": root.pem()});
    let metadata = json!({"namespace": NAMESPACE, "name": "given"});
    bed.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await;
    ca.pem()
}

#[test]
fn the_operators_own_ca_is_awaited_used_and_followed_with_overlap() {
    Bed::options().flag("--ca-secret=given").flag("--ca-overlap=4s").run(async |bed| {
        let replica = bed.add_replica();
        replica.spawn();
        replica.logged(&["Secret berth-system/given", "does not exist"]).await;
        assert!(!bed.exists("Secret", &own(SECRET_NAME)).await);

        let first = apply_intermediate(bed).await;
        let (envoy, port) = serve_one_gateway(bed).await;
        assert_eq!(credentials_in(envoy.directory()).trust, first, "and not its root");

        let (_refresher, old) = (keep_fresh(bed, &envoy), ca(bed).await);
        let second = apply_intermediate(bed).await;
        bed.until("Secret", &own(SECRET_NAME), "the overlap", |secret| {
            !secret["data"]["previous.crt"].is_null()
        })
        .await;
        replica.restart().await;
        change_route(bed, &envoy, port, "two CAs of one name").await;
        rotated_from(bed, &old).await;
        assert_eq!(ca(bed).await["tls.crt"], BASE64_STANDARD.encode(second));
        change_route(bed, &envoy, port, "rotated").await;
    });
}

#[test]
fn a_deleted_ca_comes_back_and_a_revoked_one_does_not() {
    Bed::run(async |bed| {
        bed.start_replicas(2).await;
        let (envoy, port) = serve_one_gateway(bed).await;
        let old = ca(bed).await;
        bed.delete("Secret", &own(SECRET_NAME)).await;
        bed.until("Secret", &own(SECRET_NAME), "its return", |secret| secret["data"] == old).await;

        request_rotation(bed, "revoke").await;
        rotated_from(bed, &old).await;
        is_locked_out(bed, &envoy).await;
        envoy.request(port).reaches(GATEWAY).await;
        bed.bootstrap(&envoy, "berth:0").await;
        change_route(bed, &envoy, port, "after the revocation").await;
    });
}
