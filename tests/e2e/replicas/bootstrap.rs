//! `berth bootstrap` as an operator meets it.

use std::os::unix::fs::MetadataExt;

use berth_testbed::{Bed, NAMESPACE};

use super::stream::credentials_in;

#[test]
fn bootstrap_keeps_good_credentials_private_and_explains_each_mistake() {
    Bed::run(async |bed| {
        bed.start_replicas(1).await;
        let envoy = bed.add_envoy();
        bed.bootstrap(&envoy, "berth:0").await;
        let first = credentials_in(envoy.directory());
        assert_eq!(envoy.directory().join("tls.key").metadata().unwrap().mode() & 0o777, 0o600);
        let printed = bed.bootstrap(&envoy, "berth:0").await;
        assert_eq!(credentials_in(envoy.directory()), first);
        assert!(!printed.to_string().contains("PRIVATE KEY"));
        bed.bootstrap(&envoy, "berth:1").await;
        assert_ne!(credentials_in(envoy.directory()), first);

        let dir = envoy.directory().display().to_string();
        let good = [
            ("namespace", NAMESPACE),
            ("fleet", "berth:0"),
            ("pod", "a"),
            ("xds", "127.0.0.1:1"),
            ("dir", &dir),
        ];
        for (flag, value, complaint) in [
            ("namespace", "default", "there is no Secret default/berth-ca"),
            ("fleet", "berth", "CLASS:INDEX, CLASS:edge, or NAMESPACE/GATEWAY"),
            ("pod", "a/b", "lower-case letters"),
            ("xds", "berth", "must be HOST:PORT"),
            ("dir", &format!("{dir}/{}", "d".repeat(100)), "set --admin-socket"),
            ("dir", &format!("{dir}/ca.crt/d"), "cannot write"),
        ] {
            let flags =
                good.map(|(name, usual)| format!("--{name}={}", if name == flag { value } else { usual }));
            let output = tokio::process::Command::from(bed.berth())
                .arg("bootstrap")
                .args(flags)
                .output()
                .await
                .unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(
                !output.status.success() && output.stdout.is_empty() && said.contains(complaint),
                "{said}"
            );
        }
    });
}
