//! The port record when tenants tamper with it, and through backup and restore.

use berth_testbed::{Bed, CONTROLLER, NAMESPACE, Record, Value, gateway, json};

use crate::stable_ports::{Residents, delete, place, range, restart_all};

pub(crate) fn wish(class: &str, fleet: &str, port: u16) -> String {
    format!("v1 controller={CONTROLLER} class={class} TCP/80={fleet},{port},granted")
}

/// A Gateway of the class `berth` on port 80 that comes with this record in its annotation.
pub(crate) fn annotated(key: &str, record: &str) -> Value {
    let mut gateway = gateway(key, "berth", &[80]);
    gateway["metadata"]["annotations"] = json!({Record::ANNOTATION: record});
    gateway
}

async fn annotate(bed: &Bed, key: &str, value: Value) {
    bed.patch("Gateway", key, json!({"metadata": {"annotations": {Record::ANNOTATION: value}}})).await;
}

#[test]
fn a_forged_annotation_takes_nothing_and_a_lost_record_comes_back() {
    Bed::run(async |bed| {
        bed.class("berth", range(19000, 20999)).await;
        bed.class("other", json!({})).await;
        bed.start_replicas(2).await;
        bed.tenant("a/web", "berth").await;
        bed.tenant("b/web", "berth").await;
        let envoy = bed.start_envoy("berth:0").await;
        let residents = Residents::new(bed, &envoy, &["a/web", "b/web"]).await;
        let taken = [bed.record("a/web").await.tcp(80).port, bed.record("b/web").await.tcp(80).port];
        let mut free = (20000..).filter(|port| !taken.contains(port));

        let port = free.next().unwrap();
        bed.apply(annotated("honest/web", &wish("berth", "berth:0", port))).await;
        assert_eq!(bed.record("honest/web").await.tcp(80).port, port, "a wish for a free port is granted");

        let forgeries = [
            ("copied", wish("berth", "berth:0", taken[0])),
            ("reserved", wish("berth", "berth:0", 19003)),
            ("out-of-range", wish("berth", "berth:0", 443)),
            ("other-class", wish("other", "other:0", 20500)),
            ("other-fleet", wish("berth", "other:0", 20501)),
            ("dedicated-fleet", wish("berth", "a/web", 20502)),
            ("rubbish", "v1 \u{1f4a5} TCP/80=,,".to_owned()),
            ("huge", wish("berth", "berth:0", taken[1]) + &" TCP/81=berth:0,20503,granted".repeat(5000)),
        ];
        for (name, forgery) in forgeries {
            let key = format!("mallory/{name}");
            bed.apply(annotated(&key, &forgery)).await;
            let record = place(bed, &key).await.record;
            let claim = record.tcp(80);
            assert_eq!((claim.fleet.as_str(), record.claims.len()), ("berth:0", 1), "{name}");
            assert!(
                (19010..=20999).contains(&claim.port) && !taken.contains(&claim.port),
                "{name}: {claim:?}"
            );
        }
        residents.assert_unmoved(bed, "new Gateways with forged annotations").await;

        annotate(bed, "a/web", json!(wish("berth", "berth:0", free.next().unwrap()))).await;
        annotate(bed, "b/web", json!(wish("berth", "berth:0", taken[0]))).await;
        residents.assert_unmoved(bed, "editing the annotations").await;

        // From here on, a port that was chosen again could not come out the same.
        bed.class("berth", range(21000, 21999)).await;
        annotate(bed, "a/web", Value::Null).await;
        residents.assert_unmoved(bed, "stripping an annotation").await;

        bed.patch_status("Gateway", "a/web", json!({"conditions": [], "listeners": [], "addresses": []}))
            .await;
        residents.assert_unmoved(bed, "wiping a status").await;

        // With no replica to repair one copy before the other goes, only the Service is left.
        bed.replicas().iter().for_each(|replica| replica.pause());
        annotate(bed, "b/web", json!(wish("berth", "berth:0", taken[0]))).await;
        bed.patch_status("Gateway", "b/web", json!({"conditions": []})).await;
        restart_all(bed, delete).await;
        residents
            .assert_unmoved(bed, "wiping a status, forging its annotation and deleting every cache")
            .await;
    });
}

#[test]
fn a_restored_gateway_recovers_its_port_from_its_service_which_meanwhile_holds_it() {
    Bed::run(async |bed| {
        bed.class("berth", range(20000, 20000)).await;
        let replica = bed.start_replicas(1).await.remove(0);
        bed.tenant("a/web", "berth").await;
        let envoy = bed.start_envoy("berth:0").await;
        let before = place(bed, "a/web").await;
        let service = bed.service("a/web").await["metadata"]["name"].as_str().unwrap().to_owned();

        // As a restore leaves things halfway: the Service is back, with no Gateway and no cache.
        replica.kill();
        delete(replica.cache_directory());
        bed.patch("Gateway", "a/web", json!({"metadata": {"finalizers": null}})).await;
        bed.delete("Gateway", "a/web").await;
        bed.class("berth", range(20000, 29999)).await;
        replica.start().await;

        bed.apply(annotated("mallory/web", &wish("berth", "berth:0", 20000))).await;
        assert_ne!(place(bed, "mallory/web").await.record.tcp(80).port, 20000);

        bed.apply(gateway("a/web", "berth", &[80])).await;
        assert_eq!(place(bed, "a/web").await, before);
        envoy.request(20000).reaches("a/web").await;

        // One whose Gateway never returns goes after the grace period.
        replica.kill();
        bed.patch("Gateway", "a/web", json!({"metadata": {"finalizers": null}})).await;
        bed.delete("Gateway", "a/web").await;
        replica.flag("--orphan-grace=2s").start().await;
        bed.gone("Service", &format!("{NAMESPACE}/{service}")).await;
        bed.service("mallory/web").await;
    });
}
