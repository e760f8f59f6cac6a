//! Records the outcomes of requests in the history: each failure at once, and the rest once a second.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::history::{Event, Recorder};

#[derive(Clone)]
pub(crate) struct Tally {
    recorder: Recorder,
    second: Arc<Mutex<Second>>,
}

#[derive(Default)]
struct Second {
    /// By the tenant that was asked, and the one that answered.
    answers: BTreeMap<(String, String), u64>,
    latencies: Vec<Duration>,
}

impl Tally {
    pub(crate) fn new(recorder: &Recorder) -> Self {
        Self { recorder: recorder.clone(), second: Arc::default() }
    }

    /// A backend is called `TENANT` or `TENANT/POD`.
    pub(crate) fn answered(&self, tenant: &str, backend: &str, latency: Duration) {
        let owner = backend.split('/').next().unwrap_or_default();
        let mut second = self.second.lock();
        *second.answers.entry((tenant.to_owned(), owner.to_owned())).or_default() += 1;
        second.latencies.push(latency);
    }

    pub(crate) fn failed(&self, tenant: &str, envoy: &str, error: &anyhow::Error) {
        let (tenant, envoy, error) = (tenant.to_owned(), envoy.to_owned(), format!("{error:#}"));
        self.recorder.record(Event::Failure { tenant, envoy, error });
    }

    pub(crate) fn flush(&self) {
        let Second { answers, mut latencies } = std::mem::take(&mut *self.second.lock());
        for ((tenant, owner), count) in answers {
            self.recorder.record(Event::Answers { tenant, owner, count });
        }
        latencies.sort();
        let milliseconds = |latency: &Duration| latency.as_micros() as f64 / 1000.0;
        if let Some(worst_ms) = latencies.last().map(milliseconds) {
            let median_ms = milliseconds(&latencies[latencies.len() / 2]);
            self.recorder.record(Event::Latency { requests: latencies.len() as u64, median_ms, worst_ms });
        }
    }

    pub(crate) async fn run(self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.flush();
        }
    }
}
