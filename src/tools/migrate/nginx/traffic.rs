//! Converts the annotations for sizes, timeouts, retries, affinity and rate limits to a BackendTrafficPolicy.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Context, annotations::Annotations, security::block};

/// What `maxContentLength` takes at most.
const LARGEST_BODY: u64 = 4095 << 20;
/// A rule has eight selectors, and one is for the client's own address.
const MOST_EXEMPT: usize = 7;

pub(super) struct Traffic {
    /// The fields of the policy.
    pub policy: Value,
    /// A rule's `sessionPersistence`.
    pub persistence: Option<Value>,
}

/// The policy of an Ingress with no annotations, which each Gateway has for its routes.
pub(super) fn defaults(cx: &Context) -> Value {
    Traffic::read(&mut Annotations::new(None, &cx.controller), cx).policy
}

/// Gateway API allows five digits to a unit.
pub(super) fn duration(seconds: u32) -> String {
    match seconds {
        ..100_000 => format!("{seconds}s"),
        _ => format!("{}h{}s", (seconds / 3600).min(99_999), seconds % 3600),
    }
}

impl Traffic {
    pub(super) fn read(annotations: &mut Annotations, cx: &Context) -> Self {
        let size = annotations.parsed("proxy-body-size", "a size such as 8m", bytes).unwrap_or(1 << 20);
        let size =
            Some(size).filter(|size| (1..=LARGEST_BODY).contains(size)).map(|size| match size % (1 << 20) {
                0 => json!(format!("{}Mi", size >> 20)),
                _ => json!(size),
            });
        let policy = json!({
            "maxContentLength": size,
            "timeout": timeouts(annotations),
            "retry": retry(annotations),
            "loadBalancer": balancer(annotations),
        });
        let mut traffic = Self { policy, persistence: None };
        traffic.affinity(annotations);
        traffic.rate_limits(annotations, cx);
        traffic
    }

    /// Replaces one of Envoy's own answers.
    pub(super) fn replace_status(&mut self, status: u16, mut replacement: Value) {
        (replacement["match"], replacement["source"]) =
            (json!({"statusCodes": [{"value": status}]}), "Local".into());
        match &mut self.policy["responseOverride"] {
            Value::Array(earlier) => earlier.push(replacement),
            unset => *unset = json!([replacement]),
        }
    }

    fn affinity(&mut self, annotations: &mut Annotations) {
        let is_on =
            annotations.parsed("affinity", "cookie", |text| (text == "cookie").then_some(())).is_some();
        annotations.skip("affinity-");
        annotations.skip("session-cookie-");
        if !is_on {
            return;
        }
        let name = annotations.own("session-cookie-name").unwrap_or("INGRESSCOOKIE");
        let path = annotations.own("session-cookie-path").unwrap_or("/");
        let age =
            annotations.number("session-cookie-max-age").or(annotations.number("session-cookie-expires"));
        if annotations.flag("session-cookie-conditional-samesite-none") == Some(true) {
            annotations.lose(
                "session-cookie-conditional-samesite-none",
                "Envoy gives every browser the same cookie",
            );
        }
        if annotations.own("affinity-mode") == Some("persistent") {
            let lifetime = if age.is_some() { "Permanent" } else { "Session" };
            let cookie = json!({"name": name, "path": path, "lifetimeType": lifetime});
            self.persistence =
                Some(json!({"type": "Cookie", "cookie": cookie, "absoluteTimeout": age.map(duration)}));
            annotations.note(
                "affinity-mode",
                "becomes sessionPersistence, which needs the experimental CRDs of Gateway API v1.7",
            );
            for attribute in ["session-cookie-domain", "session-cookie-samesite", "session-cookie-secure"] {
                annotations.lose(attribute, "is carried only with the affinity-mode balanced");
            }
            return;
        }
        let attributes = json!({
            "Path": path,
            "Domain": annotations.own("session-cookie-domain"),
            "SameSite": annotations.own("session-cookie-samesite"),
            "Secure": (annotations.flag("session-cookie-secure") == Some(true)).then_some(""),
        });
        let cookie = json!({"name": name, "ttl": duration(age.unwrap_or(0)), "attributes": attributes});
        self.policy["loadBalancer"] = hashed(json!({"type": "Cookie", "cookie": cookie}));
    }

