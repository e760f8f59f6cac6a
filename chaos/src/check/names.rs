//! Checks that no hostname of an edge is answered by two owners.

use std::collections::BTreeMap;

use super::Verdict;
use crate::history::{Event, History, NAME_QUARANTINE};

/// A claim has the end of its quarantine in whole seconds.
const SHORTEST_QUARANTINE: f64 = NAME_QUARANTINE as f64 - 1.0;

/// A name may pass to another tenant only once the last one to answer has not asked for it for a whole quarantine.
pub(super) fn one_owner(history: &History, verdict: &mut Verdict) {
    // By tenant and hostname: when it last stopped asking, and when it asked again.
    let mut pauses = BTreeMap::<(&str, &str), Vec<(f64, Option<f64>)>>::new();
    let mut last = BTreeMap::<&str, (&str, f64)>::new();
    for (at, event) in history.entries() {
        match event {
            Event::Asks { tenant, hostname, asks: false } => {
                pauses.entry((tenant, hostname)).or_default().push((at, None))
            }
            Event::Asks { tenant, hostname, asks: true } => {
                if let Some((_, end)) =
                    pauses.get_mut(&(&**tenant, &**hostname)).and_then(|all| all.last_mut())
                {
                    *end = Some(at);
                }
            }
            Event::Named { hostname, owner } => {
                let (before, answered) = last.insert(hostname, (owner, at)).unwrap_or((owner, at));
                let is_release = |&(start, end): &(f64, Option<f64>)| {
                    let end = end.unwrap_or(at);
                    end >= answered && end - start >= SHORTEST_QUARANTINE
                };
                let is_released =
                    || pauses.get(&(before, &**hostname)).is_some_and(|all| all.iter().any(is_release));
                verdict.observe(at, before == owner || is_released(), || {
                    format!("{hostname} was answered by {owner}, and at {answered} s by {before}, which has not given it up")
                });
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each step is a time, a tenant, and whether it stops asking, asks again or answers.
    fn violations(steps: &[(u32, &str, &str)]) -> u64 {
        let event = |&(at, tenant, what): &(u32, &str, &str)| match what {
            "answers" => json!({"at": at, "event": "named", "hostname": "n", "owner": tenant}),
            _ => {
                json!({"at": at, "event": "asks", "hostname": "n", "tenant": tenant, "asks": what == "asks"})
            }
        };
        let history =
            json!({"tenants": {}, "faults": [], "events": steps.iter().map(event).collect::<Vec<_>>()});
        let mut verdict = Verdict::default();
        one_owner(&serde_json::from_value(history).unwrap(), &mut verdict);
        verdict.violations
    }

    #[test]
    fn a_name_changes_hands_only_after_its_quarantine() {
        let released = [(1, "a", "answers"), (2, "a", "stops"), (20, "b", "answers")];
        assert_eq!(violations(&released), 0);
        assert_eq!(violations(&[(1, "a", "answers"), (20, "b", "answers")]), 1);
        assert_eq!(violations(&[(1, "a", "answers"), (2, "a", "stops"), (5, "b", "answers")]), 1);
        assert_eq!(violations(&[&released[..], &[(21, "a", "answers")]].concat()), 1);
        assert_eq!(
            violations(&[(1, "a", "stops"), (20, "a", "asks"), (21, "a", "answers"), (22, "b", "answers")]),
            1
        );
    }
}
