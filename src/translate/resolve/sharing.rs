//! Works out from what a Gateway admits how it is shared.

use super::{listener::Family, members::Member, namespaces::Admission};
use crate::translate::model::{Sharing, Verifiers};

/// Up to this many filter chains, a copy of every provider in each is affordable.
const FEW_CHAINS: usize = 32;

/// `sets` is the admission of ListenerSets.
pub(super) fn of(sets: &Admission, members: &[Member]) -> Sharing {
    let listeners = || members.iter().flat_map(|member| &member.listeners);
    let admits_others = |admission: &Admission| matches!(admission, Admission::All | Admission::Selected(_));
    let chains = listeners().filter(|listener| listener.claim == Some(Family::Tls)).count();
    Sharing {
        names_tenants: admits_others(sets) || listeners().any(|listener| admits_others(&listener.admission)),
        verifiers: match sets {
            Admission::None => Verifiers::OfGateway,
            _ if chains <= FEW_CHAINS => Verifiers::Prepared,
            _ => Verifiers::OfTable,
        },
    }
}
