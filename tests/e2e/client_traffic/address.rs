//! Tests of `proxyProtocol` and `clientIPDetection`.

use berth_testbed::{Value, ensure, json};

use super::{
    site::{Fixture, Protocol::*, Site},
    wire::{ECHOED, GET},
};

const PAGE: &str = "client-address.md";
const PROXY: &str = "PROXY TCP4 192.0.2.7 192.0.2.1 5000 80\r\n";
const CHAIN: &str = "192.0.2.1,192.0.2.2,198.51.100.3";

pub(super) async fn cases(fixture: &Fixture<'_>) {
    tokio::join!(proxy_protocol(fixture), detection(fixture));
}

async fn proxy_protocol(fixture: &Fixture<'_>) {
    let proxied = async |site: &Site| {
        let answer = site.wire([PROXY, GET].concat()).await?.until(ECHOED).await?;
        ensure!(answer.contains(r#""x-envoy-external-address":"192.0.2.7""#), "{answer}");
        Ok(())
    };
    let site = &fixture.example(PAGE, "proxy-protocol", Http).await;
    site.shows("the header's address", async || proxied(site).await).await;
    site.shows("a connection without it closed", async || {
        ensure!(site.wire(GET).await?.closed().await?.is_empty());
        Ok(())
    })
    .await;

    let site = &fixture.site("optional-proxy", Http, json!({"proxyProtocol": {"optional": true}})).await;
    site.shows("the header's address", async || proxied(site).await).await;
    site.shows("no need of it", async || site.wire(GET).await?.answers(200).await).await;

    let site = &fixture.site("tcp-proxy", Tcp, json!({"enableProxyProtocol": true})).await;
    site.shows("the header taken off a TCP stream", async || {
        let echoed = site.wire([PROXY, "hello"].concat()).await?.until("hello").await?;
        ensure!(echoed == "first/web\nhello", "{echoed}");
        Ok(())
    })
    .await;
}

async fn detection(fixture: &Fixture<'_>) {
    let peer = &*fixture.bed.ip().to_string();
    let appended = &*format!("{CHAIN},{peer}");
    let sees = async |site: &Site, client: &str, forwarded: &str| {
        site.shows(&format!("client {client} and X-Forwarded-For {forwarded}"), async || {
            let mut request =
                site.request().header("x-forwarded-for", CHAIN).header("x-real-ip", "192.0.2.9");
            for name in ["x-envoy-external-address", "x-envoy-original-path", "x-request-id"] {
                request = request.header(name, "forged");
            }
            let headers = request.send().await?.echo()?.headers;
            let seen = |name| headers.get(name).map(String::as_str);
            ensure!(seen("x-envoy-external-address") == Some(client), "{headers:?}");
            ensure!(seen("x-forwarded-for") == Some(forwarded), "{headers:?}");
            ensure!(headers.values().all(|value| value != "forged"), "{headers:?}");
            Ok(())
        })
        .await;
    };
    sees(&fixture.example(PAGE, "one-proxy", Http).await, "198.51.100.3", appended).await;

    let site = &fixture.site("detection", Http, Value::Null).await;
    sees(site, peer, appended).await;
    let blocks = json!([format!("{peer}/32"), "198.51.100.1/24", "2001:db8::/32"]);
    let elsewhere = json!(["198.51.100.0/24"]);
    for (detection, client, forwarded) in [
        (
            json!({"xForwardedFor": {"numTrustedHops": 3, "disableXForwardedForAppend": true}}),
            "192.0.2.1",
            CHAIN,
        ),
        (json!({"xForwardedFor": {"trustedCIDRs": blocks}}), "192.0.2.2", appended),
        (
            json!({"xForwardedFor": {"trustedCIDRs": blocks, "disableXForwardedForAppend": true}}),
            "192.0.2.2",
            CHAIN,
        ),
        (json!({"xForwardedFor": {"trustedCIDRs": elsewhere}}), peer, appended),
        (json!({"customHeader": {"name": "X-Real-IP"}}), "192.0.2.9", CHAIN),
    ] {
        site.set(json!({"clientIPDetection": detection})).await;
        sees(site, client, forwarded).await;
    }
    site.shows("no need of the header", async || site.wire(GET).await?.answers(200).await).await;
    site.set(json!({"clientIPDetection": {"customHeader": {"name": "x-real-ip", "failClosed": true}}})).await;
    site.shows("403 without it", async || site.wire(GET).await?.answers(403).await).await;
}
