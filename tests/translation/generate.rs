//! Seeded objects over a small set of names, so that they refer to one another, collide and dangle. Many of
//! their strings are special to Envoy. Most of them are valid by their schemas.

use berth_testbed::{Authority, Certificate};
use fastrand::Rng;
use serde_json::{Value, json};

pub(crate) const NAMESPACES: [&str; 2] = ["left", "right"];
const NAMES: [&str; 3] = ["one", "two", "dotted.name"];
const HOSTNAMES: [&str; 5] =
    ["a.example.com", "b.a.example.com", "*.example.com", "*.a.example.com", "other.org"];
const PATHS: [&str; 7] = ["/", "/a", "/a/", "/a/b", "/a.b+(c)$", "/%41%25", "/*"];
const TEXTS: [&str; 9] = ["x", "%", "100%", "%REQ(host)%", "%%", "a\\1", "{}\"", "a\r\nb", "\u{0}é"];
const HEADERS: [&str; 7] = ["x-a", "X-A", "x-b", "host", "%", "content-length", "x-envoy-retry-on"];
const REGEX_PARTS: [&str; 40] = [
    "a",
    "/",
    "é",
    ".",
    "*",
    "+",
    "?",
    "|",
    "(",
    ")",
    "(?:",
    "(?i)",
    "(?P<n>",
    "(?=",
    "[",
    "]",
    "[^",
    "-",
    "[a-z]",
    "[:alpha:]",
    "{",
    "}",
    "{2}",
    "{0}",
    "{30,}",
    "{2,40}",
    "^",
    "$",
    "\\",
    "\\d",
    "\\W",
    "\\pL",
    "\\p{Greek}",
    "\\Q",
    "\\E",
    "\\x41",
    "\\1",
    "\\0",
    "\\b",
    "\\C",
];
const GATEWAY_API: &str = "gateway.networking.k8s.io";

pub(crate) struct Generator {
    pub rng: Rng,
    authority: Authority,
    certificates: [Certificate; 2],
}

