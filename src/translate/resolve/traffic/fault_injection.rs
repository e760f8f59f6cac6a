//! Checks `faultInjection`, and builds its model.

use std::time::Duration;

use serde_json::Number;

use super::{MILLISECOND, number, optional, required, shared};
use crate::{
    api::backend_traffic::FaultInjection,
    translate::{
        model::{
            http::WHOLE,
            traffic::{Abort, Traffic},
        },
        resolve::fault::{At, Fault},
    },
};

const LONGEST_DELAY: Duration = Duration::from_secs(300);

pub(super) fn check(spec: &FaultInjection, traffic: &mut Traffic) -> Result<(), Fault> {
    traffic.delay = optional("delay", &spec.delay, |delay| {
        let time = shared::duration(&delay.fixed_delay, MILLISECOND..=LONGEST_DELAY).at("fixedDelay")?;
        Ok((*required("fixedDelay", &time)?, fraction(&delay.percentage)?))
    })?;
    traffic.abort = optional("abort", &spec.abort, |abort| {
        let http = number("httpStatus", abort.http_status, 200..=599)?.map(Abort::Http);
        let grpc = number("grpcStatus", abort.grpc_status, 0..=16)?.map(Abort::Grpc);
        let status =
            http.xor(grpc).ok_or_else(|| Fault::unsupported("needs one of httpStatus and grpcStatus"))?;
        Ok((status, fraction(&abort.percentage)?))
    })?;
    Ok(())
}

fn fraction(percentage: &Option<Number>) -> Result<u32, Fault> {
    match percentage.as_ref().and_then(Number::as_f64).unwrap_or(100.0) {
        percent @ 0.0..=100.0 => Ok((percent * f64::from(WHOLE / 100)).round() as u32),
        other => Err(Fault::unsupported(format!("{other} is not between 0 and 100")).at("percentage")),
    }
}
