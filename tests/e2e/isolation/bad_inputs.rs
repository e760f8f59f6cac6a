//! One bad input for each thing that Berth refuses before Envoy can.

use berth_testbed::{Authority, Bed, Certificate, Value, gateway, http_route, json};
use rcgen::{CertificateParams, Issuer, KeyPair, PublicKeyData, SignatureAlgorithm};

use super::{
    bystander::Bystander,
    table::{self, Case},
};

const KEY: &str = "mallory/web";

fn route(mut rule: Value) -> Value {
    let mut route = http_route(KEY, "web", "web");
    rule.as_object_mut().unwrap().entry("backendRefs").or_insert(json!([{"name": "web", "port": 80}]));
    route["spec"]["rules"] = json!([rule]);
    route
}

fn bad_rule(name: &'static str, rule: Value, words: &[&'static str]) -> Case {
    let (bad, good) = (route(rule), route(json!({})));
    Case { name, bad, good, told: ("HTTPRoute", KEY), reason: "UnsupportedValue", words: words.into() }
}

fn path_regex(regex: &str) -> Value {
    json!({"matches": [{"path": {"type": "RegularExpression", "value": regex}}]})
}

fn set_header(name: &str, value: &str) -> Value {
    json!({"filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": name, "value": value}]}}]})
}

fn rules_that_the_schema_allows() -> Vec<Case> {
    let path = "spec.rules[0].matches[0].path.value";
    let header =
        json!({"matches": [{"headers": [{"name": "a", "type": "RegularExpression", "value": "(?=a)"}]}]});
    let rewrite = json!({"type": "URLRewrite", "urlRewrite": {"path": {"type": "ReplaceFullPath", "replaceFullPath": "/a\r\nb"}}});
    let external = route(json!({"backendRefs": [{"name": "external", "port": 80}]}));
    vec![
        bad_rule("an unclosed group", path_regex("/a(b"), &[path]),
        bad_rule("a regex that Rust takes and RE2 does not", path_regex("(?x)/a b"), &[path]),
        bad_rule("a regex that is too large", path_regex(&"[a-z]{1000}".repeat(40)), &[path]),
        bad_rule("a lookahead in a header", header, &["matches[0].headers[0].value"]),
        bad_rule(
            "a header that Envoy forbids",
            set_header("Host", "a"),
            &["set[0].name", "cannot be modified"],
        ),
        bad_rule(
            "a control character in a path",
            json!({"filters": [rewrite]}),
            &["replaceFullPath", "control character"],
        ),
        bad_rule(
            "too many retries",
            json!({"retry": {"attempts": 5_000_000_000_u64}}),
            &["retry.attempts", "between"],
        ),
        bad_rule(
            "too long a backoff",
            json!({"retry": {"backoff": "99999h"}}),
            &["retry.backoff", "an hour"],
        ),
        Case {
            bad: external,
            ..bad_rule("an ExternalName backend", json!({}), &["backendRefs[0]", "ExternalName"])
        },
    ]
}

/// What a newer Gateway API, or an older and laxer one, lets through.
fn rules_of_another_schema() -> Vec<Case> {
    vec![
        bad_rule(
            "an unknown filter",
            json!({"filters": [{"type": "Teleport"}]}),
            &["filters[0].type", "Teleport"],
        ),
        bad_rule(
            "an unknown kind of match",
            json!({"matches": [{"path": {"type": "Glob", "value": "/*"}}]}),
            &["path.type", "Glob"],
        ),
        bad_rule("a pseudo-header", set_header(":path", "/"), &["set[0].name", "not a valid name"]),
        bad_rule(
            "a control character in a header",
            set_header("a", "b\r\nc: d"),
            &["set[0].value", "control character"],
        ),
        bad_rule(
            "a duration that is none",
            json!({"timeouts": {"request": "-1s"}}),
            &["timeouts.request", "not a duration"],
        ),
        bad_rule(
            "a weight out of range",
            json!({"backendRefs": [{"name": "web", "port": 80, "weight": 5_000_000_000_u64}]}),
            &["weight", "between"],
        ),
        bad_rule("a field of another type", json!({"matches": "all"}), &["spec.rules[0].matches"]),
    ]
}

/// Only its size matters, so it need not be a product of primes.
struct Rsa1024(Vec<u8>);

impl PublicKeyData for Rsa1024 {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_RSA_SHA256
    }
}

