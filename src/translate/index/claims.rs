//! Indexes HostnameClaims by what they claim, and works out who owns a name.
//!
//! The owner depends only on the claims' specs, so every replica finds the same, in whatever order the claims were made
//! or restored. Finding it takes one search for each label of the name.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use ahash::HashMap;
use k8s_openapi::jiff::Timestamp;

use super::{Index, Lookup, Reader, Served, served};
use crate::{
    api::{
        Change, Kind, Object,
        hostname_claim::{Claimable, HostnameClaim, Origin, Ownership},
    },
    base::key::ObjectKey,
};

/// What becomes of a name that is free to be claimed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Claiming {
    /// Nobody makes claims, so it counts as claimed.
    #[default]
    Assumed,
    /// It is served once its claim has been seen.
    Awaited,
    /// The cluster lacks the CRD.
    Impossible,
}

/// What translation asks of the claims.
#[derive(Hash)]
enum Question<'a> {
    Claiming,
    /// The claims on just this.
    At(&'a Claimable),
    /// Those that a wildcard or `*` covers.
    Beneath(&'a Claimable),
    Count(&'a str),
    /// What the status of a ListenerSet says is served.
    Served(&'a ObjectKey),
}

impl Question<'_> {
    /// A collision only makes something be recomputed.
    fn lookup(&self) -> Lookup {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        Lookup::Claims(hasher.finish())
    }
}

#[derive(Debug)]
pub(crate) struct Claim {
    /// That of its object.
    pub name: Arc<str>,
    pub ownership: Arc<Ownership>,
}

#[derive(Debug, Default)]
pub(crate) struct Claims {
    pub claiming: Claiming,
    /// An operator's first, and then the oldest.
    all: BTreeMap<Claimable, Vec<Claim>>,
    /// By namespace, how much it has claimed automatically.
    counts: HashMap<Arc<str>, usize>,
    /// The same of ports alone, by scope.
    port_counts: HashMap<(ObjectKey, Arc<str>), usize>,
    latest: Option<Timestamp>,
}

impl Claims {
    /// Replaces one HostnameClaim, and returns the lookups whose answers changed.
    fn replace(&mut self, before: Option<&Object>, after: Option<&Object>) -> Vec<Lookup> {
        let [before, after] = [before, after].map(|object| {
            let claim = object?.view::<HostnameClaim>()?;
            Some(Claim { name: claim.meta.key.name.clone(), ownership: claim.ownership.clone() })
        });
        let mut changed = Vec::new();
        if before.as_ref().map(|it| &it.ownership) == after.as_ref().map(|it| &it.ownership) {
            return changed;
        }
        if let Some(Claim { name, ownership }) = before {
            self.edit(&ownership.claimed, &mut changed, |claims| claims.retain(|it| it.name != name));
        }
        if let Some(claim) = after {
            self.latest = self.latest.max(claim.ownership.since);
            self.edit(&claim.ownership.claimed.clone(), &mut changed, |claims| claims.push(claim));
        }
        changed
    }

    fn edit(&mut self, claimed: &Claimable, changed: &mut Vec<Lookup>, edit: impl FnOnce(&mut Vec<Claim>)) {
        let mut claims = self.all.remove(claimed).unwrap_or_default();
        self.count_first(&claims, -1, changed);
        edit(&mut claims);
        claims.sort_by_key(|it| (it.ownership.is_automatic(), it.ownership.age(), it.name.clone()));
        claims.shrink_to_fit();
        self.count_first(&claims, 1, changed);
        if !claims.is_empty() {
            self.all.insert(claimed.clone(), claims);
        }
        changed.push(Question::At(claimed).lookup());
        let above = claimed.wildcards().chain([Claimable::new(&claimed.scope, "*")]);
        changed.extend(above.map(|wildcard| Question::Beneath(&wildcard).lookup()));
    }

    fn count_first(&mut self, claims: &[Claim], step: isize, changed: &mut Vec<Lookup>) {
        let Some(first) = claims.first().map(|it| &it.ownership).filter(|it| it.is_automatic()) else {
            return;
        };
        let Some(namespace) = &first.namespace else { return };
        add(&mut self.counts, namespace.clone(), step);
        if first.claimed.is_port() {
            add(&mut self.port_counts, (first.claimed.scope.clone(), namespace.clone()), step);
        }
        changed.push(Question::Count(namespace).lookup());
    }

    /// The claims on just this, in order of precedence.
    pub(crate) fn at(&self, claimed: &Claimable) -> &[Claim] {
        self.all.get(claimed).map_or(&[], Vec::as_slice)
    }

    /// The claim that decides for a name: the narrowest that covers it and holds against those above.
    pub(crate) fn holder(&self, claimed: &Claimable) -> Option<&Claim> {
        self.first_that_holds(claimed, self.holder_above(claimed))
    }

    /// The same among the wildcards above it.
    pub(crate) fn holder_above(&self, claimed: &Claimable) -> Option<&Claim> {
        claimed.wildcards().fold(None, |above, wildcard| self.first_that_holds(&wildcard, above))
    }

    fn first_that_holds<'a>(&'a self, claimed: &Claimable, above: Option<&'a Claim>) -> Option<&'a Claim> {
        let holds = |Claim { ownership: own, .. }: &&Claim| match (own.origin, above.map(|it| &it.ownership))
        {
            (Origin::Operator, _) | (Origin::FirstUse, None) => true,
            (Origin::FirstUse, Some(above)) => above.namespace == own.namespace || own.age() <= above.age(),
            (Origin::Wildcard, above) => above.is_some_and(|above| above.namespace == own.namespace),
        };
        self.at(claimed).iter().find(holds).or(above)
    }

    /// The hostnames below a wildcard or `*` that have a claim.
    pub(crate) fn beneath<'a>(&'a self, wildcard: &'a Claimable) -> impl Iterator<Item = &'a Claimable> {
        let ending = wildcard.name.strip_prefix('*');
        let from = ending.map(|ending| self.all.range(Claimable::new(&wildcard.scope, ending)..));
        let covered = from.into_iter().flatten().map(|(claimed, _)| claimed).take_while(move |it| {
            it.scope == wildcard.scope && it.name.ends_with(ending.unwrap_or_default())
        });
        covered.filter(move |it| !it.is_port() && *it != wildcard)
    }

    /// All that has a claim.
    pub(crate) fn claimed(&self) -> impl Iterator<Item = &Claimable> {
        self.all.keys()
    }

    /// A namespace's automatic claims in all scopes, and those on ports of one.
    pub(crate) fn counts(&self, scope: &ObjectKey, namespace: &Arc<str>) -> (usize, usize) {
        let ports = self.port_counts.get(&(scope.clone(), namespace.clone()));
        (self.counts.get(namespace).copied().unwrap_or(0), ports.copied().unwrap_or(0))
    }

    /// No claim that has been seen is newer.
    pub(crate) fn latest(&self) -> Option<Timestamp> {
        self.latest
    }
}

fn add<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K, step: isize) {
    let count = counts.remove(&key).unwrap_or(0).saturating_add_signed(step);
    if count > 0 {
        counts.insert(key, count);
    }
}

impl Index {
    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }

    /// Returns the lookup that this changes, if it does.
    pub(crate) fn set_claiming(&mut self, claiming: Claiming) -> Option<Lookup> {
        (std::mem::replace(&mut self.claims.claiming, claiming) != claiming)
            .then(|| Question::Claiming.lookup())
    }

    /// To be called before the change is stored.
    pub(super) fn note_claims(&mut self, change: &Change) -> Vec<Lookup> {
        let (kind, key, after) = match change {
            Change::Applied(object) => (object.kind, &object.meta.key, Some(&**object)),
            Change::Deleted(reference) => (reference.kind, &reference.key, None),
        };
        let before = || self.objects.get(&kind)?.get(key).map(Box::as_ref);
        match kind {
            Kind::HostnameClaim => {
                let before = before();
                self.claims.replace(before, after)
            }
            Kind::ListenerSet if before().map(served::listeners) != after.map(served::listeners) => {
                vec![Question::Served(key).lookup()]
            }
            _ => Vec::new(),
        }
    }
}

