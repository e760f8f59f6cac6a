//! Gives a Gateway the `Overloaded` condition while its Envoys report that they turn load away.

use crate::{api::condition::Condition, replica::report::AckSummary, translate::status::OVERLOADED};

pub(super) fn condition(acks: &AckSummary) -> Option<Condition> {
    let (reason, message) = match acks {
        AckSummary { is_refusing: true, .. } => (
            "NamespaceBudgetUsed",
            "An Envoy refuses some of its connections, requests or large bodies, because its namespace has its whole \
             share of that Envoy's memory or descriptors. Smaller buffers, more Envoys or a dedicated class give it more",
        ),
        AckSummary { is_shedding: true, .. } => (
            "MemoryPressure",
            "An Envoy of its fleet is short of memory, and ends the streams that buffer most or have stalled for longest",
        ),
        _ => return None,
    };
    Some(Condition::new(OVERLOADED, true, reason, message))
}
