//! Tests of `compressor` and `responseOverride`.

use berth_testbed::json;

use super::site::{NAMESPACE, Site};

pub(super) async fn responses_are_compressed_as_the_client_allows(site: &Site<'_>) {
    let [pod] = site.pods().await;
    let every =
        json!([{"type": "Gzip", "gzip": {}}, {"type": "Brotli", "brotli": {}}, {"type": "Zstd", "zstd": {}}]);
    let all = site.route("compress-all", &[&pod], json!({"compressor": every})).await;
    let one = site.route("compress-one", &[&pod], json!({"compressor": [{"type": "Zstd"}]})).await;
    let none = site.route("compress-none", &[&pod], json!({"retry": {}})).await;
    site.start().await;
    for (route, accepted, encoding, start) in [
        (&all, "gzip", Some("gzip"), &b"\x1f\x8b"[..]),
        (&all, "zstd", Some("zstd"), b"\x28\xb5\x2f\xfd"),
        (&all, "gzip, deflate, br, zstd", Some("br"), b""),
        (&all, "br;q=0.5, gzip", Some("gzip"), b"\x1f\x8b"),
        (&all, "identity", None, b"from a pod"),
        (&one, "gzip, br, zstd", Some("zstd"), b"\x28\xb5\x2f\xfd"),
        (&one, "gzip, br", None, b"from a pod"),
        (&none, "gzip, br, zstd", None, b"from a pod"),
    ] {
        let response = route.send(route.get("/").header("accept-encoding", accepted)).await;
        assert_eq!(response.header("content-encoding"), encoding, "{} {accepted}", route.name);
        assert!(
            response.body.starts_with(start) && (response.body.len() < 100) == encoding.is_some(),
            "{response:?}"
        );
    }
}

pub(super) async fn matching_responses_are_replaced(site: &Site<'_>) {
    const TEXT: &str = "100% %ENVIRONMENT(PATH)% %";
    let [pod] = site.pods().await;
    let data = json!({"a": "not this", "response.body": "<h1>Sorry</h1>"});
    let metadata = json!({"namespace": NAMESPACE, "name": "page"});
    site.bed
        .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        .await;
    let status = |code| json!({"statusCodes": [{"value": code}]});
    let says = |text| json!({"body": {"inline": text}});
    let of_type = |prefix| json!([{"name": "Content-Type", "value": {"type": "Prefix", "value": prefix}}]);
    let to = |path| json!({"type": "ReplaceFullPath", "replaceFullPath": path});
    let headers = json!({"set": [{"name": "a", "value": TEXT}], "add": [{"name": "a", "value": "2"}]});
    let page = json!({"type": "ValueRef", "valueRef": {"group": "", "kind": "ConfigMap", "name": "page"}});
    let spec = json!({"rateLimit": {"local": {"rules": [
        {"clientSelectors": [{"path": {"value": "/limited"}}], "limit": {"requests": 0, "unit": "Hour"}},
    ]}}, "responseOverride": [
        {"match": status(404), "response": {"statusCode": 410, "contentType": "text/x-gone", "body": {"inline": TEXT}, "header": headers}},
        {"match": status(429), "source": "Local", "response": says("ours")},
        {"match": status(429), "source": "Backend", "response": says("theirs")},
        {"match": {"statusCodes": [{"value": 400}], "responseHeaders": of_type("text/")}, "response": says("text")},
        {"match": {"statusCodes": [{"value": 402}], "responseHeaders": of_type("image/")}, "response": says("image")},
        {"match": status(401), "redirect": {"path": to("/login?next=%2F")}},
        {"match": status(403), "redirect": {"scheme": "https", "hostname": "id.test", "port": 8443, "path": to("/"), "statusCode": 301}},
        {"match": {"statusCodes": [{"type": "Range", "range": {"start": 404, "end": 511}}]}, "response": {"body": page}},
    ]});
    let route = site.route("override", &[&pod], spec).await;
    site.start().await;
    let own = "from a pod ".repeat(20);
    for (path, status, body, location) in [
        ("/", 200, &*own, None),
        ("/fail/404/9", 410, TEXT, None),
        ("/limited", 429, "ours", None),
        ("/fail/429/9", 429, "theirs", None),
        ("/fail/400/9", 400, "text", None),
        ("/fail/402/9", 402, &own, None),
        ("/fail/401/9", 302, "", Some("/login?next=%2F")),
        ("/fail/403/9", 301, "", Some("https://id.test:8443/")),
        ("/fail/405/9", 405, "<h1>Sorry</h1>", None),
        ("/fail/511/9", 511, "<h1>Sorry</h1>", None),
        ("/fail/512/9", 512, &own, None),
    ] {
        let response = route.send(route.get(path)).await;
        assert_eq!(
            (response.status, &*response.text(), response.header("location")),
            (status, body, location),
            "{path}"
        );
    }
    let gone = route.send(route.get("/fail/404/9")).await;
    assert_eq!(gone.header("content-type"), Some("text/x-gone"));
    assert_eq!(gone.headers.get_all("a").iter().collect::<Vec<_>>(), [TEXT, "2"]);
}