impl<'a> Reader<'a> {
    fn ask(&self, question: &Question) -> &'a Claims {
        self.note(question.lookup());
        &self.unnoted().claims
    }

    pub(crate) fn claiming(&self) -> Claiming {
        self.ask(&Question::Claiming).claiming
    }

    /// See [`Claims::holder`].
    pub(crate) fn holder(&self, claimed: &Claimable) -> Option<&'a Ownership> {
        for wildcard in claimed.wildcards() {
            self.ask(&Question::At(&wildcard));
        }
        self.ask(&Question::At(claimed)).holder(claimed).map(|it| &*it.ownership)
    }

    /// The claims below a wildcard or `*` that hold. The caller has asked for the wildcard's own holder.
    pub(crate) fn holders_beneath(&self, wildcard: &Claimable) -> Vec<&'a Ownership> {
        let claims = self.ask(&Question::Beneath(wildcard));
        let holder =
            |claimed| claims.holder(claimed).map(|it| &*it.ownership).filter(|it| it.claimed == *claimed);
        claims.beneath(wildcard).filter_map(holder).collect()
    }

    /// See [`Claims::counts`].
    pub(crate) fn claim_counts(&self, scope: &ObjectKey, namespace: &Arc<str>) -> (usize, usize) {
        self.ask(&Question::Count(namespace)).counts(scope, namespace)
    }

    /// By name, those of a ListenerSet.
    pub(crate) fn served_listeners(&self, set: &ObjectKey) -> Vec<(String, Served)> {
        self.ask(&Question::Served(set));
        self.unnoted().object(Kind::ListenerSet, set).map(served::listeners).unwrap_or_default()
    }
}
