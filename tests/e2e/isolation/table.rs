//! Runs a table of bad inputs beside a bystander.

use berth_testbed::{Bed, Value};

use super::bystander::Bystander;

pub(crate) struct Case {
    pub name: &'static str,
    pub bad: Value,
    /// The same object, fixed.
    pub good: Value,
    /// The kind and key of the object whose status tells of it.
    pub told: (&'static str, &'static str),
    pub reason: &'static str,
    /// What the message must have: the field and the cause.
    pub words: Vec<&'static str>,
}

/// The conditions of an object, of its listeners and of its parents, if all are of its present generation.
fn conditions(object: &Value) -> Vec<&Value> {
    let status = &object["status"];
    let parts = ["listeners", "parents", "ancestors"]
        .into_iter()
        .filter_map(|list| status[list].as_array())
        .flatten();
    let all: Vec<&Value> =
        parts.chain([status]).filter_map(|part| part["conditions"].as_array()).flatten().collect();
    let is_current =
        all.iter().all(|condition| condition["observedGeneration"] == object["metadata"]["generation"]);
    if is_current { all } else { Vec::new() }
}

fn is_healthy(object: &Value) -> bool {
    let is_good = |condition: &&Value| match condition["type"].as_str().unwrap() {
        "Conflicted" | "PartiallyInvalid" => condition["status"] == "False",
        _ => condition["status"] == "True",
    };
    let conditions = conditions(object);
    !conditions.is_empty() && conditions.iter().all(is_good)
}

/// Waits for a condition, anywhere in an object's status, with this reason and these words in its message.
pub(crate) async fn told(bed: &Bed, (kind, key): (&str, &str), reason: &str, words: &[&str]) {
    let tells = |condition: &&Value| {
        condition["reason"] == reason
            && words.iter().all(|word| condition["message"].as_str().unwrap().contains(word))
    };
    bed.until(kind, key, &format!("{reason} with {words:?}"), |object| conditions(object).iter().any(tells))
        .await;
}

pub(crate) async fn healthy(bed: &Bed, (kind, key): (&str, &str)) {
    bed.until(kind, key, "a status with no fault", is_healthy).await;
}

pub(crate) async fn run(bed: &Bed, bystander: &mut Bystander<'_>, cases: Vec<Case>) {
    for case in cases {
        println!("{}", case.name);
        bed.apply(&case.bad).await;
        told(bed, case.told, case.reason, &case.words).await;
        bystander.edit_lands().await;
        bystander.fresh_envoy_serves().await;
        bed.apply(&case.good).await;
        healthy(bed, case.told).await;
        bystander.assert_no_rejection_or_panic(case.name).await;
    }
}
