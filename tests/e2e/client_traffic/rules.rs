//! What the API server refuses, and in what words.

use berth_testbed::{Bed, Value, json};

use super::site::policy;

pub(super) async fn refusals(bed: &Bed) {
    let group = "gateway.networking.k8s.io";
    let web = json!({"group": group, "kind": "Gateway", "name": "web"});
    let selecting = |expression| json!([{"kind": "Gateway", "matchExpressions": [expression]}]);
    let validation = |mut fields: Value| {
        fields["caCertificateRefs"] = json!([{"name": "ca"}]);
        fields
    };
    let unedited = "Host, Content-Length and Transfer-Encoding cannot be modified";
    let cases = [
        ("targetRefs", json!([]), "one of targetRef, targetRefs and targetSelectors is required"),
        ("targetRef", web, "targetRef and targetRefs cannot both be set"),
        (
            "targetRefs",
            json!([{"group": "", "kind": "Gateway", "name": "web"}]),
            "group must be gateway.networking.k8s.io",
        ),
        (
            "targetRefs",
            json!([{"group": group, "kind": "HTTPRoute", "name": "web"}]),
            "kind must be one of Gateway, ListenerSet",
        ),
        ("targetSelectors", json!([{"kind": "Service"}]), "kind must be one of Gateway, ListenerSet"),
        (
            "targetSelectors",
            selecting(json!({"key": "a", "operator": "In"})),
            "values is required for In and NotIn",
        ),
        ("clientIPDetection", json!({}), "exactly one of xForwardedFor and customHeader"),
        ("clientIPDetection.xForwardedFor", json!({}), "exactly one of numTrustedHops and trustedCIDRs"),
        ("clientIPDetection.xForwardedFor.trustedCIDRs", json!(["10.0.0.0/33"]), "each must be a CIDR block"),
        ("tls", json!({"maxVersion": "1.1"}), "must not be above maxVersion"),
        ("tls", json!({"minVersion": "1.3", "maxVersion": "1.2"}), "must not be above maxVersion"),
        ("tls", json!({"minVersion": "1.3", "ciphers": ["AES128-SHA"]}), "ciphers has no effect"),
        ("tls.ciphers", json!(["RC4-MD5"]), "Unsupported value"),
        ("tls.alpnProtocols", json!(["a,b"]), "should match"),
        ("tls.clientValidation", json!({}), "caCertificateRefs: Required value"),
        (
            "tls.clientValidation",
            validation(json!({"optional": true, "spkiHashes": []})),
            "need a mode of RequireAndVerify",
        ),
        (
            "tls.clientValidation",
            validation(json!({"mode": "Request", "allowExpiredCertificate": true})),
            "needs a mode of VerifyIfGiven",
        ),
        ("tls.clientValidation", validation(json!({"certificateHashes": ["abc"]})), "should match"),
        ("headers", json!({"requestID": "Generate", "preserveXRequestID": true}), "cannot both be set"),
        (
            "headers.xForwardedClientCert.certDetailsToAdd",
            json!(["URI"]),
            "needs a mode of AppendForward or SanitizeSet",
        ),
        ("headers.earlyRequestHeaders.set", json!([{"name": "Host", "value": "a"}]), unedited),
        ("headers.lateResponseHeaders.remove", json!(["Content-Length"]), unedited),
        ("headers.earlyRequestHeaders.add", json!([{"name": "a", "value": "b\r\nc: d"}]), "should match"),
        ("headers.maxRequestHeaderLimit", json!("1Mi"), "must be between 1Ki and 256Ki"),
        ("timeout.tcp.tlsHandshakeTimeout", json!("0s"), "must be between 1ms and 2m"),
        ("timeout.tcp.connectionInspectionTimeout", json!("1h"), "must be between 1ms and 2m"),
        ("connection.bufferLimit", json!(1), "must be between 1Ki and 16Mi"),
        ("connection.connectionLimit.closeDelay", json!("1s"), "closeDelay needs value"),
        ("connection.connectionLimit", json!({"value": 1, "closeDelay": "1m"}), "must be between 0s and 10s"),
        ("tcpKeepalive.idleTime", json!("10h"), "must be between 1s and 9h"),
        ("tcpKeepalive.interval", json!("500ms"), "must be between 1s and 9h"),
        ("http2.initialStreamWindowSize", json!("1Ki"), "must be between 65535 and 16Mi"),
        ("http2.initialConnectionWindowSize", json!("1Gi"), "must be between 65535 and 64Mi"),
        (
            "http2",
            json!({"maxConcurrentStreams": 1000, "initialStreamWindowSize": "1Mi"}),
            "must not exceed 256Mi",
        ),
        ("healthCheck.path", json!("healthz"), "should match"),
    ];
    let mut wrong = Vec::new();
    for (field, value, expected) in cases {
        let mut manifest = policy("refused", json!({}));
        *field.split('.').fold(&mut manifest["spec"], |object, name| &mut object[name]) = value;
        let outcome =
            bed.try_apply(&manifest).await.map_or_else(|error| format!("{error:#}"), |_| "accepted".into());
        if !outcome.contains(expected) {
            wrong.push(format!("{}: {outcome}", manifest["spec"]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
