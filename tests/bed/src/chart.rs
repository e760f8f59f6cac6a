//! The chart's objects, as `helm install` would make them.

use serde_json::Value;
use tokio::process::Command;

use crate::{Bed, NAMESPACE, objects::documents, program, repository};

impl Bed {
    /// Applies the chart's objects of these kinds. `arguments` are Helm's, such as `--set=KEY=VALUE`.
    pub async fn apply_chart(&self, kinds: &[&str], arguments: &[&str]) {
        let mut helm = Command::new(program("helm"));
        helm.args(["template", "berth", "charts/berth", "--namespace", NAMESPACE]).current_dir(repository());
        let rendered = helm.args(arguments).output().await.expect("helm, which `./dev tools` installs");
        assert!(rendered.status.success(), "{}", String::from_utf8_lossy(&rendered.stderr));
        let is_wanted = |object: &Value| kinds.iter().any(|kind| object["kind"] == *kind);
        for object in documents(&String::from_utf8_lossy(&rendered.stdout)).into_iter().filter(is_wanted) {
            self.apply(object).await;
        }
    }
}
