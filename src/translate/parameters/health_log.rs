//! Checks a `healthCheckLog`, which an EnvoyProxy and a BackendTrafficPolicy can both have.

use serde::Serialize;

use super::{
    Fault,
    access_log::{STANDARD_OUTPUT, file_path},
    fault,
};
use crate::api::backend_traffic::{HealthCheckEvent, HealthCheckLogSpec};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthLog {
    pub path: String,
    pub every_failure: bool,
    pub every_success: bool,
}

impl HealthLog {
    /// Only a class's may name a file.
    pub(crate) fn parse(field: &str, spec: &HealthCheckLogSpec, is_classes: bool) -> Result<Self, Fault> {
        let written = spec.sinks.iter().flatten().find_map(|sink| sink.file.as_ref()?.path.as_deref());
        let field = format!("{field}.sinks[0].file.path");
        let path = file_path(&field, written)?;
        if path != STANDARD_OUTPUT && !is_classes {
            return fault(field, format!("can be other than {STANDARD_OUTPUT} only in a class's EnvoyProxy"));
        }
        let matches = spec.matches.as_deref().unwrap_or_default();
        let every = |event| matches.is_empty() || matches.contains(&event);
        Ok(Self {
            path,
            every_failure: every(HealthCheckEvent::Failure),
            every_success: every(HealthCheckEvent::Success),
        })
    }
}
