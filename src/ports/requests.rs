//! Finds what operators' move requests ask of a Gateway or a fleet.

use super::Destination;
use crate::{
    api::{
        Kind, ObjectRef,
        move_request::{self, MoveRequest},
    },
    base::{fleet::FleetId, key::ObjectKey},
    translate::index::Index,
};

/// The fleets of a class that are to be emptied.
pub(crate) fn emptying<'a>(index: &'a Index, class: &str) -> Vec<&'a FleetId> {
    let class = move_request::class(class);
    let requests = index.linked::<MoveRequest>(&class);
    requests
        .filter_map(|it| if let MoveRequest::From(fleet) = it.spec { Some(fleet) } else { None })
        .collect()
}

/// `None` also if the request is for a fleet of another class, or for one that is to be emptied.
pub(crate) fn destination(index: &Index, gateway: &ObjectKey, class: &str) -> Option<Destination> {
    let gateway = ObjectRef::new(Kind::Gateway, gateway.clone());
    let newest = index.linked::<MoveRequest>(&gateway).max_by_key(|it| (&it.meta.created, &it.meta.key))?;
    match newest.spec {
        MoveRequest::Alone(_) => Some(Destination::Alone),
        MoveRequest::To(_, fleet) if fleet.shared_class() == Some(class) => {
            (!emptying(index, class).contains(&fleet)).then(|| Destination::Fleet(fleet.clone()))
        }
        MoveRequest::To(..) | MoveRequest::From(_) => None,
    }
}
