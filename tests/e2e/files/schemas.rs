//! The schemas that `berth check` has of Gateway API's kinds, against the CRDs.

use berth::{api::Kind, tools::files::schema};
use berth_testbed::{Channel, Crds, Value, json};

/// These decide what is refused or defaulted, and must be the same.
const SAME: [&str; 10] = [
    "type",
    "default",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "maxProperties",
    "minimum",
    "maximum",
    "x-kubernetes-list-map-keys",
];

fn compare(ours: &Value, theirs: &Value, at: &str, differences: &mut Vec<String>) {
    let sorted = |list: &Value| {
        let mut items: Vec<_> = list.as_array().into_iter().flatten().map(Value::to_string).collect();
        items.sort();
        json!(items)
    };
    let facts = |schema: &Value| {
        let is_bound = |word: &&str| !(word.starts_with("min") && *word != "minimum" && schema[*word] == 0);
        let plain =
            SAME.map(|word| Some(word).filter(is_bound).map_or(Value::Null, |word| schema[word].clone()));
        let fields = json!(schema["properties"].as_object().map(|fields| fields.keys().collect::<Vec<_>>()));
        let is_set = schema["x-kubernetes-list-type"] == "set";
        json!([plain, sorted(&schema["enum"]), sorted(&schema["required"]), sorted(&fields), is_set])
    };
    if facts(ours) != facts(theirs) {
        differences.push(format!("{at}:\n  {}\n  {}", facts(ours), facts(theirs)));
    }
    for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
        compare(&ours["properties"][name], field, &format!("{at}.{name}"), differences);
    }
    if let Some(item) = theirs.get("items") {
        compare(&ours["items"], item, &format!("{at}[]"), differences);
    }
}

#[test]
fn every_field_default_and_bound_is_that_of_the_newest_crds() {
    let (mut differences, mut kinds) = (Vec::new(), 0);
    for file in Crds::gateway_api(Crds::NEWEST, Channel::Experimental).files() {
        let spec = &berth::tools::files::parse(&"crd".into(), &std::fs::read(file).unwrap()).unwrap()[0]
            .value["spec"];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let Some(kind) = Kind::named(&text(&spec["group"]), &text(&spec["names"]["kind"])) else { continue };
        kinds += 1;
        for version in spec["versions"].as_array().unwrap().iter().filter(|version| version["served"] == true)
        {
            let name = text(&version["name"]);
            assert!(schema::versions(kind).any(|known| known == name), "{kind:?} {name}");
            let (ours, theirs) =
                (schema::gateway_api::schema(kind, &name), &version["schema"]["openAPIV3Schema"]);
            let at = format!("{kind:?} {name} spec");
            compare(&ours["properties"]["spec"], &theirs["properties"]["spec"], &at, &mut differences);
        }
    }
    assert_eq!(kinds, Kind::ALL.iter().filter(|kind| kind.group() == Kind::Gateway.group()).count());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
