//! Whom an Envoy that was started from Berth's bootstrap takes for a replica.

use std::fs;

use berth::translate::envoy::bootstrap::{self, Bootstrap, SERVER_NAME};
use berth_testbed::{Authority, Backend, Bed, ensure, eventually};

#[test]
fn envoy_checks_the_replicas_name_and_follows_its_credentials_without_a_restart() {
    Bed::options().without_api_server().run(async |bed| {
        let (old, new, envoy) = (Authority::new("old"), Authority::new("new"), bed.add_envoy());
        let mut replicas = Vec::new();
        for (authority, name) in [(&old, "other.example"), (&new, SERVER_NAME)] {
            let server = bed.start_backend(name).await;
            server.serve_tls(&authority.issue(&[name]), Some(&authority.pem())).await;
            replicas.push((server.ip.to_string(), Backend::TLS_PORT));
        }
        let dir = envoy.directory();
        // As the kubelet does it: each file is a link through one that is swapped.
        let mount = |version: &str, authority: &Authority| {
            let certificate = authority.issue(&["envoy"]);
            fs::create_dir(dir.join(version)).unwrap();
            for (file, pem) in
                [("tls.crt", certificate.pem), ("tls.key", certificate.key_pem), ("ca.crt", authority.pem())]
            {
                fs::write(dir.join(version).join(file), pem).unwrap();
                if !dir.join(file).is_symlink() {
                    std::os::unix::fs::symlink(format!("..data/{file}"), dir.join(file)).unwrap();
                }
            }
            std::os::unix::fs::symlink(version, dir.join("..next")).unwrap();
            fs::rename(dir.join("..next"), dir.join("..data")).unwrap();
        };
        mount("..1", &old);
        let settings = Bootstrap::new("berth:0".parse().unwrap(), Some("envoy".into()), replicas, dir);
        bootstrap::files(&settings).iter().for_each(|(name, text)| fs::write(dir.join(name), text).unwrap());
        envoy.start(&bootstrap::render(&settings), &[]).await;

        let counted = async |stat: &str| {
            eventually(stat, async || {
                ensure!(envoy.stat(&format!("cluster.berth_xds.{stat}")).await > 0);
                Ok(())
            })
            .await;
        };
        counted("ssl.fail_verify_san").await;
        counted("ssl.fail_verify_error").await;
        assert_eq!(envoy.stat("cluster.berth_xds.ssl.handshake").await, 0);

        mount("..2", &new);
        // The server speaks only once it has accepted the Envoy's new certificate.
        counted("upstream_cx_rx_bytes_total").await;
        assert!(envoy.stat("cluster.berth_xds.ssl.handshake").await > 0);
    });
}
