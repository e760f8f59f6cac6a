//! Configures fault injection, which delays or fails requests on purpose.

use envoy_types::pb::envoy::extensions::filters::{
    common::fault::v3::{FaultDelay, fault_delay::FaultDelaySecifier},
    http::fault::v3::{FaultAbort, HttpFault, fault_abort::ErrorType},
};

use super::Settings;
use crate::translate::{
    envoy::{canonical, proto},
    model::traffic::{Abort, Traffic},
};

const NAME: &str = "envoy.filters.http.fault";

pub(super) fn filter() -> Settings {
    (NAME, canonical::pack(&HttpFault::default()))
}

pub(super) fn for_route(traffic: &Traffic) -> Option<Settings> {
    let share = |fraction| proto::millionths(fraction)?.default_value;
    let delay = traffic.delay.map(|(time, fraction)| FaultDelay {
        percentage: share(fraction),
        fault_delay_secifier: Some(FaultDelaySecifier::FixedDelay(proto::duration(time))),
    });
    let abort = traffic.abort.map(|(status, fraction)| FaultAbort {
        percentage: share(fraction),
        error_type: Some(match status {
            Abort::Http(status) => ErrorType::HttpStatus(status),
            Abort::Grpc(status) => ErrorType::GrpcStatus(status),
        }),
        ..Default::default()
    });
    // Envoy would otherwise keep counters for every value that clients send in one of its headers.
    let fault = HttpFault { delay, abort, disable_downstream_cluster_stats: true, ..Default::default() };
    (fault.delay.is_some() || fault.abort.is_some()).then(|| (NAME, canonical::pack(&fault)))
}
