//! File mode, held to a real API server, to Gateway API's CRDs and to real Envoy.

mod run;
mod schemas;
mod translate;

use berth_testbed::{Bed, Value};

/// What `berth translate` prints for these files.
async fn translate(bed: &Bed, arguments: &[&str]) -> Value {
    let mut command = tokio::process::Command::from(bed.berth());
    let output = command.args(["translate", "-o", "json"]).args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Writes a file in the bed's folder, and returns its path.
fn save(bed: &Bed, name: &str, text: impl AsRef<[u8]>) -> String {
    let path = bed.directory().join(name);
    std::fs::write(&path, text).unwrap();
    path.display().to_string()
}

fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}
