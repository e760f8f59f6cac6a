//! What the API server stores and a careless parser does not survive: depth, size, odd numbers, odd metadata and
//! odd status. These are merge patches in text, since no `Value` could hold some of them.

use berth_testbed::{Value, json};
use fastrand::Rng;

/// Just within the API server's limit of 10,000, which counts the levels around it too.
pub(crate) const DEEPEST: usize = 9_980;
/// Later than the last instant that `k8s-openapi` can hold.
const LATE: [&str; 2] = ["9999-12-31T23:59:59Z", "9999-12-31T00:00:00+01:00"];

pub(crate) fn nested(name: &str, depth: usize) -> String {
    format!("{}{{}}{}", format!("{{\"{name}\":").repeat(depth), "}".repeat(depth))
}

/// Values for a field whose schema takes anything.
pub(crate) fn values() -> Vec<String> {
    vec![
        nested("a", 130),
        nested("a", DEEPEST),
        format!("{}{}", "[".repeat(DEEPEST), "]".repeat(DEEPEST)),
        json!(vec![0; 150_000]).to_string(),
        json!("<".repeat(100_000)).to_string(),
        r#"{"$serde_json::private::RawValue": 1}"#.to_owned(),
        r#"[1e308, -1e308, 5e-324, 18446744073709551616, -9223372036854775808, -0.0]"#.to_owned(),
        r#"{"\ud800": "\udc00\u0000", "": null}"#.to_owned(),
    ]
}

/// Any object can be given these, by whoever may edit it.
pub(crate) fn managed_fields(api_version: &str, depth: usize, time: &str) -> String {
    let fields = nested("f:a", depth);
    format!(
        r#"{{"metadata": {{"managedFields": [{{"manager": "junk", "operation": "Update", "apiVersion": "{api_version}",
            "time": "{time}", "fieldsType": "FieldsV1", "fieldsV1": {fields}}}]}}}}"#
    )
}

pub(crate) fn worst_managed_fields(api_version: &str) -> String {
    managed_fields(api_version, 1_000, LATE[0])
}

pub(crate) fn metadata(random: &mut Rng, api_version: &str) -> String {
    let metadata = match random.u8(..6) {
        0 | 1 => {
            let depth = random.choice([1, 70, 130, 1_000]).unwrap();
            return managed_fields(api_version, depth, random.choice(LATE).unwrap());
        }
        2 => {
            json!({"annotations": {"a": "<".repeat(200_000), "berth.dev/ports": "v1 \0", "berth.dev/fleet": "berth:0"}})
        }
        3 => {
            let labels = (0..2_000).map(|number| (format!("l{number}"), json!("")));
            json!({"labels": Value::Object(labels.chain([("berth.dev/fleet".into(), json!("berth-0"))]).collect())})
        }
        4 => json!({"ownerReferences": [{"apiVersion": "a/b", "kind": "\0", "name": "💥", "uid": "-"}]}),
        _ => json!({"annotations": null, "labels": null, "ownerReferences": null, "managedFields": [{}]}),
    };
    json!({"metadata": metadata}).to_string()
}

/// A status for any kind, which keeps only the fields that it has. It is as full as the schemas allow.
pub(crate) fn status(random: &mut Rng) -> String {
    let (time, controller) = (
        random.choice([LATE[0], "0001-01-01T00:00:00Z"]).unwrap(),
        random.choice([berth_testbed::CONTROLLER, "example.invalid/other"]).unwrap(),
    );
    let condition = |kind: &str, message: String| {
        json!({
            "type": kind, "status": "Unknown", "reason": "A", "message": message,
            "observedGeneration": i64::MAX, "lastTransitionTime": time,
        })
    };
    let kinds = ["Accepted", "Programmed", "ResolvedRefs", "A", "B", "C", "D", "E"];
    let conditions: Vec<Value> = kinds.map(|kind| condition(kind, "\0<💥".repeat(100))).into();
    let entries = |field: &str, count: usize| -> Value {
        let name = |number| if number == 0 { "web".to_owned() } else { format!("gateway-{number}") };
        let entry = |number| json!({field: {"name": name(number)}, "controllerName": controller, "conditions": conditions});
        (0..count).map(entry).collect()
    };
    let listener =
        json!({"name": "http", "attachedRoutes": i32::MIN, "supportedKinds": [], "conditions": conditions});
    json!({"status": {
        "conditions": conditions, "listeners": [listener], "addresses": [{"type": "example.invalid/a", "value": "\0"}],
        "parents": entries("parentRef", 32), "ancestors": entries("ancestorRef", 16),
    }})
    .to_string()
}
