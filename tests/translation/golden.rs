//! Each `cases/NAME.yaml` must give the status and the Envoy resources in `cases/NAME.expected.yaml`.
//!
//! `UPDATE_GOLDEN=1 cargo test --test translation golden` rewrites those; read the difference before you commit
//! it. In a case, objects are the younger the later they come, the class `berth` exists, and `$CERTIFICATE`,
//! `$KEY` and `$AUTHORITY` stand for PEM made for the run.

use std::{fs, path::Path};

use berth::{api::Kind, translate::envoy::ResourceKind};
use berth_testbed::Authority;
use serde_json::{Map, Value};

use crate::{
    cluster::{Cluster, summary},
    print,
};

fn outcome(manifests: &str) -> String {
    let authority = Authority::new("authority");
    let leaf = authority.issue(&["example.com"]);
    let quoted = |pem: &str| Value::from(pem).to_string();
    let mut cluster = Cluster::new();
    cluster.apply_yaml(
        &manifests
            .replace("$CERTIFICATE", &quoted(&leaf.pem))
            .replace("$KEY", &quoted(&leaf.key_pem))
            .replace("$AUTHORITY", &quoted(&authority.pem())),
    );
    cluster.settle();

    let mut text = String::from("# Status\n");
    for (reference, object) in &cluster.objects {
        if reference.kind != Kind::GatewayClass && !object["status"].is_null() {
            let status = brief(&object["status"]);
            text += &print::yaml(&Map::from_iter([(reference.to_string(), status)]).into());
        }
    }
    for config in cluster.configs.values() {
        let mut resources: Vec<_> = config.resources.iter().collect();
        // In the order in which a request meets them, with each cluster's endpoints after it.
        resources.sort_by_key(|it| match it.kind {
            ResourceKind::Listener => (0, &it.name),
            ResourceKind::Routes => (1, &it.name),
            ResourceKind::Cluster | ResourceKind::Endpoints => (2, &it.name),
            ResourceKind::Secret | ResourceKind::Filter => (3, &it.name),
        });
        for resource in resources {
            text += &format!("--- # {:?}\n{}", resource.kind, print::yaml(&print::resource(resource)));
        }
    }
    text
}

/// With each condition on a line, and no message for those that only say that all is well.
fn brief(status: &Value) -> Value {
    let condition = |condition: &Value| {
        let (r#type, fine) =
            (&condition["type"], condition["status"] == "True" && condition["reason"] == condition["type"]);
        (r#type.as_str().unwrap().to_owned(), if fine { true.into() } else { summary(condition).into() })
    };
    let field = |(name, value): (&String, &Value)| match (name.as_str(), value.as_array()) {
        ("conditions", Some(all)) => (name.clone(), all.iter().map(condition).collect::<Map<_, _>>().into()),
        ("supportedKinds", Some(all)) => {
            (name.clone(), all.iter().map(|kind| kind["kind"].clone()).collect())
        }
        _ => (name.clone(), brief(value)),
    };
    let constant = |name: &str| ["controllerName", "group"].contains(&name);
    match status {
        Value::Object(fields) => {
            fields.iter().filter(|(name, _)| !constant(name)).map(field).collect::<Map<_, _>>().into()
        }
        Value::Array(items) => items.iter().map(brief).collect(),
        other => other.clone(),
    }
}

#[test]
fn each_case_gives_its_expected_status_and_resources() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/translation/cases");
    let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = files.filter(|path| !path.to_string_lossy().ends_with(".expected.yaml")).collect();
    assert!(!cases.is_empty());
    let mut differences = Vec::new();
    for case in cases {
        let (actual, path) =
            (outcome(&fs::read_to_string(&case).unwrap()), case.with_extension("expected.yaml"));
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            fs::write(&path, &actual).unwrap();
        }
        let expected = fs::read_to_string(&path).unwrap_or_default();
        if actual != expected {
            let same =
                actual.lines().zip(expected.lines()).take_while(|(ours, theirs)| ours == theirs).count();
            let line = |text: &str| text.lines().nth(same).unwrap_or("(the end)").to_owned();
            differences.push(format!(
                "{}:{}\n  expected {}\n  actual   {}",
                path.display(),
                same + 1,
                line(&expected),
                line(&actual)
            ));
        }
    }
    assert!(differences.is_empty(), "{}\nUPDATE_GOLDEN=1 rewrites them.", differences.join("\n"));
}
