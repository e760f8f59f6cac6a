//! A tenant that writes whatever the API server will take.

use std::collections::BTreeMap;

use berth_testbed::{Authority, Backend, Bed, Value};

use super::{bystander::Bystander, junk, mutation::Mutator};

const EDITS: u64 = 600;
const EDITS_PER_JUNK: u64 = 8;
const EDITS_BETWEEN_FRESH_ENVOYS: u64 = 150;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn key_of(object: &Value) -> String {
    format!("mallory/{}", object["metadata"]["name"].as_str().unwrap())
}

fn spec_schema(definitions: &[Value], object: &Value) -> Value {
    let definition = definitions.iter().find(|it| it["spec"]["names"]["kind"] == object["kind"]).unwrap();
    let is_used = |version: &&Value| {
        object["apiVersion"].as_str().unwrap().ends_with(&format!("/{}", version["name"].as_str().unwrap()))
    };
    let version = definition["spec"]["versions"].as_array().unwrap().iter().find(is_used).unwrap();
    version["schema"]["openAPIV3Schema"]["properties"]["spec"].clone()
}

/// Writes into a part of an object that no schema of a spec reaches, and says which if the API server took it.
async fn write_junk(bed: &Bed, random: &mut fastrand::Rng, object: &Value) -> Option<&'static str> {
    let [kind, api_version] = ["kind", "apiVersion"].map(|field| object[field].as_str().unwrap());
    let value = random.choice(junk::values()).unwrap();
    let (part, key, patch) = match (random.u8(..3), kind) {
        (0, _) => ("junk in status", key_of(object) + "/status", junk::status(random)),
        (1, "SecurityPolicy") => {
            ("junk in a spec", key_of(object), format!(r#"{{"spec": {{"junk": {value}}}}}"#))
        }
        (1, "ClientTrafficPolicy") => {
            let spec = format!(r#"{{"tls": {{"clientValidation": {{"junk": {value}}}}}}}"#);
            ("junk in a spec", key_of(object), format!(r#"{{"spec": {spec}}}"#))
        }
        (1, "EnvoyProxy") => {
            let kubernetes = format!(r#"{{"envoyService": {{"patch": {{"value": {{"junk": {value}}}}}}}}}"#);
            (
                "junk in a spec",
                key_of(object),
                format!(r#"{{"spec": {{"provider": {{"kubernetes": {kubernetes}}}}}}}"#),
            )
        }
        _ => ("junk in metadata", key_of(object), junk::metadata(random, api_version)),
    };
    bed.try_patch_text(kind, &key, &patch).await.ok().map(|()| part)
}

/// `./dev fuzz` makes it a long run, through `BERTH_GENERATOR_SEED` and `BERTH_GENERATOR_EDITS`.
#[test]
fn no_object_that_the_schemas_allow_panics_berth_is_rejected_by_envoy_or_changes_a_byte_of_anothers() {
    Bed::run(async |bed| {
        let (seed, edits) = (setting("BERTH_GENERATOR_SEED", 1), setting("BERTH_GENERATOR_EDITS", EDITS));
        let mut bystander = Bystander::start(bed).await;
        let resources = bystander.resources().await;
        let (authority, backend) = (Authority::new("test"), bed.start_backend("mallory/web").await);
        let referents = [
            Backend::service("mallory/web"),
            Backend::endpoint_slice("mallory/web", &[&backend]),
            authority.issue(&["example.invalid"]).secret("mallory/tls"),
            authority.config_map("mallory/ca"),
        ];
        let starts: Vec<Value> = serde_saphyr::from_multiple(include_str!("generated.yaml")).unwrap();
        for object in referents.iter().chain(&starts) {
            bed.apply(object).await;
        }
        bed.programmed("mallory/web").await;
        let definitions = bed.list("CustomResourceDefinition").await;
        let schemas: Vec<Value> = starts.iter().map(|object| spec_schema(&definitions, object)).collect();

        let (mut mutator, mut objects) = (Mutator::new(seed), starts.clone());
        let mut accepted: BTreeMap<String, u64> = BTreeMap::new();
        let sent = bystander.replica.metric("berth_xds_resources_sent_total").await;
        for edit in 1..=edits {
            let index = mutator.random.usize(..objects.len());
            let mut next = objects[index].clone();
            match mutator.random.u8(..20) {
                0 => {
                    let referent = mutator.random.choice(&referents).unwrap();
                    let (kind, key) = (referent["kind"].as_str().unwrap(), key_of(referent));
                    if bed.exists(kind, &key).await {
                        bed.delete(kind, &key).await
                    } else {
                        drop(bed.apply(referent).await)
                    }
                }
                1 | 2 => next = starts[index].clone(),
                _ => mutator.mutate("spec", &mut next["spec"], &schemas[index]),
            }
            if next != objects[index] && bed.try_apply(&next).await.is_ok() {
                *accepted.entry(next["kind"].as_str().unwrap().to_owned()).or_default() += 1;
                bystander
                    .assert_no_rejection_or_panic(&format!("seed {seed}, at or before edit {edit}: {next}"))
                    .await;
                objects[index] = next;
            }
            if edit % EDITS_BETWEEN_FRESH_ENVOYS == 0 {
                bystander.fresh_envoy_serves().await;
                assert_eq!(bystander.resources().await, resources, "seed {seed}, edit {edit}");
            }
        }

        let effective = accepted.values().sum::<u64>();
        // Last, since the bed cannot parse such an object again.
        let free_form = ["SecurityPolicy", "ClientTrafficPolicy", "EnvoyProxy"];
        let mut targets: Vec<&Value> = referents.iter().chain(&starts).collect();
        targets.extend(
            starts
                .iter()
                .filter(|object| free_form.iter().any(|kind| object["kind"] == *kind))
                .cycle()
                .take(16),
        );
        for _ in 0..edits / EDITS_PER_JUNK {
            let target = mutator.random.choice(&targets).unwrap();
            if let Some(part) = write_junk(bed, &mut mutator.random, target).await {
                *accepted.entry(part.to_owned()).or_default() += 1;
            }
        }
        assert_eq!(bystander.resources().await, resources, "seed {seed}");
        bystander.edit_lands().await;
        let sent = bystander.replica.metric("berth_xds_resources_sent_total").await - sent;
        bystander.assert_no_rejection_or_panic(&format!("seed {seed}")).await;
        bystander.replica.restart().await;
        bed.leader().await;
        println!(
            "seed {seed}: of {edits} edits the API server took {accepted:?}, and Envoys were sent {sent} resources"
        );
        assert!(
            starts.iter().all(|object| accepted.contains_key(object["kind"].as_str().unwrap())),
            "a kind was never edited"
        );
        assert!(effective > edits / 3 && sent > edits / 10, "too few edits had any effect");
        let parts = ["junk in a spec", "junk in metadata", "junk in status"];
        assert!(parts.iter().all(|part| accepted.contains_key(*part)), "a sort of junk was never stored");
        bystander.edit_lands().await;
        bystander.assert_unharmed().await;
    });
}
