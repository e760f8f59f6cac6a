//! Lists who owns each hostname and port of the shared addresses, from the HostnameClaims alone.

use anyhow::{anyhow, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;

use super::overview::Problem;
use crate::{
    api::{
        Change, Kind, Object,
        hostname_claim::{Claimable, HostnameClaim, Origin, PortProtocol},
    },
    base::key::ObjectKey,
    k8s::{
        client::has_code,
        watch::{Collections, WatchError},
    },
    translate::index::Index,
};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Owners {
    pub problems: Vec<Problem>,
    /// By scope, with the names of one domain together.
    pub claims: Vec<Owner>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Owner {
    pub scope: ObjectKey,
    /// A hostname or a port.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<PortProtocol>,
    /// `None` for a name that is reserved.
    pub namespace: Option<String>,
    pub origin: Origin,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantined_until: Option<Time>,
    pub refused: Vec<String>,
    /// The HostnameClaims on it, in order of precedence.
    pub objects: Vec<String>,
}

/// Each that is set narrows the list.
pub(crate) struct OwnerFilter<'a> {
    pub scope: Option<&'a ObjectKey>,
    pub namespace: Option<&'a str>,
    /// A hostname or a port, of which the claim that decides is listed. For a wildcard, so are those below it.
    pub name: Option<&'a str>,
}

impl Owners {
    pub(crate) async fn read(collections: &Collections, filter: &OwnerFilter<'_>) -> anyhow::Result<Self> {
        let objects = match collections.list(Kind::HostnameClaim).await {
            Ok((objects, _)) => objects,
            Err(WatchError::Call(error)) if has_code(&error, 403) => {
                bail!(
                    "you may not list HostnameClaims; your own listeners and routes say in their status what they own"
                )
            }
            Err(error) => return Err(anyhow!("cannot list HostnameClaims: {error}")),
        };
        let mut index = Index::default();
        for object in objects {
            index.apply(Change::Applied(Box::new(object)));
        }
        let claims: Vec<_> = index.claims().claimed().filter_map(|it| owner(&index, it, filter)).collect();
        let holder = |it: &Owner| {
            index.object(Kind::HostnameClaim, &ObjectKey::cluster_scoped(it.objects[0].as_str()))
        };
        Ok(Self {
            problems: claims.iter().filter_map(holder).flat_map(conflicts).map(|it| it.problem).collect(),
            claims,
        })
    }
}

fn owner(index: &Index, claimed: &Claimable, filter: &OwnerFilter) -> Option<Owner> {
    let claims = index.claims();
    let holder = claims.holder(claimed).filter(|it| it.ownership.claimed == *claimed)?;
    let claim = index.get::<HostnameClaim>(&ObjectKey::cluster_scoped(holder.name.clone()))?;
    let ownership = &holder.ownership;
    let is_asked = |name| {
        let asked = Claimable::new(&claimed.scope, name);
        asked.covers(claimed) || claims.holder(&asked).is_some_and(|it| it.name == holder.name)
    };
    let is_refused = |namespace| claim.refused.iter().any(|it| it.contains(&format!(" {namespace}/")));
    let is_listed = filter.scope.is_none_or(|scope| *scope == claimed.scope)
        && filter.namespace.is_none_or(|namespace| ownership.is_for(namespace) || is_refused(namespace))
        && filter.name.is_none_or(is_asked);
    is_listed.then(|| Owner {
        scope: claimed.scope.clone(),
        name: claimed.name.to_string(),
        protocol: ownership.protocol,
        namespace: ownership.namespace.as_deref().map(str::to_owned),
        origin: ownership.origin,
        quarantined_until: claim.quarantined_until.map(Time),
        refused: claim.refused.clone(),
        objects: claims.at(claimed).iter().map(|it| it.name.to_string()).collect(),
    })
}

/// An object that a claim refuses.
pub(super) struct Conflict {
    pub loser: ObjectKey,
    pub is_gateway: bool,
    pub problem: Problem,
}

pub(super) fn conflicts(object: &Object) -> Vec<Conflict> {
    let Some(claim) = object.view::<HostnameClaim>() else { return Vec::new() };
    let (Claimable { scope, name }, namespace) = (&claim.ownership.claimed, &claim.ownership.namespace);
    let winner = namespace
        .as_ref()
        .map_or_else(|| "is reserved".to_owned(), |it| format!("belongs to namespace {it}"));
    let conflict = |loser: &String| {
        let (kind, key) = loser.split_once(' ')?;
        let message = format!("{name} at {scope} {winner}, so {loser} is refused");
        let problem = Problem::new(Kind::HostnameClaim.name(), &claim.meta.key, "Conflict", message);
        Some(Conflict { loser: key.parse().ok()?, is_gateway: kind == Kind::Gateway.name(), problem })
    };
    claim.refused.iter().filter_map(conflict).collect()
}
