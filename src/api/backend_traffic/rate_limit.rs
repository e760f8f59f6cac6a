//! The schema of a BackendTrafficPolicy's `spec.rateLimit`.

use std::time::Duration;

use serde_json::{Value, json};

words!(RateLimitType { Local, Global });
words!(RateUnit { Second, Minute, Hour, Day, Week, Month, Year });
words!(RateLimitHeaders { Off, DraftVersion03 });
words!(ValueMatchType { Exact, RegularExpression, Distinct });
words!(PathMatchType { Exact, PathPrefix, RegularExpression });
words!(SourceMatchType { Exact, Distinct });
words!(CostSource { Number, Metadata });

impl RateUnit {
    pub(crate) const ALL: [Self; 7] =
        [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    pub(crate) fn name(self) -> &'static str {
        ["second", "minute", "hour", "day", "week", "month", "year"][self as usize]
    }

    pub(crate) fn period(self) -> Duration {
        const DAY: u64 = 86_400;
        Duration::from_secs([1, 60, 3600, DAY, 7 * DAY, 30 * DAY, 365 * DAY][self as usize])
    }
}

pub(crate) const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];

fn value_rules() -> Value {
    let distinct = "(has(self.type) && self.type == 'Distinct')";
    json!([
        {"rule": format!("{distinct} != has(self.value)"), "message": "value must be set unless type is Distinct, and only then"},
        {"rule": format!("!({distinct} && has(self.invert) && self.invert)"), "message": "type Distinct cannot be inverted"},
    ])
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.local) || has(self.global)", "message": "set local, global or both"},
    ]))]
    RateLimit {
        /// May be left out. Whichever of local and global are set apply.
        r#type: RateLimitType,
        /// Limits that each Envoy counts by itself, for each rule of a route.
        local: LocalRateLimit,
        /// Limits that all Envoys count together, for each route. They need the rate limit service.
        global: GlobalRateLimit,
    }
}

section! {
    #[schemars(extend("required" = ["rules"]))]
    GlobalRateLimit {
        /// A request must be within every rule that selects it.
        #[schemars(length(max = 256), extend("x-kubernetes-validations" = [
            {"rule": "self.all(rule, !has(rule.limit.burst))", "message": "limit.burst is only for local limits"},
        ]))]
        rules: Vec<RateRule>,
    }
}

section! {
    LocalRateLimit {
        /// A request must be within every rule that selects it.
        #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
            "rule": "self.filter(rule, !has(rule.clientSelectors) || size(rule.clientSelectors) == 0).size() <= 1",
            "message": "only one rule may be without clientSelectors",
        }, {
            "rule": "self.all(rule, !has(rule.cost) && !has(rule.limit.fromMetadata))",
            "message": "cost and limit.fromMetadata are only for global limits",
        }]))]
        rules: Vec<RateRule>,
    }
}

section! {
    #[schemars(extend("required" = ["limit"]))]
    RateRule {
        /// The rule selects the requests that meet all of these. With none, a global rule selects all, and a local
        /// one those that no other rule does.
        #[schemars(length(max = 8))]
        client_selectors: Vec<ClientSelector>,
        /// The rate.
        limit: Rate,
        /// Off leaves out the x-ratelimit-limit, -remaining and -reset headers of responses.
        x_rate_limit_headers: RateLimitHeaders,
        /// What a request counts for. Only for global limits.
        cost: RateCost,
        /// All the routes of the policy have one count. Only for global limits.
        shared: bool,
        /// Counts, but refuses nothing.
        shadow_mode: bool,
    }
}

section! {
    RateCost {
        /// Counted before the request is sent on. The default is 1.
        request: CostValue,
        /// Counted when the response has ended. The default is nothing.
        response: CostValue,
    }
}