    fn rate_limits(&mut self, annotations: &mut Annotations, cx: &Context) {
        let multiplier = annotations.number("limit-burst-multiplier").filter(|it| *it > 0).unwrap_or(5);
        let exempt = ["limit-allowlist", "limit-whitelist"].map(|name| {
            let blocks =
                |text| super::annotations::split(text).into_iter().map(block).collect::<Option<Vec<_>>>();
            annotations.parsed(name, "up to 7 blocks of addresses", |text| {
                blocks(text).filter(|it| it.len() <= MOST_EXEMPT)
            })
        });
        let exempt: Vec<IpNet> = exempt.into_iter().flatten().next().unwrap_or_default();
        let mut rules = Vec::new();
        for (name, unit) in [("limit-rps", "Second"), ("limit-rpm", "Minute")] {
            let Some(requests) = annotations.number(name).filter(|it| *it > 0) else { continue };
            // nginx admits one request, and its burst on top of that.
            let limit = json!({"requests": requests, "unit": unit, "burst": requests.saturating_mul(multiplier).saturating_add(1)});
            for (family, is_v6) in [("0.0.0.0/0", false), ("::/0", true)] {
                let others = exempt.iter().filter(|block| block.addr().is_ipv6() == is_v6);
                let others =
                    others.map(|block| json!({"sourceCIDR": {"value": block.to_string(), "invert": true}}));
                let each = json!({"sourceCIDR": {"type": "Distinct", "value": family}});
                let selectors: Vec<_> = [each].into_iter().chain(others).collect();
                rules.push(json!({"clientSelectors": selectors, "limit": limit, "xRateLimitHeaders": "Off"}));
            }
        }
        if rules.is_empty() {
            return;
        }
        self.policy["rateLimit"] = json!({"local": {"rules": rules}});
        let status = cx.controller.number("limit-req-status-code", 503);
        if status != 429 {
            self.replace_status(429, json!({"response": {"statusCode": status}}));
        }
    }
}

fn bytes(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let power = ["", "k", "m", "g"].iter().position(|each| each.eq_ignore_ascii_case(unit))?;
    Some(digits.parse::<u64>().ok()?.saturating_mul(1 << (10 * power)))
}

/// nginx limits each silence, and never the whole request. Envoy has one such limit for both directions.
fn timeouts(annotations: &mut Annotations) -> Value {
    let mut seconds =
        |name| annotations.parsed(name, "a number of seconds", |text| text.parse().ok().filter(|it| *it > 0));
    let connect: u32 = seconds("proxy-connect-timeout").unwrap_or(5);
    let idle = seconds("proxy-read-timeout").unwrap_or(60).max(seconds("proxy-send-timeout").unwrap_or(0));
    json!({"tcp": {"connectTimeout": duration(connect.min(3600))}, "http": {"streamIdleTimeout": duration(idle)}})
}

/// nginx sends a POST again only if the backend never got it, and Envoy's retries do not look at the method.
fn retry(annotations: &mut Annotations) -> Option<Value> {
    const NAME: &str = "proxy-next-upstream";
    let tries = annotations.number("proxy-next-upstream-tries").filter(|it| *it > 0).unwrap_or(3).min(100);
    let conditions: Vec<_> = annotations.text(NAME).unwrap_or("error timeout").split_whitespace().collect();
    let mut codes: Vec<u16> =
        conditions.iter().filter_map(|it| it.strip_prefix("http_")?.parse().ok()).collect();
    let mut triggers = vec!["connect-failure", "refused-stream", "reset-before-request"];
    if conditions.contains(&"non_idempotent") {
        triggers.push("reset");
    } else if !std::mem::take(&mut codes).is_empty() {
        annotations
            .lose(NAME, "statuses are retried only with non_idempotent, since Envoy would repeat a POST too");
    }
    let on = json!({"triggers": triggers, "httpStatusCodes": codes});
    (tries > 1 && !conditions.contains(&"off")).then(|| json!({"numRetries": tries - 1, "retryOn": on}))
}

fn hashed(hash: Value) -> Value {
    json!({"type": "ConsistentHash", "consistentHash": hash})
}

fn balancer(annotations: &mut Annotations) -> Value {
    let form = "one of $remote_addr, $binary_remote_addr, $host, $http_NAME, $cookie_NAME and $arg_NAME";
    let hash = annotations.parsed("upstream-hash-by", form, |text| {
        let variable = text
            .strip_prefix('$')
            .filter(|it| it.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))?;
        Some(match (variable, variable.split_once('_')) {
            ("remote_addr" | "binary_remote_addr", _) => json!({"type": "SourceIP"}),
            ("host", _) => json!({"type": "Header", "header": {"name": "host"}}),
            (_, Some(("http", name))) => {
                json!({"type": "Header", "header": {"name": name.replace('_', "-")}})
            }
            (_, Some(("cookie", name))) => json!({"type": "Cookie", "cookie": {"name": name}}),
            (_, Some(("arg", name))) => json!({"type": "QueryParams", "queryParams": [{"name": name}]}),
            _ => return None,
        })
    });
    let r#type = annotations.parsed("load-balance", "round_robin or ewma", |text| match text {
        "round_robin" => Some("RoundRobin"),
        "ewma" => Some("LeastRequest"),
        _ => None,
    });
    hash.map_or_else(|| json!({"type": r#type.unwrap_or("RoundRobin")}), hashed)
}
