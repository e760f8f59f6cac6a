//! Checks a RequestMirror filter, and resolves its backend.

use crate::{
    api::filter,
    translate::{
        model::http::{Filters, Mirror, WHOLE},
        resolve::{
            backend::Backends,
            fault::{At, Fault},
            values,
        },
    },
};

/// A mirror whose backend is invalid is left out, and its rule is served. `field` is the filter's.
pub(super) fn apply(
    combined: &mut Filters,
    mirror: &filter::Mirror,
    field: &str,
    backends: &mut Backends,
) -> Result<(), Fault> {
    let backend = backends.get(&mirror.backend_ref, &format!("{field}.requestMirror.backendRef"));
    let fraction = match (&mirror.fraction, mirror.percent) {
        (Some(fraction), _) => values::millionths(fraction).at("fraction")?,
        (None, Some(percent)) => values::number::<u32>(percent, 0..=100).at("percent")? * (WHOLE / 100),
        (None, None) => WHOLE,
    };
    combined.mirrors.extend(
        backend.filter(|_| fraction > 0).map(|backend| Mirror { backend: backend.for_mirror(), fraction }),
    );
    Ok(())
}
