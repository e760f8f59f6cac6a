//! Holds converted Ingresses to the behaviour that ingress-nginx documents.

use std::collections::{BTreeMap, BTreeSet};

use berth_testbed::{Backend, Bed, Request, Value, ensure, eventually, json};

use super::{Migrated, ingresses};
use crate::edge::site::EdgeSite;

const SHA: &str = "ann:{SHA}6NSi9zGis3/LFpY50UzLk1CVLVk=";
const BCRYPT: &str = "ann:$2y$05$Wn3hGMiVRbqXUm0yJYB1Iu";
/// `ann:change-me`.
const LOGIN: &str = "Basic YW5uOmNoYW5nZS1tZQ==";

struct Client {
    plain: Request,
    secure: Request,
    authority: String,
}

impl Client {
    /// `[https://]HOST/PATH`, with the host's first labels.
    fn get(&self, url: &str) -> Request {
        let rest = url.trim_start_matches("https://");
        let (host, path) = rest.split_at(rest.find('/').unwrap());
        let host = format!("{host}.example.com");
        let request = if rest == url {
            self.plain.clone().host(&host)
        } else {
            self.secure.clone().tls(&host, &self.authority)
        };
        request.path(path)
    }

    /// The backend and the path that it got, or else the status and any `Location`.
    async fn outcome(request: Request) -> String {
        let response = match request.send().await {
            Ok(response) => response,
            Err(error) => return error.to_string(),
        };
        match response.echo() {
            Ok(echo) => format!("{} {}", echo.backend.trim_start_matches("shop/"), echo.path),
            Err(_) => format!("{} {}", response.status, response.header("location").unwrap_or_default())
                .trim()
                .into(),
        }
    }

    async fn backends(request: Request) -> BTreeSet<String> {
        let mut seen = BTreeSet::new();
        for _ in 0..40 {
            seen.insert(request.echo().await.backend);
        }
        seen
    }
}

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "shop", "name": name}, "stringData": data})
}

