//! Serves `/healthz`, `/readyz` and `/metrics`. None of them shows anything of a tenant's.

use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::get};

use super::metrics::Metrics;

/// Says what is wrong, if anything.
pub type Probe = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

pub fn router(live: Probe, ready: Probe, metrics: Metrics) -> Router {
    let answer = |probe: Probe| {
        get(async move || match probe() {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
        })
    };
    let scrape = async move || match metrics.render() {
        Ok(text) => Ok(([("content-type", prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    Router::new()
        .route("/healthz", answer(live))
        .route("/readyz", answer(ready))
        .route("/metrics", get(scrape))
}
