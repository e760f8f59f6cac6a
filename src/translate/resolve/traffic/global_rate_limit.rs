//! Checks `rateLimit.global`, and builds its model.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::json;

use super::{list, optional, present, rate_limit, required};
use crate::{
    api::backend_traffic::{CostSource, CostValue, GlobalRateLimit, MetadataKey, RateRule},
    base::digest::digest,
    translate::{
        model::{
            descriptor::{MOST_COST, MOST_RULES},
            traffic::{Cost, GlobalRule},
        },
        resolve::{
            fault::{Fault, quoted},
            policy::Context,
            values,
        },
    },
};

const RULES: &str = "/rateLimit/global/rules";

pub(super) fn check(spec: &GlobalRateLimit, cx: &Context) -> Result<Vec<GlobalRule>, Fault> {
    if cx.settings.rate_limit_service.is_none() {
        let cause =
            "needs the rate limit service, which is not installed: the chart's rateLimit.enabled runs it";
        return Err(Fault::unsupported(cause));
    }
    let written: Vec<_> = (cx.written(RULES))
        .map(|(author, rules)| (author, Vec::<RateRule>::deserialize(rules).unwrap_or_default()))
        .collect();
    let mut rules = list("rules", &spec.rules, |spec| {
        // An inherited rule keeps its author's counters, whichever policies are merged over it.
        let author = written.iter().rfind(|(_, rules)| rules.contains(spec)).map(|(author, _)| *author);
        let author = &author.unwrap_or_else(|| cx.author(RULES)).key;
        let counter = format!("{author}/{:016x}", digest([json!(spec).to_string()]));
        rule(spec, counter, author.namespace == cx.settings.namespace)
    })?;
    // A rule that is written twice would count each request twice.
    let mut seen = HashSet::new();
    rules.retain(|rule| seen.insert(rule.counter.clone()));
    if rules.len() > MOST_RULES {
        return Err(Fault::unsupported(format!("has more than {MOST_RULES} rules")).at("rules"));
    }
    Ok(rules)
}

fn rule(spec: &RateRule, counter: String, is_operators: bool) -> Result<GlobalRule, Fault> {
    let (limit, costs) = (required("limit", &spec.limit)?, spec.cost.clone().unwrap_or_default());
    if limit.burst.is_some() {
        return Err(Fault::unsupported("is only for local limits").at("limit.burst"));
    }
    Ok(GlobalRule {
        rate: rate_limit::rule(spec)?,
        counter,
        is_operators,
        is_shared: spec.shared == Some(true),
        own_limit: optional("limit.fromMetadata", &limit.from_metadata, metadata)?,
        request_cost: optional("cost.request", &costs.request, cost)?,
        response_cost: optional("cost.response", &costs.response, cost)?,
    })
}

fn cost(spec: &CostValue) -> Result<Cost, Fault> {
    match required("from", &spec.from)? {
        CostSource::Number => {
            present("number", &spec.number, |it| values::number(*it, 0..=MOST_COST.into())).map(Cost::Number)
        }
        CostSource::Metadata => present("metadata", &spec.metadata, metadata).map(Cost::Metadata),
    }
}

/// Both parts go into one of Envoy's formats.
fn metadata(spec: &MetadataKey) -> Result<String, Fault> {
    let part = |text: &String| {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte));
        let cause = || format!("{} must be made of letters, digits and . _ - /", quoted(text));
        (is_plain && !text.is_empty()).then(|| text.clone()).ok_or_else(|| Fault::unsupported(cause()))
    };
    Ok(format!("{}:{}", present("namespace", &spec.namespace, part)?, present("key", &spec.key, part)?))
}
