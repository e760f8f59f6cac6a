//! BackendTrafficPolicy: what each field does in a real Envoy, and what a bad one cannot do.

mod balancing;
mod connections;
mod health;
mod limits;
mod mistakes;
mod pod;
mod requests;
mod responses;
mod schema;
mod site;

use std::panic::AssertUnwindSafe;

use berth_testbed::{Bed, json};
use futures::{FutureExt, future::join_all};

use self::site::{NAMESPACE, Site};

const PAGES: [&str; 9] = [
    "load-balancing.md",
    "retries-and-timeouts.md",
    "circuit-breakers.md",
    "health-checks.md",
    "rate-limits.md",
    "fault-injection.md",
    "compression.md",
    "response-override.md",
    "backend-connections.md",
];

/// Runs the cases side by side on one site, and names all that fail.
macro_rules! cases {
    ($bed:expr, [$($case:path,)*]) => {{
        let names = [$(stringify!($case),)*];
        let site = Site::new($bed, names.len()).await;
        let outcomes = join_all([$(AssertUnwindSafe($case(&site)).catch_unwind().boxed_local(),)*]).await;
        let failed: Vec<_> = names.iter().zip(outcomes).filter_map(|(name, outcome)| outcome.err().and(Some(name))).collect();
        assert!(failed.is_empty(), "{failed:#?}");
        site.assert_nothing_was_rejected().await;
    }};
}

#[test]
fn every_field_changes_what_a_client_or_a_backend_sees() {
    Bed::run(async |bed| {
        cases!(
            bed,
            [
                balancing::each_algorithm_has_its_own_pattern,
                balancing::a_new_endpoint_starts_slowly,
                balancing::requests_with_one_key_stay_on_one_endpoint,
                balancing::a_client_without_the_cookie_is_given_one,
                balancing::connections_and_datagrams_stay_with_their_source,
                connections::a_backend_is_told_the_clients_address,
                connections::a_backend_that_vanishes_is_noticed,
                connections::connections_open_early_and_close_when_told,
                connections::http2_settings_reach_the_backend,
                connections::the_backend_is_spoken_to_as_the_client_spoke,
                connections::a_larger_buffer_holds_more_for_a_backend_that_does_not_read,
                health::http_probes_decide_which_endpoints_are_used,
                health::thresholds_and_intervals_pace_the_verdict,
                health::tcp_and_grpc_probes_do_too,
                health::with_no_healthy_endpoint_the_panic_threshold_decides,
                health::endpoints_that_fail_requests_are_ejected,
                limits::circuit_breakers_refuse_what_exceeds_them,
                limits::retries_have_limits_of_their_own,
                limits::a_rate_limit_counts_the_requests_that_it_selects,
                limits::distinct_values_are_counted_apart,
                limits::rules_combine_and_announce_themselves,
                requests::the_chosen_failures_are_retried,
                requests::timeouts_end_what_takes_too_long,
                requests::faults_are_injected,
                requests::a_buffered_request_has_a_limit,
                responses::responses_are_compressed_as_the_client_allows,
                responses::matching_responses_are_replaced,
                the_manuals_examples_are_served,
            ]
        );
    });
}

async fn the_manuals_examples_are_served(site: &Site<'_>) {
    let [pod] = site.pods().await;
    let mut routes = Vec::new();
    for page in PAGES {
        let examples = crate::manual::examples(page);
        assert!(!examples.is_empty(), "{page}");
        for mut example in examples {
            if example["kind"] == "ConfigMap" {
                example["metadata"]["namespace"] = NAMESPACE.into();
                site.bed.apply(example).await;
                continue;
            }
            let name = format!("manual-{}", routes.len());
            routes.push(site.route(&name, &[&pod], example["spec"].clone()).await);
            example["metadata"]["namespace"] = json!("manual");
            site.bed.apply(example).await;
        }
    }
    site.start().await;
    for route in routes {
        site.bed.condition(site::POLICY, &site::key(&route.name), "Accepted", "True").await;
        // The pod does not speak the PROXY protocol, and a fault may be injected, but the route is there and open.
        assert!(!matches!(route.status("/").await, 404 | 500), "{}", route.name);
    }
}