section! {
    #[schemars(extend("required" = ["from"], "x-kubernetes-validations" = [{
        "rule": "self.from == 'Number' ? has(self.number) && !has(self.metadata) : has(self.metadata) && !has(self.number)",
        "message": "set number or metadata, as from says",
    }]))]
    CostValue {
        /// Where the cost comes from.
        from: CostSource,
        /// 0 checks the count without adding to it.
        #[schemars(range(min = 0, max = 1_000_000_000))]
        number: i64,
        /// A number in the request's dynamic metadata. Without it the default applies.
        metadata: MetadataKey,
    }
}

section! {
    #[schemars(extend("required" = ["namespace", "key"]))]
    MetadataKey {
        /// Such as envoy.filters.http.ext_authz.
        #[schemars(length(min = 1, max = 253))]
        namespace: String,
        /// The key in that namespace.
        #[schemars(length(min = 1, max = 253))]
        key: String,
    }
}

section! {
    #[schemars(extend("required" = ["requests", "unit"]))]
    Rate {
        /// How many. 0 refuses all.
        #[schemars(range(min = 0, max = u32::MAX))]
        requests: i64,
        /// In how long. A month has 30 days, and a year 365.
        unit: RateUnit,
        /// How many requests may come at once, which is at least requests and by default as many. Only for local limits.
        #[schemars(range(min = 0, max = u32::MAX))]
        burst: i64,
        /// An object in the request's dynamic metadata, with requests_per_unit and unit, which takes the place of
        /// requests and unit. Only for global limits.
        from_metadata: MetadataKey,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.headers) || has(self.queryParams) || has(self.methods) || has(self.path) || has(self.sourceCIDR)",
        "message": "set at least one of headers, queryParams, methods, path and sourceCIDR",
    }]))]
    ClientSelector {
        /// Headers, all of which must match.
        #[schemars(length(min = 1, max = 16))]
        headers: Vec<ValueMatch>,
        /// Query parameters, all of which must match.
        #[schemars(length(min = 1, max = 16))]
        query_params: Vec<ValueMatch>,
        /// The method must be one of those that are not inverted, if there are any, and none of those that are.
        #[schemars(length(min = 1, max = 9))]
        methods: Vec<MethodMatch>,
        /// The path, without its query.
        path: PathMatch,
        /// The client's address.
        #[serde(rename = "sourceCIDR")]
        source_cidr: SourceMatch,
    }
}

section! {
    #[schemars(extend("required" = ["name"], "x-kubernetes-validations" = value_rules()))]
    ValueMatch {
        /// Exact is the default. Distinct selects any value, and counts each apart.
        r#type: ValueMatchType,
        /// Its name.
        #[schemars(length(min = 1, max = 256))]
        name: String,
        /// The value, or a regular expression in RE2's syntax for the whole of it.
        #[schemars(length(max = 1024))]
        value: String,
        /// Selects the requests that do not match, those that lack the name too.
        invert: bool,
    }
}

section! {
    #[schemars(extend("required" = ["value"]))]
    MethodMatch {
        /// The method.
        #[schemars(extend("enum" = METHODS))]
        value: String,
        /// Excludes the method.
        invert: bool,
    }
}

section! {
    PathMatch {
        /// PathPrefix, the default, matches whole segments.
        r#type: PathMatchType,
        /// The path, or a regular expression in RE2's syntax for the whole of it. The default is /.
        #[schemars(length(min = 1, max = 1024))]
        value: String,
        /// Selects the requests that do not match.
        invert: bool,
    }
}

section! {
    #[schemars(extend("required" = ["value"]))]
    SourceMatch {
        /// Exact, the default, counts the whole block together. Distinct counts each address apart.
        r#type: SourceMatchType,
        /// A block of addresses, such as 192.0.2.0/24.
        #[schemars(length(max = 64), extend("x-kubernetes-validations" = [
            {"rule": "isCIDR(self)", "message": "must be a block of addresses, such as 192.0.2.0/24"},
        ]))]
        value: String,
        /// Selects the addresses outside the block.
        invert: bool,
    }
}
