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
        (Some(fraction), _) => {
            let whole: i64 = values::number(fraction.denominator.unwrap_or(100), 1..=i32::MAX.into())
                .at("fraction.denominator")?;
            let part: i64 = values::number(fraction.numerator, 0..=whole).at("fraction.numerator")?;
            (part * i64::from(WHOLE) / whole) as u32
        }
        (None, Some(percent)) => values::number::<u32>(percent, 0..=100).at("percent")? * (WHOLE / 100),
        (None, None) => WHOLE,
    };
    combined.mirrors.extend(backend.filter(|_| fraction > 0).map(|backend| Mirror { backend, fraction }));
    Ok(())
}