#[test]
fn converted_ingresses_behave_as_ingress_nginx_documents() {
    Bed::run(async |bed| {
        let site = EdgeSite::start(bed, &[]).await;
        let admins = BTreeMap::from([
            ("shop", bed.namespace_admin("shop").await),
            ("blog", bed.namespace_admin("blog").await),
        ]);
        let (shop, authority) = (&admins["shop"], &site.authority);
        let (a, b, c) =
            (bed.backend("shop/a").await, bed.backend("shop/b").await, bed.backend("shop/c").await);
        let login = bed.backend("blog/login").await;
        b.serve_tls(&authority.issue(&["through.example.com"]), None).await;
        c.serve_tls(&authority.issue(&["inner.example"]), None).await;
        bed.apply(Backend::service("shop/pair")).await;
        bed.apply(Backend::endpoint_slice("shop/pair", &[&a, &b])).await;
        shop.apply(authority.issue(&["*.example.com", "www.forced.example.com"]).secret("shop/tls")).await;
        shop.apply(secret("ca", json!({"ca.crt": authority.pem()}))).await;
        shop.apply(secret("sha", json!({"auth": SHA}))).await;
        shop.apply(secret("bcrypt", json!({"auth": BCRYPT}))).await;
        for ingress in ingresses::all(bed.ip()) {
            admins[ingress["metadata"]["namespace"].as_str().unwrap()].apply(&ingress).await;
        }

        let migrated = Migrated::run(bed, "ingress-nginx -A").await;
        migrated.assert_errors(&[
            ["shop/bcrypt", "htpasswd -s"],
            ["shop/digest", "auth-type"],
            ["shop/snippet", "configuration-snippet"],
            ["shop/firewall", "enable-modsecurity"],
            ["shop/mutual", "auth-tls-secret"],
        ]);
        assert!(!format!("{}{}", migrated.printed, migrated.report).contains(&BCRYPT[12..]));
        migrated.apply(bed, &admins).await;
        shop.programmed("shop/ingress-berth").await;
        let client = Client {
            plain: site.edge.request(10080),
            secure: site.edge.request(10443),
            authority: authority.pem(),
        };
        // Secrets are read on demand, and so may come after the Gateway.
        client.get("guards/basic").answers(401).await;
        client.get("https://secure/").reaches("shop/a").await;
        client.get("protocol/verified").reaches("shop/c").await;
        client.get("guards/inside").reaches("shop/a").await;

        paths_lead_where_they_did(&client).await;
        canaries_go_by_header_then_cookie_then_weight(&client).await;
        sizes_times_and_rates_are_limited(&client).await;
        guards_hold(&client, &login).await;
        clients_stay_on_one_pod(&client).await;
        backends_get_their_protocol_and_headers(&client).await;

        let routes = site.fleet.config_dump().await.to_string();
        assert!(routes.contains(r#""idle_timeout":"60s""#) && routes.contains(r#""connect_timeout":"5s""#));
        site.finish().await;
    });
}

async fn paths_lead_where_they_did(client: &Client) {
    let cases = [
        ("paths/exact", "a /exact"),
        ("paths/exact/", "404"),
        ("paths/EXACT", "404"),
        ("paths/dir", "b /dir"),
        ("paths/dir/file", "b /dir/file"),
        ("paths/directory", "404"),
        ("paths/textual", "a /textual"),
        ("paths/text/deep/er", "b /text/deep/er"),
        ("paths/text/deeper", "a /text/deeper"),
        ("paths/ten", "c /ten"),
        ("paths/named", "c /named"),
        ("default/own", "a /own"),
        ("default/other", "b /other"),
        ("regex/foo/bar/1", "c /1"),
        ("regex/foo/bar/", "b /foo/bar/"),
        ("regex/foo/bar", "a /foo/bar"),
        // One rewrite makes every path of the host a regular expression that ignores case and has no end.
        ("regex/FOO/BARN", "a /FOO/BARN"),
        ("regex/Exactly", "a /Exactly"),
        ("regex/FOO/bar/Up?q=1", "c /Up?q=1"),
        ("order/foo/bar/bar", "b /foo/bar/bar"),
        ("order/api/users", "a /api/users"),
        ("order/api", "c /api"),
        ("rewrite/app", "a /"),
        ("rewrite/app/", "a /"),
        ("rewrite/app/new/page?q=1", "a /new/page?q=1"),
        ("rewrite/apple", "404"),
        ("rewrite/fixed/more", "b /index"),
        ("secure/page?q=1", "308 https://secure.example.com/page?q=1"),
        ("secure/open", "b /open"),
        ("https://secure/page", "a /page"),
        ("https://secure/open", "b /open"),
        ("www.forced/page", "308 https://www.forced.example.com/page"),
        ("https://forced/page", "308 https://www.forced.example.com/page"),
        ("redirect/moved/page", "301 https://new.example.org/home"),
        ("redirect/kept/page?q=1", "308 https://new.example.org/kept/page?q=1"),
        ("redirect/away", "302 http://new.example.org:8080/later"),
        ("root/", "302 http://root.example.com/app"),
        ("root/app", "a /app"),
        ("alias/app", "a /app"),
        ("https://through/page", "b /page"),
        ("https://shared/", "a /"),
        ("https://shared/blog/1", "blog/login /blog/1"),
        ("shared/blog/1", "308 https://shared.example.com/blog/1"),
    ];
    // Each host is served once its claim has been seen.
    eventually("every path", async || {
        let mut wrong = Vec::new();
        for (url, expected) in cases {
            let got = Client::outcome(client.get(url)).await;
            wrong.extend((got != expected).then(|| format!("{url} gave {got}, not {expected}")));
        }
        ensure!(wrong.is_empty(), "{wrong:#?}");
        Ok(())
    })
    .await;
}

async fn canaries_go_by_header_then_cookie_then_weight(client: &Client) {
    let cases = [
        ("header", "", "", "a"),
        ("header", "always", "", "b"),
        ("header", "other", "id=1; next=always", "b"),
        ("header", "never", "next=always", "a"),
        ("header", "", "notnext=always", "a"),
        ("full", "", "", "b"),
        ("full", "never", "", "a"),
        ("full", "", "next=never; id=1", "a"),
        ("full", "always", "next=never", "b"),
        ("value", "yes", "", "b"),
        ("value", "always", "", "a"),
        ("pattern", "v21", "", "b"),
        ("pattern", "xv2", "", "a"),
    ];
    for (path, header, cookie, expected) in cases {
        let request = client.get(&format!("canary/{path}")).header("x-next", header).header("cookie", cookie);
        assert_eq!(Client::outcome(request).await, format!("{expected} /{path}"), "{header} {cookie}");
    }
    assert_eq!(Client::backends(client.get("canary/half")).await.len(), 2);
}

async fn sizes_times_and_rates_are_limited(client: &Client) {
    let sizes = [
        ("default-size", 1 << 20, 200),
        ("small", 1024, 200),
        ("small", 1025, 413),
        ("unlimited", 2 << 20, 200),
    ];
    for (path, size, status) in sizes {
        let request = client.get(&format!("limits/{path}")).method("POST").body(vec![b'x'; size]);
        assert_eq!(request.send().await.unwrap().status, status, "{path} {size}");
    }
    // Over HTTP/2 an early answer cannot be lost to a reset of the connection.
    let large = client.get("https://secure/").http2().method("POST").body(vec![b'x'; (1 << 20) + 1]);
    assert_eq!(large.send().await.unwrap().status, 413);
    assert_eq!(Client::outcome(client.get("limits/slow").header("x-echo-delay-ms", "20000")).await, "504");
    for expected in [200, 200, 200, 200, 503] {
        assert_eq!(client.get("limits/rate").send().await.unwrap().status, expected);
    }
    Client::backends(client.get("limits/exempt")).await;
}

async fn guards_hold(client: &Client, login: &Backend) {
    let closed = ["outside", "denied", "bcrypt", "digest", "snippet", "firewall"];
    for url in closed
        .map(|path| format!("guards/{path}"))
        .into_iter()
        .chain(["https://mutual/".into(), "https://mutual/admin".into()])
    {
        assert_eq!(Client::outcome(client.get(&url).header("authorization", LOGIN)).await, "403", "{url}");
    }
    assert_eq!(Client::outcome(client.get("guards/not-denied")).await, "a /not-denied");
    assert_eq!(Client::outcome(client.get("guards/basic").header("authorization", LOGIN)).await, "a /basic");

    let asked = login.requests();
    let echo = client.get("guards/external").header("x-user", "forged").echo().await;
    assert_eq!(
        (echo.backend.as_str(), echo.headers.get("x-user"), login.requests()),
        ("shop/a", None, asked + 1)
    );
    login.stop();
    assert_eq!(Client::outcome(client.get("guards/external")).await, "500");

    let preflight = async |path: &str, origin| {
        let request = client.get(path).method("OPTIONS").header("origin", origin);
        let response = request.header("access-control-request-method", "PUT").send().await.unwrap();
        ["allow-origin", "allow-credentials", "max-age"]
            .map(|name| response.header(&format!("access-control-{name}")).unwrap_or_default().to_owned())
    };
    assert_eq!(
        preflight("guards/cors", "https://app.example.org").await,
        ["https://app.example.org", "true", "1728000"]
    );
    assert_eq!(preflight("guards/cors", "https://other.test").await[0], "");
    assert_eq!(
        preflight("guards/any-origin", "https://other.test").await,
        ["https://other.test", "", "1728000"]
    );
}

async fn clients_stay_on_one_pod(client: &Client) {
    assert_eq!(Client::backends(client.get("affinity/spread")).await.len(), 2);
    assert_eq!(Client::backends(client.get("affinity/hashed").header("x-user", "ann")).await.len(), 1);
    for (path, parts) in
        [("sticky", &["route=", "Max-Age=600", "Secure"][..]), ("persistent", &["INGRESSCOOKIE="])]
    {
        let request = client.get(&format!("affinity/{path}"));
        let first = request.send().await.unwrap();
        let set: Vec<_> = first.headers.get_all("set-cookie").iter().map(|it| it.to_str().unwrap()).collect();
        assert!(set.iter().any(|cookie| parts.iter().all(|part| cookie.contains(part))), "{set:?}");
        let cookies: Vec<_> = set.iter().filter_map(|cookie| cookie.split(';').next()).collect();
        let later = Client::backends(request.header("cookie", &cookies.join("; "))).await;
        assert_eq!(later, [first.echo().unwrap().backend].into());
    }
}

async fn backends_get_their_protocol_and_headers(client: &Client) {
    let grpc = client
        .get("https://grpc/shop.Cart/Add")
        .http2()
        .method("POST")
        .header("content-type", "application/grpc");
    assert_eq!(grpc.echo().await.version, "HTTP/2.0");
    assert_eq!(client.get("https://secure/").http2().echo().await.version, "HTTP/1.1");
    assert_eq!(client.get("protocol/unverified").echo().await.backend, "shop/b");
    assert_eq!(client.get("protocol/verified").echo().await.server_name.as_deref(), Some("inner.example"));
    assert_eq!(client.get("rewrite/fixed").echo().await.host, "inner.example");
    assert_eq!(client.get("rewrite/app").echo().await.headers["x-forwarded-prefix"], "/app");
    let response = client.get("https://secure/").send().await.unwrap();
    assert_eq!(response.header("strict-transport-security"), Some("max-age=31536000; includeSubDomains"));
}
