//! What resolving a Gateway found, as data from which `status` writes conditions.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Excess, Fault, Reason, Reservation, ResolvedRoute, fault::quoted};
use crate::{
    api::{Kind, ObjectRef, condition::Condition},
    base::key::{ListenerPort, ObjectKey},
    translate::{model, parameters},
};

#[derive(Debug, Clone)]
pub struct Resolved {
    pub parameters: parameters::Outcome,
    /// An on-demand object is not known yet, so the rest may be wrong: it is neither built nor written.
    pub waiting: bool,
    /// If not, it gets no new placement. What it holds stays, and is served.
    pub accepted: bool,
    /// Every port to claim, invalid listeners' too, in order of precedence.
    pub declared: Vec<ListenerPort>,
    /// The ports that yield an Envoy listener.
    pub served: BTreeSet<ListenerPort>,
    /// See [`crate::translate::envoy::GatewayConfig::stamp`].
    pub stamp: u64,
    /// The generations of all the ListenerSets that name this Gateway. `None` if it allows none.
    pub listener_sets: Option<BTreeMap<ObjectKey, i64>>,
    pub model: model::Gateway,
    pub verdict: GatewayVerdict,
    pub set_verdicts: BTreeMap<ObjectKey, ListenerSetVerdict>,
    pub routes: HashMap<ObjectRef, RouteVerdict>,
    pub policies: BTreeMap<ObjectRef, PolicyVerdict>,
    /// The policies whose own models it rests on. One that lost a conflict has a verdict, but is not among them.
    pub(crate) memoized: BTreeSet<ObjectRef>,
    /// If any, only these routes were looked at, and `routes` lacks the verdicts on the rest until the translator
    /// has carried them over.
    pub(crate) revisited: Option<BTreeSet<ObjectRef>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GatewayVerdict {
    pub uid: Box<str>,
    pub generation: i64,
    pub accepted: Condition,
    /// Of the references that belong to no listener.
    pub unresolved: Vec<Fault>,
    /// Some port admits clients whose certificates it cannot verify.
    pub insecure: bool,
    pub listeners: Vec<ListenerVerdict>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ListenerSetVerdict {
    pub generation: i64,
    pub accepted: Condition,
    pub listeners: Vec<ListenerVerdict>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ListenerVerdict {
    pub name: String,
    pub port: ListenerPort,
    pub kinds: Vec<Kind>,
    pub attached_routes: usize,
    /// Why it is not accepted.
    pub refusal: Option<Fault>,
    pub unresolved: Vec<Fault>,
    /// Another listener that ends TLS on its port covers some of its names.
    pub overlapping: bool,
    pub served: bool,
    pub reservation: Option<Reservation>,
}

#[derive(Debug, Clone)]
pub struct RouteVerdict {
    pub route: Arc<ResolvedRoute>,
    /// By position in `spec.parentRefs`, for those that lead to this Gateway.
    pub parents: Vec<(usize, Attachment)>,
    /// Why some of its requests are refused for the sake of a guard.
    pub closed: Option<Box<Fault>>,
    pub reservation: Option<Reservation>,
    /// The most endpoints that it may have in each cluster, if there is no memory for them all.
    pub endpoint_limit: Option<u32>,
}

impl RouteVerdict {
    pub(crate) fn resolved_refs(&self) -> Condition {
        let limited = self.endpoint_limit.map(|limit| {
            let cause = format!(
                "Envoy gets at most {limit} endpoints of each backend, because more would take the namespace or its \
                 fleet past the memory that configuration may use"
            );
            Fault::new(Reason::ConfigurationTooLarge, cause)
        });
        Fault::resolved_refs(&self.route.unresolved.iter().cloned().chain(limited).collect::<Vec<_>>())
    }
}

/// Equal verdicts give equal status, whatever the routes' models.
impl PartialEq for RouteVerdict {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.route, &other.route);
        self.parents == other.parents
            && self.closed == other.closed
            && self.reservation == other.reservation
            && self.endpoint_limit == other.endpoint_limit
            && (Arc::ptr_eq(ours, theirs)
                || (ours.uid == theirs.uid
                    && ours.generation == theirs.generation
                    && ours.usable == theirs.usable
                    && ours.size.costliest_pattern() == theirs.size.costliest_pattern()
                    && ours.invalid == theirs.invalid
                    && ours.unresolved == theirs.unresolved))
    }
}

/// How far one of a route's parent references got, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attachment {
    /// It names a ListenerSet that the Gateway does not allow.
    ParentNotAllowed,
    NoSuchListener,
    KindNotAllowed,
    NamespaceNotAllowed,
    NoCommonHostname,
    OverLimit(Excess),
    Attached,
}

impl ResolvedRoute {
    /// The message for [`Attachment::OverLimit`].
    pub(crate) fn over_limit(&self, excess: Excess) -> String {
        let pattern = self.size.costliest_pattern().filter(|_| matches!(excess, Excess::RegexWork { .. }));
        let hint = pattern.map(|pattern| format!(". The costliest in spec.rules is {}", quoted(pattern)));
        excess.message("route") + &hint.unwrap_or_default()
    }
}

/// What a policy of any kind is told about one Gateway, its ancestor.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PolicyVerdict {
    pub generation: i64,
    /// Why it is not accepted.
    pub refusal: Option<Fault>,
    pub unresolved: Vec<Fault>,
    /// It is in force at some target, whatever was refused at another.
    pub applies: bool,
    /// The more specific policies of its kind that replace it, or change it by a merge.
    pub overridden_by: BTreeSet<ObjectKey>,
}

impl PolicyVerdict {
    /// A policy with several targets under one Gateway hears the first refusal among them.
    pub(super) fn merge_into(&self, policy: &ObjectRef, verdicts: &mut BTreeMap<ObjectRef, Self>) {
        if verdicts.get(policy).is_none_or(|held| held.refusal.is_none() && self.refusal.is_some()) {
            verdicts.insert(policy.clone(), self.clone());
        }
    }
}