impl Generator {
    pub(crate) fn new(seed: u64) -> Self {
        let authority = Authority::new("authority");
        let certificates = [authority.issue(&["a.example.com"]), authority.issue(&["*.example.com"])];
        Self { rng: Rng::with_seed(seed), authority, certificates }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Null, which drops the field, except once in `odds` times.
    fn sometimes(&mut self, odds: u32, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.rng.u32(..odds) == 0 { make(self) } else { Value::Null }
    }

    fn maybe<T: Clone + Into<Value>>(&mut self, odds: u32, choices: &[T]) -> Value {
        self.sometimes(odds, |this| this.pick(choices).into())
    }

    fn list(&mut self, least: usize, most: usize, mut make: impl FnMut(&mut Self, usize) -> Value) -> Value {
        (0..self.rng.usize(least..=most)).map(|position| make(self, position)).collect()
    }

    pub(crate) fn regex(&mut self) -> String {
        (0..self.rng.usize(1..8)).map(|_| self.pick(&REGEX_PARTS)).collect()
    }

    pub(crate) fn object(&mut self) -> Value {
        let kind = self.pick(&[
            "Gateway",
            "Gateway",
            "ListenerSet",
            "HTTPRoute",
            "HTTPRoute",
            "HTTPRoute",
            "GRPCRoute",
            "TLSRoute",
            "TCPRoute",
            "UDPRoute",
            "ReferenceGrant",
            "BackendTLSPolicy",
            "BackendTrafficPolicy",
            "ClientTrafficPolicy",
            "SecurityPolicy",
            "EnvoyExtensionPolicy",
            "Namespace",
            "Service",
            "Service",
            "EndpointSlice",
            "EndpointSlice",
            "Secret",
            "Secret",
            "ConfigMap",
        ]);
        let namespace = self.pick(&[NAMESPACES[0], NAMESPACES[0], NAMESPACES[1]]);
        let name = self.pick(if kind == "Service" { &NAMES[..2] } else { &NAMES });
        let mut object = json!({"apiVersion": format!("{GATEWAY_API}/v1"), "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        let body = match kind {
            "Gateway" => json!({"spec": self.gateway()}),
            "ListenerSet" => json!({"spec": {"parentRef": self.named(), "listeners": self.listeners()}}),
            "ReferenceGrant" => json!({"spec": self.grant()}),
            "BackendTLSPolicy" => json!({"spec": self.backend_tls()}),
            "BackendTrafficPolicy" | "ClientTrafficPolicy" | "SecurityPolicy" | "EnvoyExtensionPolicy" => {
                json!({"apiVersion": "berth.dev/v1alpha1", "spec": self.policy(kind)})
            }
            "Namespace" => json!({
                "apiVersion": "v1",
                "metadata": {"namespace": null, "name": namespace, "labels": {"open": self.pick(&["yes", "no"])}},
            }),
            "Service" => self.service(),
            "EndpointSlice" => self.endpoint_slice(),
            "Secret" => {
                let (chain, key) = (self.rng.usize(..2), self.pick(&[0, 0, 0, 1]));
                let (chain, key) = (&self.certificates[chain].pem, &self.certificates[chain ^ key].key_pem);
                json!({"apiVersion": "v1", "stringData": {"tls.crt": chain, "tls.key": key}})
            }
            "ConfigMap" => {
                let pem = self.authority.pem();
                json!({"apiVersion": "v1", "data": {"ca.crt": self.pick(&[&*pem, &pem, &pem.repeat(2), "junk"])}})
            }
            route => json!({"spec": self.route(route)}),
        };
        if kind == "Gateway" || kind.ends_with("Route") {
            object["metadata"]["labels"] = json!({"tier": self.maybe(2, &["gold"])});
        }
        json_patch::merge(&mut object, &body);
        drop_nulls(&mut object);
        object
    }

    /// A policy that may refuse requests, which is Berth's or Envoy Gateway's.
    pub(crate) fn guard(&mut self) -> Value {
        let (ours, theirs) = ("berth.dev/v1alpha1", "gateway.envoyproxy.io/v1alpha1");
        let (version, kind) = self.pick(&[
            (ours, "SecurityPolicy"),
            (ours, "SecurityPolicy"),
            (theirs, "SecurityPolicy"),
            (theirs, "ClientTrafficPolicy"),
        ]);
        let mut spec = self.policy(kind);
        if kind == "SecurityPolicy" {
            spec["authorization"] = json!({"defaultAction": self.pick(&["Allow", "Deny"])});
        }
        let metadata = json!({"namespace": self.pick(&NAMESPACES), "name": self.pick(&NAMES)});
        let mut object = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
        drop_nulls(&mut object);
        object
    }

    /// One of many routes, nearly all of which name the Gateway `left/one`.
    pub(crate) fn numbered_route(&mut self) -> Value {
        let number = self.rng.usize(..24);
        let kind = ["GRPCRoute", "TLSRoute", "TCPRoute"].get(number % 8).unwrap_or(&"HTTPRoute");
        let mut spec = self.route(kind);
        if self.rng.u32(..8) != 0 {
            spec["parentRefs"][0] = json!({"namespace": NAMESPACES[0], "name": NAMES[0]});
        }
        let metadata = json!({"namespace": NAMESPACES[number % 3 / 2], "name": format!("r{number}")});
        drop_nulls(&mut spec);
        json!({"kind": kind, "metadata": metadata, "spec": spec})
    }

    fn named(&mut self) -> Value {
        json!({"name": self.pick(&NAMES), "namespace": self.maybe(4, &NAMESPACES)})
    }

    fn namespaces(&mut self) -> Value {
        let selector = json!({"from": "Selector", "selector": {"matchLabels": {"open": "yes"}}});
        json!({"namespaces": self.pick(&[json!({"from": "All"}), json!({"from": "Same"}), selector])})
    }

    fn authorities(&mut self) -> Value {
        self.list(1, 2, |this, _| json!({"group": "", "kind": "ConfigMap", "name": this.pick(&NAMES)}))
    }

    fn gateway(&mut self) -> Value {
        let validation = self.sometimes(4, |this| {
            let mode = this.pick(&["AllowValidOnly", "AllowInsecureFallback"]);
            json!({"default": {"validation": {"caCertificateRefs": this.authorities(), "mode": mode}}})
        });
        json!({
            "gatewayClassName": if self.rng.u32(..8) == 0 { "other" } else { "berth" },
            "listeners": self.listeners(),
            "allowedListeners": self.sometimes(2, Self::namespaces),
            "tls": {"frontend": validation, "backend": {"clientCertificateRef": self.sometimes(3, Self::named)}},
        })
    }

    fn listeners(&mut self) -> Value {
        self.list(1, 5, |this, position| {
            let (protocol, port) = this.pick(&[("HTTP", 80), ("HTTP", 80), ("HTTPS", 443), ("TLS", 443), ("TCP", 9000), ("UDP", 9000)]);
            let mode = if protocol == "TLS" { this.pick(&["Passthrough", "Terminate"]) } else { "Terminate" };
            let tls = json!({"mode": mode, "certificateRefs": this.list(1, 2, |this, _| this.named())});
            json!({
                "name": format!("l{position}"),
                "protocol": protocol,
                "port": if this.rng.u32(..6) == 0 { this.pick(&[80, 443, 9000]) } else { port },
                "hostname": if port == 9000 || this.rng.u32(..3) == 0 { Value::Null } else { this.pick(&HOSTNAMES).into() },
                "tls": if port == 443 { tls } else { Value::Null },
                "allowedRoutes": this.sometimes(2, Self::namespaces),
            })
        })
    }

    fn grant(&mut self) -> Value {
        let kinds = ["HTTPRoute", "Gateway", "TLSRoute", "ListenerSet"];
        json!({
            "from": self.list(1, 4, |this, _| json!({"group": GATEWAY_API, "kind": this.pick(&kinds), "namespace": this.pick(&NAMESPACES)})),
            "to": self.list(1, 2, |this, _| json!({"group": "", "kind": this.pick(&["Service", "Secret"]), "name": this.maybe(3, &NAMES)})),
        })
    }

    fn backend_tls(&mut self) -> Value {
        let target = json!({"group": "", "kind": "Service", "name": self.pick(&NAMES), "sectionName": self.maybe(3, &["http", "none"])});
        let names =
            self.sometimes(2, |this| json!([{"type": "Hostname", "hostname": this.pick(&HOSTNAMES)}]));
        json!({"targetRefs": [target], "validation": {"caCertificateRefs": self.authorities(), "hostname": "a.example.com", "subjectAltNames": names}})
    }

    fn policy(&mut self, kind: &str) -> Value {
        let kinds = [
            "Gateway",
            "Gateway",
            "ListenerSet",
            "HTTPRoute",
            "HTTPRoute",
            "GRPCRoute",
            "TLSRoute",
            "TCPRoute",
            "UDPRoute",
        ];
        let enforced = !kind.ends_with("TrafficPolicy") && self.rng.u32(..4) == 0;
        let kinds = if enforced || kind == "ClientTrafficPolicy" { &kinds[..3] } else { &kinds };
        let mut spec = match kind {
            "ClientTrafficPolicy" => self.client_traffic(),
            "BackendTrafficPolicy" => {
                json!({"tcpKeepalive": self.sometimes(2, |this| json!({"probes": this.rng.u8(1..3)}))})
            }
            "EnvoyExtensionPolicy" => {
                let processor = json!({"backendRefs": [{"name": self.pick(&NAMES), "port": 80}]});
                json!({"enforced": enforced, "extProc": self.sometimes(2, |_| json!([processor]))})
            }
            _ => json!({"enforced": enforced, "oidc": self.sometimes(6, |_| json!({}))}),
        };
        spec["targetRefs"] = self.list(1, 3, |this, _| {
            json!({"group": GATEWAY_API, "kind": this.pick(kinds), "name": this.pick(&NAMES), "sectionName": this.maybe(3, &["l0", "l1"])})
        });
        spec["targetSelectors"] =
            self.sometimes(3, |this| json!([{"kind": this.pick(kinds), "matchLabels": {"tier": "gold"}}]));
        spec["mergeType"] = self.maybe(2, &["StrategicMerge", "JSONMerge"]);
        spec
    }

    fn client_traffic(&mut self) -> Value {
        let text = |this: &mut Self| json!([{"type": "RegularExpression", "value": this.regex()}]);
        let edits = |this: &mut Self| json!({this.pick(&["set", "addIfAbsent"]): [{"name": this.pick(&HEADERS[..3]), "value": this.pick(&TEXTS[..7])}]});
        let durations = ["0s", "1ms", "10s", "99999h99999m"];
        let validation = self.sometimes(3, |this| {
            json!({"caCertificateRefs": this.authorities(), "subjectAltNames": this.sometimes(3, |this| json!({"uris": text(this)}))})
        });
        let detection = [
            json!({"xForwardedFor": {"numTrustedHops": 0}}),
            json!({"xForwardedFor": {"trustedCIDRs": ["0.0.0.0/0", "::/0"]}}),
            json!({"customHeader": {"name": self.pick(&HEADERS)}}),
        ];
        json!({
            "proxyProtocol": self.sometimes(3, |this| json!({"optional": this.rng.bool()})),
            "tcpKeepalive": self.sometimes(3, |_| json!({"probes": 127, "idleTime": "9h", "interval": "9h"})),
            "clientIPDetection": self.maybe(2, &detection),
            "tls": {"clientValidation": validation, "ciphers": self.sometimes(3, |_| json!(["AES128-SHA", "AES128-SHA"]))},
            "headers": {"earlyRequestHeaders": self.sometimes(3, edits), "lateResponseHeaders": self.sometimes(3, edits)},
            "timeout": {"tcp": {"idleTimeout": self.maybe(3, &durations)}, "http": {"idleTimeout": self.maybe(3, &durations[..3])}},
            "connection": {"connectionLimit": {"maxConnectionDuration": self.maybe(2, &durations[..3])}},
            "http1": {
                "enableTrailers": self.maybe(3, &[true]), "ignoredUpgradeTypes": self.sometimes(6, text),
                "http10": self.sometimes(3, |this| json!({"useDefaultHost": this.rng.bool()})),
            },
            "healthCheck": self.sometimes(3, |this| json!({"path": this.pick(&PATHS)})),
        })
    }

    fn service(&mut self) -> Value {
        let http = json!({"name": self.pick(&["http", "http", "web"]), "port": 80, "appProtocol": self.maybe(3, &["kubernetes.io/h2c"])});
        json!({"apiVersion": "v1", "spec": {"ports": [http, {"name": "udp", "port": 80, "protocol": "UDP"}]}})
    }

    /// The addresses are those set aside for documentation.
    fn endpoint_slice(&mut self) -> Value {
        let endpoints = self.list(0, 3, |this, _| {
            let conditions =
                json!({"ready": this.maybe(2, &[true, false]), "terminating": this.maybe(3, &[true])});
            json!({"addresses": [format!("192.0.2.{}", this.rng.u8(1..5))], "conditions": conditions})
        });
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "metadata": {"labels": {"kubernetes.io/service-name": self.pick(&NAMES[..2])}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": self.pick(&[8080, 8081])}, {"name": "udp", "port": 5353, "protocol": "UDP"}],
            "endpoints": endpoints,
        })
    }

    fn route(&mut self, kind: &str) -> Value {
        let first = self.rng.usize(..NAMES.len());
        let parents = self.list(1, 3, |this, position| {
            json!({
                "kind": this.maybe(4, &["ListenerSet"]), "name": NAMES[(first + position) % NAMES.len()],
                "namespace": this.maybe(3, &NAMESPACES), "sectionName": this.maybe(5, &["l0", "l1"]),
            })
        });
        let hostnames = self.list(usize::from(kind == "TLSRoute"), 2, |this, _| this.pick(&HOSTNAMES).into());
        match kind {
            "HTTPRoute" | "GRPCRoute" => {
                let rules = self.list(1, 3, |this, _| this.rule(kind == "GRPCRoute"));
                json!({"parentRefs": parents, "hostnames": hostnames, "rules": rules})
            }
            _ => {
                let rules = json!([{"backendRefs": self.list(1, 3, |this, _| this.backend())}]);
                json!({"parentRefs": parents, "hostnames": (kind == "TLSRoute").then_some(hostnames), "rules": rules})
            }
        }
    }

    fn backend(&mut self) -> Value {
        let Value::Object(mut backend) = self.named() else { unreachable!() };
        backend.insert("port".into(), self.pick(&[80, 80, 80, 81]).into());
        backend.insert("weight".into(), self.maybe(2, &[0, 1, 7, 1_000_000]));
        backend.into()
    }

    fn rule(&mut self, grpc: bool) -> Value {
        let backends = self.list(0, 3, |this, _| {
            let mut backend = this.backend();
            backend["filters"] = this.sometimes(4, |this| json!([this.filter(grpc)]));
            backend
        });
        let mut rule = json!({
            "matches": self.list(0, 2, |this, _| this.matcher(grpc)),
            "filters": self.list(0, 2, |this, _| this.filter(grpc)),
            "backendRefs": backends,
        });
        if rule["filters"].to_string().contains("RequestRedirect") {
            rule["backendRefs"] = Value::Null;
        }
        rule["name"] = self.sometimes(3, |this| format!("l{}", this.rng.u8(..3)).into());
        if !grpc {
            let durations = ["0s", "1ms", "10s", "99999h99999m"];
            rule["timeouts"] = self.sometimes(
                3,
                |this| json!({this.pick(&["request", "backendRequest"]): this.pick(&durations)}),
            );
            rule["retry"] = self.sometimes(3, |this| {
                json!({"attempts": this.maybe(2, &[0, 3, i32::MAX]), "codes": [503], "backoff": this.maybe(2, &durations)})
            });
        }
        rule
    }

    fn value_match(&mut self) -> Value {
        match self.rng.u32(..3) {
            0 => json!([{"type": "RegularExpression", "name": self.pick(&HEADERS), "value": self.regex()}]),
            _ => json!([{"name": self.pick(&HEADERS), "value": self.pick(&TEXTS)}]),
        }
    }

    fn matcher(&mut self, grpc: bool) -> Value {
        let headers = self.sometimes(3, Self::value_match);
        match (grpc, self.rng.u32(..5)) {
            (true, 0) => json!({"method": {"type": "RegularExpression", "service": self.regex()}}),
            (true, _) => {
                json!({"method": {"service": self.maybe(2, &["a.B", ".b"]), "method": "Get"}, "headers": headers})
            }
            (false, 0) => json!({"path": {"type": "RegularExpression", "value": self.regex()}}),
            (false, kind) => json!({
                "path": {"type": if kind == 1 { "Exact" } else { "PathPrefix" }, "value": self.pick(&PATHS)},
                "method": self.maybe(4, &["GET", "CONNECT"]), "headers": headers, "queryParams": self.sometimes(4, Self::value_match),
            }),
        }
    }

    fn filter(&mut self, grpc: bool) -> Value {
        let header = |this: &mut Self| json!([{"name": this.pick(&HEADERS), "value": this.pick(&TEXTS)}]);
        let headers = json!({"set": self.sometimes(2, header), "add": self.sometimes(2, header), "remove": self.sometimes(3, |this| json!([this.pick(&[":path", "x-a", "x-b", ""])]))});
        let path = self.sometimes(2, |this| {
            let text = this.pick(&["", "/", "/new/", "/\\1$0%", "bare", "/a b", "/a?b#c", "/\n"]);
            match this.rng.bool() {
                true => json!({"type": "ReplaceFullPath", "replaceFullPath": text}),
                false => json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": text}),
            }
        });
        match self.rng.u32(..if grpc { 3 } else { 7 }) {
            0 => json!({"type": "RequestHeaderModifier", "requestHeaderModifier": headers}),
            1 => json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": headers}),
            2 => {
                json!({"type": "RequestMirror", "requestMirror": {"backendRef": {"name": self.pick(&NAMES), "port": 80}, "percent": self.maybe(2, &[0, 30])}})
            }
            3 => {
                json!({"type": "URLRewrite", "urlRewrite": {"path": path, "hostname": self.maybe(2, &["new.org"])}})
            }
            4 => {
                json!({"type": "RequestRedirect", "requestRedirect": {"path": path, "scheme": self.maybe(2, &["https"]), "port": self.maybe(3, &[1, 65535])}})
            }
            5 => {
                json!({"type": "CORS", "cors": {"allowOrigins": [self.pick(&["*", "https://*.a.org:443", "http://*", "http://a.org:99999"])], "allowHeaders": [self.pick(&HEADERS)]}})
            }
            _ => {
                json!({"type": "ExtensionRef", "extensionRef": {"group": "x.org", "kind": "X", "name": "x"}})
            }
        }
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
