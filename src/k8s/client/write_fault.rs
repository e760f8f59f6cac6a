//! Tells what a failed write to the API server means for the caller.

use crate::telemetry::metrics::count_write_failure;

/// Causes that the API server reports with 500, although they are verdicts and not faults of its own: a patch that
/// does not fit the object's schema, and a range of NodePorts or cluster IPs that is full.
const VERDICTS: [&str; 2] = ["typed patch object", "failed to allocate"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteFault {
    /// The object changed or went away after it was last seen, so the watch has more to tell.
    Outdated,
    /// Trying again will not help by itself.
    Refused,
    /// The API server or a webhook did not answer, or asked for patience. The write may have happened.
    Unavailable,
}

impl WriteFault {
    pub(crate) fn of(error: &kube::Error) -> Self {
        let kube::Error::Api(status) = error else { return Self::Unavailable };
        match status.code {
            404 if status.details.as_ref().is_some_and(|it| it.kind == "namespaces") => Self::Refused,
            404 | 409 => Self::Outdated,
            500 if VERDICTS.iter().any(|verdict| status.message.contains(verdict)) => Self::Refused,
            401 | 408 | 429 | 500.. => Self::Unavailable,
            _ => Self::Refused,
        }
    }

    /// Counts a failed write. One that was only outdated is normal, and is left out.
    pub(crate) fn count(self) {
        if self != Self::Outdated {
            count_write_failure(self == Self::Refused);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{WriteFault::*, *};

    #[test]
    fn only_a_verdict_is_a_refusal() {
        for (code, message, fault) in [
            (500, "etcdserver: leader changed", Unavailable),
            (500, "Internal error occurred: failed calling webhook", Unavailable),
            (500, "Internal error occurred: failed to allocate a nodePort: range is full", Refused),
            (500, "failed to create typed patch object", Refused),
            (429, "", Unavailable),
            (403, "exceeded quota", Refused),
            (409, "", Outdated),
        ] {
            let status = kube::core::Status::failure(message, "").with_code(code);
            assert_eq!(WriteFault::of(&kube::Error::Api(status.boxed())), fault, "{code} {message}");
        }
    }
}
