//! Turns a canary Ingress into further rules of the path that it shares with its main Ingress.

use serde_json::{Value, json};

use super::annotations::Annotations;

pub(super) struct Canary<'a> {
    header: Option<(&'a str, Wanted<'a>)>,
    cookie: Option<&'a str>,
    weight: u32,
    total: u32,
}

enum Wanted<'a> {
    AlwaysOrNever,
    Value(&'a str),
    Pattern(&'a str),
}

/// The requests that a rule takes, and the weights of the main backend and the canary's.
pub(super) struct Split {
    pub header: Option<Value>,
    pub weights: [u32; 2],
}

impl<'a> Canary<'a> {
    pub(super) fn read(annotations: &mut Annotations<'a>) -> Option<Self> {
        annotations.skip("canary-");
        annotations.flag("canary").filter(|on| *on)?;
        let wanted =
            match (annotations.own("canary-by-header-value"), annotations.own("canary-by-header-pattern")) {
                (Some(value), _) => Wanted::Value(value),
                (None, Some(pattern)) => Wanted::Pattern(pattern),
                (None, None) => Wanted::AlwaysOrNever,
            };
        let mut header = annotations.own("canary-by-header").map(|name| (name, wanted));
        if matches!(header, Some((_, Wanted::Pattern(pattern))) if super::paths::syntax(pattern).is_none()) {
            annotations
                .lose("canary-by-header-pattern", "is not a regular expression of RE2, which Envoy uses");
            header = None;
        }
        for name in ["load-balance", "upstream-hash-by", "affinity"] {
            if annotations.own(name).is_some() {
                annotations.note(name, "is left out: a canary has the setting of its main Ingress");
            }
        }
        let total = annotations.number("canary-weight-total").unwrap_or(100).max(100);
        let weight = annotations.number("canary-weight").unwrap_or(0).min(total);
        Some(Self { header, cookie: annotations.own("canary-by-cookie"), weight, total })
    }

    /// In nginx's order: header, cookie, weight. Of rules with as many headers, Berth tries the earlier first.
    pub(super) fn splits(&self) -> Vec<Split> {
        const MAIN: [u32; 2] = [1, 0];
        const CANARY: [u32; 2] = [0, 1];
        let when = |r#type: &str, name: &str, value: &str, weights| Split {
            header: Some(json!({"type": r#type, "name": name, "value": value})),
            weights,
        };
        let mut splits = match self.header {
            None => Vec::new(),
            Some((name, Wanted::Value(value))) => vec![when("Exact", name, value, CANARY)],
            Some((name, Wanted::Pattern(pattern))) => {
                vec![when("RegularExpression", name, &format!(".*(?:{pattern}).*"), CANARY)]
            }
            Some((name, Wanted::AlwaysOrNever)) => {
                vec![when("Exact", name, "always", CANARY), when("Exact", name, "never", MAIN)]
            }
        };
        if let Some(name) = self.cookie.map(regex_syntax::escape) {
            splits.extend([("always", CANARY), ("never", MAIN)].map(|(value, weights)| {
                when("RegularExpression", "cookie", &format!("(?:.*; *)?{name}={value}(?:;.*)?"), weights)
            }));
        }
        splits.push(Split { header: None, weights: [self.total - self.weight, self.weight] });
        splits
    }
}
