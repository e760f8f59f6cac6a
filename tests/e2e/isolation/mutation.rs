//! Seeded edits of an object, guided by its CRD's schema: fields go missing, references dangle and strings
//! turn hostile. The API server has the last word on whether the result is valid.

use std::collections::HashMap;

use berth_testbed::{Value, json};
use fastrand::Rng;
use regex::Regex;

const TEXTS: &[&str] = &[
    "",
    "a",
    "*",
    "/",
    "//",
    "/a/",
    "/a/../b",
    "/%2f",
    "/%",
    "/a?b#c",
    "/é",
    "/\\1$0",
    "%",
    "%%",
    "%REQ(a)%",
    "%NOPE%",
    "a\0b",
    "a\r\nb: c",
    "\t",
    " a ",
    "\u{7f}",
    "\u{2028}",
    "💥",
    "host",
    "Host",
    ":path",
    "content-length",
    "connection",
    "x-envoy-original-path",
    "cookie",
    "te",
    "(",
    "[",
    "\\",
    "a**",
    "(?=a)",
    "(?x) a",
    "\\pL{500}",
    "(a{100}){100}",
    "\\C",
    "\\Qa",
    "(?P<n>a)(?P<n>b)",
    "[[:foo:]]",
    "\\1",
    "[a&&b]",
    "\\b{start}",
    "(?i)é",
    ".*",
    "example.invalid",
    "*.invalid",
    "*.example.invalid",
    "a.example.invalid",
    "EXAMPLE.invalid",
    "1.2.3",
    "a..b",
    "https://*",
    "https://*.invalid:0",
    "http://a.invalid:99999",
    "https://a.invalid/keys",
    "spiffe://a.invalid/b",
    "0s",
    "1ms",
    "1s",
    "99999h",
    "1h1h1h1h",
    "0",
    "1Ki",
    "999Gi",
    "192.0.2.0/24",
    "2001:db8::/129",
    "{}",
    "\"",
];
const NUMBERS: &[i64] = &[
    0,
    1,
    2,
    80,
    100,
    301,
    443,
    503,
    599,
    1023,
    19_000,
    65_535,
    1_000_000,
    i32::MAX as i64,
    1 << 32,
    i64::MAX,
    -1,
];

/// What a field of this name can point at. Some of it exists.
fn referents(field: &str) -> &'static [&'static str] {
    match field {
        "name" => &["web", "more", "tls", "ca", "missing", "bystander"],
        "namespace" => &["mallory", "bystander", "berth-system", "missing"],
        "kind" => {
            &["Service", "Secret", "ConfigMap", "Gateway", "ListenerSet", "HTTPRoute", "TCPRoute", "Pod"]
        }
        "group" => &["", "gateway.networking.k8s.io", "example.invalid"],
        "sectionName" => &["http", "https", "tls", "tcp", "udp", "missing"],
        "protocol" => &["HTTP", "HTTPS", "TLS", "TCP", "UDP", "example.invalid/new"],
        "gatewayClassName" => &["berth"],
        _ => &[],
    }
}

pub(super) struct Mutator {
    pub random: Rng,
    patterns: HashMap<String, Option<Regex>>,
}

impl Mutator {
    pub(super) fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), patterns: HashMap::new() }
    }

    /// Changes one place in `value`, the deeper the likelier.
    pub(super) fn mutate(&mut self, field: &str, value: &mut Value, schema: &Value) {
        let descend = self.random.u8(..10) < 7;
        match (value, schema["properties"].as_object()) {
            (Value::Object(fields), Some(properties)) => {
                let present = self.random.choice(
                    fields.keys().filter(|name| properties.contains_key(*name)).cloned().collect::<Vec<_>>(),
                );
                match present.filter(|_| descend) {
                    Some(name) if self.random.u8(..10) == 0 && !is_required(schema, &name) => {
                        drop(fields.remove(&name))
                    }
                    Some(name) => self.mutate(&name, &mut fields[&name], &properties[&name]),
                    None => {
                        if let Some((name, schema)) = self.random.choice(properties) {
                            fields.insert(name.clone(), self.generate(name, schema, 0));
                        }
                    }
                }
            }
            (Value::Array(items), _) if !items.is_empty() => {
                let index = self.random.usize(..items.len());
                match self.random.u8(..4) {
                    _ if descend => self.mutate(field, &mut items[index], &schema["items"]),
                    0 => drop(items.remove(index)),
                    1 => items.push(items[index].clone()),
                    _ => items.push(self.generate(field, &schema["items"], 0)),
                }
            }
            (value, _) => *value = self.generate(field, schema, 0),
        }
    }

    fn generate(&mut self, field: &str, schema: &Value, depth: usize) -> Value {
        if let Some(choices) = schema["enum"].as_array() {
            return self.random.choice(choices).cloned().unwrap_or_default();
        }
        match schema["type"].as_str() {
            Some("object") => self.object(schema, depth),
            Some("array") => (0..self.random.usize(1..3))
                .map(|_| self.generate(field, &schema["items"], depth + 1))
                .collect(),
            Some("boolean") => self.random.bool().into(),
            Some("integer" | "number") => {
                let [least, most] = [("minimum", f64::MIN), ("maximum", f64::MAX)]
                    .map(|(bound, or)| schema[bound].as_f64().unwrap_or(or));
                let fitting: Vec<i64> = NUMBERS
                    .iter()
                    .copied()
                    .chain([least as i64, most as i64])
                    .filter(|n| (least..=most).contains(&(*n as f64)))
                    .collect();
                json!(self.random.choice(fitting))
            }
            _ => self.text(field, schema).into(),
        }
    }

    /// Of the fields that a `type` chooses between, only the chosen one is set.
    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let Some(properties) = schema["properties"].as_object() else {
            return if schema["additionalProperties"].is_object() {
                json!({"a": self.text("", &schema["additionalProperties"])})
            } else {
                json!({})
            };
        };
        let variants =
            properties.get("type").and_then(|it| it["enum"].as_array()).cloned().unwrap_or_default();
        let chosen = self.random.choice(&variants).cloned().unwrap_or_default();
        let names = |variant: &Value, field: &str| {
            variant.as_str().is_some_and(|variant| variant.eq_ignore_ascii_case(field))
        };
        let mut object = json!({});
        for (name, property) in properties {
            let is_variant = variants.iter().any(|variant| names(variant, name));
            if name == "type" && !chosen.is_null() {
                object[name] = chosen.clone();
            } else if is_required(schema, name)
                || names(&chosen, name)
                || !is_variant && self.random.usize(..depth + 3) == 0
            {
                object[name] = self.generate(name, property, depth + 1);
            }
        }
        object
    }

    fn text(&mut self, field: &str, schema: &Value) -> String {
        let longest = schema["maxLength"].as_u64().unwrap_or(20_000) as usize;
        let long = ["a".repeat(longest), format!("/{}", "%".repeat(longest - 1))];
        let plausible = referents(field);
        let mut texts: Vec<&str> = plausible.into();
        if plausible.is_empty() || field == "name" && self.random.u8(..3) == 0 {
            texts.extend(TEXTS.iter().copied().chain(long.iter().map(String::as_str)));
        }
        let pattern = schema["pattern"].as_str().unwrap_or_default();
        let pattern = self.patterns.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok());
        texts.retain(|text| {
            text.len() <= longest && pattern.as_ref().is_none_or(|pattern| pattern.is_match(text))
        });
        self.random.choice(texts).unwrap_or_default().to_owned()
    }
}

fn is_required(schema: &Value, name: &str) -> bool {
    schema["required"].as_array().is_some_and(|required| required.iter().any(|it| it == name))
}
