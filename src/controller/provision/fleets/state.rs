//! Sums up a fleet's pods and their nodes, for the status of its Gateways.

use std::collections::BTreeSet;

use super::{
    EdgeService, FleetState,
    live::{Live, Nodes},
    rollout,
};

/// `failure` is what stopped the last writes.
pub(super) fn of(live: &Live, nodes: &Nodes, failure: Option<&str>) -> FleetState {
    let ready = || live.pods.iter().filter(|(_, pod)| pod.ready);
    let addresses: BTreeSet<&String> = ready()
        .flat_map(|(_, pod)| {
            nodes.get(&pod.node).filter(|external| !external.is_empty()).unwrap_or(&pod.host_ips)
        })
        .collect();
    let node_addresses = addresses.into_iter().cloned().collect();
    let ready_pods: BTreeSet<_> = ready().map(|(name, _)| name.clone()).collect();
    let problem =
        failure.map(str::to_owned).or_else(|| ready_pods.is_empty().then(|| why_none_is_ready(live))?);
    FleetState { ready_pods, node_addresses, service: EdgeService::of(live), problem }
}

fn why_none_is_ready(live: &Live) -> Option<String> {
    let of_a_pod =
        |(name, pod): (_, &super::live::Pod)| Some(format!("pod {name}: {}", pod.trouble.as_ref()?));
    live.pods.iter().filter(|(_, pod)| !pod.stopping).find_map(of_a_pod).or_else(|| {
        live.workloads().find_map(|workload| {
            let is_observed = workload.status.observed_generation.is_some();
            if let Some(cause) = rollout::creation_failure(&workload) {
                Some(format!("the Deployment cannot create pods: {cause}"))
            } else if workload.spec.replicas == Some(0) {
                Some("the Deployment is scaled to zero".to_owned())
            } else {
                (is_observed && workload.status.desired_number_scheduled == Some(0))
                    .then(|| "no node matches the DaemonSet".to_owned())
            }
        })
    })
}
