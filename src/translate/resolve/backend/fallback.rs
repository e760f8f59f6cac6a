//! Puts the Backends that are fallbacks behind each of their rule's other backends.

use std::sync::Arc;

use crate::{
    base::digest::digest,
    translate::{
        model::{Backend, Target, Weighted},
        resolve::fault::{Fault, Reason},
    },
};

pub(crate) fn is_fallback(share: &Weighted) -> bool {
    share.backend.as_ref().is_some_and(|it| matches!(it.target, Target::Servers { is_fallback: true, .. }))
}

/// Leaves the fallbacks no share of their own, unless the rule has nothing else. Returns those that it took out.
pub(crate) fn apply<T>(all: &mut Vec<T>, share: fn(&mut T) -> &mut Weighted) -> Result<Vec<T>, Fault> {
    if all.iter_mut().all(|each| is_fallback(share(each))) {
        return Ok(Vec::new());
    }
    let mut taken: Vec<T> = all.extract_if(.., |each| is_fallback(share(each))).collect();
    let fallbacks: Vec<Arc<Backend>> =
        taken.iter_mut().filter_map(|each| share(each).backend.clone()).collect();
    for backend in
        all.iter_mut().filter_map(|each| share(each).backend.as_mut()).filter(|_| !fallbacks.is_empty())
    {
        if fallbacks.iter().any(|fallback| fallback.protocol != backend.protocol) {
            let cause = "a fallback must speak the same version of HTTP as the rule's other backends";
            return Err(Fault::new(Reason::UnsupportedProtocol, cause));
        }
        let backend = Arc::make_mut(backend);
        let names = digest(fallbacks.iter().map(|fallback| fallback.name.as_bytes()));
        backend.name = format!("{}/fallback/{names:016x}", backend.name).into();
        backend.target =
            Target::Failover { first: Box::new(backend.target.clone()), fallbacks: fallbacks.clone() };
    }
    Ok(taken)
}
