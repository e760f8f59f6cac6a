//! Faults of the API server: restarts, errors, and a watch that falls silent.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_testbed::within;

use super::Who;
use crate::{
    fault::Fault::*,
    play::Strike,
    rig::{Rig, proxy::Interference},
    workload::PATIENCE,
};

const WATCHED: [&str; 6] =
    ["/gateways", "/httproutes", "/services", "/endpointslices", "/referencegrants", "/leases"];
const REFUSED_SHARE: f64 = 0.4;
const REACTION: Duration = Duration::from_millis(100);

impl Rig<'_> {
    pub(super) async fn restart_kubernetes(&self, strike: &Strike<'_>) -> Result<()> {
        let victim = if strike.step.fault == RestartEtcd { self.bed.etcd() } else { self.bed.api_server() };
        strike.begin(&victim.name);
        victim.kill();
        strike.hold().await;
        self.bed.start_api_server().await;
        Ok(())
    }

    pub(super) async fn api_errors(&self, strike: &Strike<'_>) -> Result<()> {
        let refuse = |code| Interference::Refuse { code, share: REFUSED_SHARE, rng: strike.rng().into() };
        strike.begin("");
        let imposed = self.proxy.impose(match strike.step.fault {
            Throttle => refuse(429),
            ServerErrors => refuse(500),
            _ => Interference::ExpireWatches,
        });
        strike.hold().await;
        strike.describe(format!("{} calls or watches", imposed.hits()));
        ensure!(imposed.hits() > 0, "the fault hit nothing");
        Ok(())
    }

    pub(super) async fn stall_watch(&self, strike: &Strike<'_>) -> Result<()> {
        let (victim, plural) =
            (self.victim(strike, Who::Either).await?, WATCHED[strike.rng().usize(..WATCHED.len())]);
        strike.describe(format!("{victim:?}'s watch of {}", &plural[1..]));
        // There is a moment between one watch and the next.
        let _stalled = within(PATIENCE, "a watch to stall", async || {
            let imposed = self.proxy.impose(Interference::Stall { replica: victim.name.clone(), plural });
            tokio::time::sleep(REACTION).await;
            ensure!(imposed.hits() > 0, "none is open");
            Ok(imposed)
        })
        .await?;
        strike.hold_until_recovered().await;
        Ok(())
    }
}