fn certificate_for(public: &impl PublicKeyData, key: &KeyPair) -> Certificate {
    let issuer = Issuer::new(CertificateParams::default(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["example.com".to_owned()]).unwrap().signed_by(public, &issuer);
    Certificate { pem: certificate.unwrap().pem(), key_pem: key.serialize_pem() }
}

fn certificates(good: &Certificate) -> Vec<Case> {
    let case = |name, bad: Certificate, cause| Case {
        name,
        bad: bad.secret("mallory/tls"),
        good: good.secret("mallory/tls"),
        told: ("Gateway", KEY),
        reason: "InvalidCertificateRef",
        words: vec!["tls.certificateRefs[0]", cause],
    };
    let (other, edwards) =
        (KeyPair::generate().unwrap(), KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap());
    let weak = Rsa1024(
        [&[0x30, 0x81, 0x89, 0x02, 0x81, 0x81, 0x00][..], &[0xc5; 128], &[0x02, 0x03, 1, 0, 1]].concat(),
    );
    let truncated = good.pem[..good.pem.len() / 2].to_owned();
    vec![
        case(
            "half a renewal",
            Certificate { pem: good.pem.clone(), key_pem: other.serialize_pem() },
            "does not match",
        ),
        case("a weak key", certificate_for(&weak, &other), "1024 bits"),
        case("a type of key that Envoy cannot load", certificate_for(&edwards, &edwards), "type of key"),
        case(
            "a truncated certificate",
            Certificate { pem: truncated, key_pem: good.key_pem.clone() },
            "tls.crt",
        ),
    ]
}

fn client_policies() -> Vec<Case> {
    let policy = |mut spec: Value| {
        spec["targetRefs"] =
            json!([{"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "web"}]);
        let metadata = json!({"namespace": "mallory", "name": "web"});
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "ClientTrafficPolicy", "metadata": metadata, "spec": spec})
    };
    let case = |name, bad, words: &[&'static str]| Case {
        name,
        bad: policy(bad),
        good: policy(json!({})),
        told: ("ClientTrafficPolicy", KEY),
        reason: "Invalid",
        words: words.into(),
    };
    let upgrades = json!({"http1": {"ignoredUpgradeTypes": [{"type": "RegularExpression", "value": "a("}]}});
    let clients = json!({"tls": {"clientValidation": {"caCertificateRefs": [{"name": "absent"}]}}});
    vec![
        case("a policy's unclosed group", upgrades, &["spec.http1.ignoredUpgradeTypes[0].value", "RE2"]),
        case("a policy's missing authority", clients, &["caCertificateRefs[0]", "does not exist"]),
    ]
}

fn secure_gateway(more: &[Value]) -> Value {
    let mut gateway = gateway(KEY, "berth", &[80]);
    let listeners = gateway["spec"]["listeners"].as_array_mut().unwrap();
    let tls = json!({"certificateRefs": [{"name": "tls"}]});
    listeners.push(
        json!({"name": "https", "port": 443, "protocol": "HTTPS", "hostname": "example.com", "tls": tls}),
    );
    listeners.extend_from_slice(more);
    gateway
}

fn listeners() -> Vec<Case> {
    let case = |name, listener, reason, cause| Case {
        name,
        bad: secure_gateway(&[listener]),
        good: secure_gateway(&[]),
        told: ("Gateway", KEY),
        reason,
        words: vec!["spec.listeners[2]", cause],
    };
    let twin = json!({"name": "twin", "port": 443, "protocol": "TLS", "hostname": "example.com", "tls": {"mode": "Passthrough"}});
    vec![
        case("a duplicate filter-chain match", twin, "HostnameConflict", "example.com"),
        case(
            "two protocols on a port",
            json!({"name": "tcp", "port": 80, "protocol": "TCP"}),
            "ProtocolConflict",
            "TCP/80",
        ),
        case(
            "an unknown protocol",
            json!({"name": "new", "port": 81, "protocol": "SCTP"}),
            "UnsupportedProtocol",
            "SCTP",
        ),
    ]
}

fn duplicate_domain() -> Case {
    let set = |port: u16| {
        json!({
            "apiVersion": "gateway.networking.k8s.io/v1", "kind": "ListenerSet", "metadata": {"namespace": "mallory", "name": "more"},
            "spec": {"parentRef": {"name": "web"}, "listeners": [{"name": "http", "port": port, "protocol": "HTTP"}]},
        })
    };
    let told = ("ListenerSet", "mallory/more");
    Case {
        name: "a duplicate domain",
        bad: set(80),
        good: set(8080),
        told,
        reason: "HostnameConflict",
        words: vec!["spec.listeners[0]"],
    }
}

async fn drop_route_schema(bed: &Bed) {
    let (kind, name) = ("CustomResourceDefinition", "httproutes.gateway.networking.k8s.io");
    let mut versions = bed.get(kind, name).await["spec"]["versions"].take();
    for version in versions.as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    }
    bed.patch(kind, name, json!({"spec": {"versions": versions}})).await;
    let unknown = route(json!({"filters": [{"type": "Teleport"}]}));
    berth_testbed::eventually("the laxer schema", async || bed.try_apply(&unknown).await).await;
}

#[test]
fn each_bad_input_is_refused_in_its_owners_status_and_harms_nobody() {
    Bed::run(async |bed| {
        let mut bystander = Bystander::start(bed).await;
        let good = Authority::new("test").issue(&["example.com"]);
        bed.tenant(KEY, "berth").await;
        bed.apply(good.secret("mallory/tls")).await;
        bed.apply(secure_gateway(&[])).await;
        let spec = json!({"type": "ExternalName", "externalName": "example.invalid"});
        bed.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "mallory", "name": "external"}, "spec": spec})).await;
        table::healthy(bed, ("Gateway", KEY)).await;

        for cases in [rules_that_the_schema_allows(), certificates(&good), listeners(), client_policies()] {
            table::run(bed, &mut bystander, cases).await;
        }
        bed.patch("Gateway", KEY, json!({"spec": {"allowedListeners": {"namespaces": {"from": "Same"}}}}))
            .await;
        table::run(bed, &mut bystander, vec![duplicate_domain()]).await;

        drop_route_schema(bed).await;
        let request = bystander.envoy.request(bed.target_port(KEY, 80).await);
        request.answers(500).await;
        table::run(bed, &mut bystander, rules_of_another_schema()).await;
        request.reaches(KEY).await;
        bystander.assert_unharmed().await;
    });
}
