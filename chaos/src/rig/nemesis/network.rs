//! Silent partitions. Packets between two hosts vanish, and neither end is told.

use anyhow::Result;
use berth_testbed::Host;

use super::Who;
use crate::{fault::Fault::*, play::Strike, rig::Rig};

impl Rig<'_> {
    pub(super) async fn partition(&self, strike: &Strike<'_>) -> Result<()> {
        let fault = strike.step.fault;
        let who = match fault {
            CutFromLeader => Who::Follower,
            IsolateLeader => Who::Leader,
            _ => Who::Either,
        };
        let victim = self.victim(strike, who).await?;
        let mut peers = match fault {
            CutFromLeader => vec![self.leader().await?],
            CutFromAll | IsolateLeader => self.crew(),
            _ => Vec::new(),
        };
        peers.retain(|peer| *peer != victim);
        let mut hosts: Vec<&Host> = peers.iter().map(|peer| peer.host()).collect();
        if matches!(fault, CutFromAll | CutFromApi) {
            hosts.push(&self.proxy.host);
        }
        if matches!(fault, CutFromAll | CutFromEnvoys | IsolateLeader) {
            hosts.extend(self.nodes.iter().map(|node| node.envoy.host()));
        }
        hosts.iter().for_each(|host| victim.host().sever(host));
        strike.hold_until_recovered().await;
        hosts.iter().for_each(|host| victim.host().rejoin(host));
        Ok(())
    }
}
