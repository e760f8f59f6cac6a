//! Tests of `timeout`, `connection` and `tcpKeepalive`.

use std::time::{Duration, Instant};

use berth_testbed::{Backend, Value, ensure, json};
use futures::future::join_all;

use super::{
    site::{Fixture, Protocol::*, Site},
    tls::client_hello,
    wire::{ECHOED, GET},
};

pub(super) async fn cases(fixture: &Fixture<'_>) {
    tokio::join!(timeouts(fixture), limits(fixture), ages(fixture), buffer(fixture));
}

async fn timeouts(fixture: &Fixture<'_>) {
    let unfinished = b"POST / HTTP/1.1\r\nhost: example.com\r\ncontent-length: 9\r\n\r\n";
    let age = |field: &str| json!({"connection": {"connectionLimit": {field: "1s"}}});
    let timeout = |part: &str, field: &str| json!({"timeout": {part: {field: "1s"}}});
    // Each sends some bytes and falls silent, and must be told something and cut off.
    let cases: [(_, _, &[u8], _); 9] = [
        (Http, timeout("http", "requestHeadersReceivedTimeout"), b"GET / HTTP/1.1\r\n", " 408 "),
        (Http, timeout("http", "requestReceivedTimeout"), unfinished, " 408 "),
        (Http, timeout("http", "streamIdleTimeout"), unfinished, " 408 "),
        (Http, timeout("http", "idleTimeout"), GET.as_bytes(), " 200 "),
        (Http, age("maxStreamDuration"), unfinished, " 408 "),
        (Tcp, timeout("tcp", "idleTimeout"), b"hello", "hello"),
        (Tcp, age("maxConnectionDuration"), b"hello", "hello"),
        (Https, timeout("tcp", "connectionInspectionTimeout"), b"", ""),
        (Https, timeout("tcp", "tlsHandshakeTimeout"), &client_hello(fixture), "\x16\x03\x03"),
    ];
    join_all(cases.iter().enumerate().map(async |(at, (protocol, settings, sent, told))| {
        let site = fixture.site(&format!("timeout-{at}"), *protocol, settings.clone()).await;
        site.shows(&settings.to_string(), async || {
            let start = Instant::now();
            let answer = site.wire(sent).await?.closed().await?;
            ensure!(answer.contains(told) && start.elapsed() > Duration::from_millis(900), "{answer:?}");
            Ok(())
        })
        .await;
    }))
    .await;
}

async fn limits(fixture: &Fixture<'_>) {
    let site = fixture.example("client-connections.md", "limits", Http).await;
    site.shows("a connection drained by its third request", async || {
        let mut wire = site.wire("").await?;
        for last in [false, false, true] {
            wire.send(GET).await?;
            let answer = wire.until(ECHOED).await?;
            ensure!(answer.contains("connection: close") == last, "{answer}");
        }
        Ok(())
    })
    .await;

    let settings = json!({"connection": {"connectionLimit": {"value": 1, "closeDelay": "1s"}}});
    let site = fixture.site("one-connection", Http, settings).await;
    site.shows("a second connection held and then closed", async || {
        let mut first = site.wire(GET).await?;
        first.answers(200).await?;
        let start = Instant::now();
        let answer = site.wire(GET).await?.closed().await?;
        ensure!(answer.is_empty() && start.elapsed() > Duration::from_millis(900), "{answer:?}");
        Ok(())
    })
    .await;
}

async fn ages(fixture: &Fixture<'_>) {
    let settings = |abrupt| {
        let connection = json!({"connectionLimit": {"maxConnectionDuration": "1s"}});
        json!({"connection": connection, "http1": {"disableSafeMaxConnectionDuration": abrupt}})
    };
    let (safe, abrupt) = tokio::join!(
        fixture.site("safe-age", Http, settings(false)),
        fixture.site("abrupt-age", Http, settings(true))
    );
    safe.shows("an old connection kept, past an abrupt one's end, until it is told", async || {
        let mut kept = safe.wire(GET).await?;
        kept.until(ECHOED).await?;
        ensure!(abrupt.wire(GET).await?.closed().await?.contains(" 200 "));
        kept.send(GET).await?;
        let answer = kept.closed().await?;
        ensure!(answer.contains(" 200 ") && answer.contains("connection: close"), "{answer}");
        Ok(())
    })
    .await;
}

async fn buffer(fixture: &Fixture<'_>) {
    let (bed, key) = (fixture.bed, "buffer/web");
    let site = fixture.site("buffer", Http, json!({"connection": {"bufferLimit": "1Mi"}})).await;
    let backend = bed.start_backend(key).await;
    bed.apply(Backend::endpoint_slice(key, &[&backend])).await;
    let rule =
        json!({"retry": {"attempts": 1, "codes": [503]}, "backendRefs": [{"name": "web", "port": 80}]});
    bed.patch("HTTPRoute", key, json!({"spec": {"rules": [rule]}})).await;
    let large = site.request().method("POST").header("x-echo-status", "503").body(vec![b'a'; 200_000]);
    let tries = async |expected| {
        site.shows(&format!("a large request tried {expected} times"), async || {
            let before = backend.requests();
            large.send().await?;
            ensure!(backend.requests() - before == expected, "{} tries", backend.requests() - before);
            Ok(())
        })
        .await;
    };
    tries(2).await;
    site.set(json!({})).await;
    tries(1).await;
}

/// Cuts the Envoy off for a while, so nothing else may run beside it.
pub(super) async fn keepalive(fixture: &Fixture<'_>) {
    let (plain, probed) = tokio::join!(
        fixture.site("unprobed", Http, Value::Null),
        fixture.site("probed", Http, json!({"healthCheck": {"path": "/old"}}))
    );
    // A listener that is already bound takes the change.
    let keepalive = json!({"idleTime": "1s", "interval": "1s", "probes": 1});
    probed.set(json!({"tcpKeepalive": keepalive})).await;
    probed
        .shows("the new listener", async || probed.request().path("/old").send().await?.echo().map(drop))
        .await;

    let connect = async |site: &Site| {
        let mut wire = site.wire(GET).await.expect("a connection");
        wire.until(ECHOED).await.expect("an answer");
        wire
    };
    let (mut kept, mut lost) = (connect(&plain).await, connect(&probed).await);
    // Until its last bytes are acknowledged a connection is retransmitted on, and not probed.
    fixture.bed.heartbeats(1).await;
    fixture.envoy.host().unplug();
    probed
        .shows("the connection given up", async || {
            let open = fixture.envoy.stat("http.probed/web/tcp/80.downstream_cx_active").await;
            ensure!(open == 0, "{open} are open");
            Ok(())
        })
        .await;
    fixture.envoy.host().plug();
    for wire in [&mut kept, &mut lost] {
        wire.send(GET).await.expect("the client has heard nothing");
    }
    kept.answers(200).await.expect("a connection without probes outlasts the gap");
    assert_eq!(lost.closed().await.expect("a reset"), "");
}
