//! Tests of `http1` and `http2`.

use berth_testbed::{Backend, Result, Value, ensure, json};
use tokio::net::TcpListener;

use super::{
    site::{Fixture, Protocol::*, Site},
    wire::{ECHOED, Wire},
};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// A GET on stream 1 with `connection: x`, which HTTP/2 forbids.
const MALFORMED: &[u8] = b"\0\0\x14\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a\0\x0aconnection\x01x";
const PING_FRAME: &[u8] = b"\0\0\x08\x06\0\0\0\0\0anything";
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;

pub(super) async fn cases(fixture: &Fixture<'_>) {
    let (tuned, plain) = &tokio::join!(
        fixture.example("client-protocols.md", "protocols", Http),
        fixture.site("plain-protocols", Http, Value::Null),
    );
    announces(plain, [100, 64 << 10, 1 << 20]).await;
    announces(tuned, [250, 256 << 10, 4 << 20]).await;
    old_clients(plain).await;
    relays(fixture, plain, false).await;
    relays(fixture, tuned, true).await;
}

/// The payload of the next frame of a type.
async fn frame(wire: &mut Wire, wanted: u8) -> Result<Vec<u8>> {
    loop {
        let head = wire.take(9).await?;
        let payload = wire.take(number(&head[..3]) as usize).await?;
        if head[3] == wanted {
            return Ok(payload);
        }
    }
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, byte| number << 8 | u32::from(*byte))
}

/// The limit on streams, and the windows of a stream and of the connection.
async fn announces(site: &Site<'_>, expected: [u32; 3]) {
    site.shows("HTTP/2's settings", async || {
        let mut wire = site.wire(PREFACE).await?;
        let settings = frame(&mut wire, SETTINGS).await?;
        let setting = |id| {
            settings.chunks(6).find(|each| number(&each[..2]) == id).map_or(0, |each| number(&each[2..]))
        };
        let found = [setting(3), setting(4), 65535 + number(&frame(&mut wire, WINDOW_UPDATE).await?)];
        ensure!(found == expected, "{found:?}");
        Ok(())
    })
    .await;
}

async fn old_clients(site: &Site<'_>) {
    let get = |headers: &str| format!("GET / HTTP/1.1\r\nhost: example.com\r\n{headers}\r\n");
    let upgrade = |to: &str| get(&format!("connection: upgrade\r\nupgrade: {to}\r\n"));
    let (named, nameless) = ("GET / HTTP/1.0\r\nhost: example.com\r\n\r\n", "GET / HTTP/1.0\r\n\r\n");
    let answers = async |request: &str, status| {
        site.shows(&format!("{status} for {request:?}"), async || {
            site.wire(request).await?.answers(status).await
        })
        .await;
    };
    let malformed = async || site.wire([PREFACE, MALFORMED].concat()).await;
    let is_ignored = async |request: String| {
        site.shows(&format!("a backend to get {request:?}"), async || {
            let answer = site.wire(&request).await?.until(ECHOED).await?;
            ensure!(!answer.contains(r#""upgrade":"#), "{answer}");
            Ok(())
        })
        .await;
    };
    answers(named, 200).await;
    // The listener has a hostname, which such a request does not name.
    answers(nameless, 404).await;
    answers("QUERY / HTTP/1.1\r\nhost: example.com\r\n\r\n", 200).await;
    for offer in ["TLS/1.2", "TLS/1.2, TLS/1.3", "h2c", "web", "websockets"] {
        is_ignored(upgrade(offer)).await;
    }
    answers(&get(&many(300)), 431).await;
    site.shows("an offer of WebSocket to count, so that a refusal has no body", async || {
        site.wire(upgrade("TLS/1.2, WebSocket")).await?.until("content-length: 0").await.map(drop)
    })
    .await;
    site.shows("a malformed request ending its connection", async || {
        malformed().await?.closed().await.map(drop)
    })
    .await;

    let http1 = json!({"http10": {}, "ignoredUpgradeTypes": [{"type": "Prefix", "value": "web"}]});
    site.set(json!({"http1": http1, "http2": {"onInvalidMessage": "TerminateStream"}})).await;
    answers(named, 200).await;
    is_ignored(upgrade("websocket")).await;
    site.shows("a malformed request ending only its stream", async || {
        let mut wire = malformed().await?;
        frame(&mut wire, RST_STREAM).await?;
        wire.send(PING_FRAME).await?;
        frame(&mut wire, PING).await.map(drop)
    })
    .await;

    site.set(json!({"http1": {"http10": {"useDefaultHost": true}}})).await;
    site.shows("the listener's hostname", async || {
        let answer = site.wire(nameless).await?.until(ECHOED).await?;
        ensure!(answer.contains(r#""host":"example.com""#), "{answer}");
        Ok(())
    })
    .await;
}

fn many(headers: usize) -> String {
    (0..headers).map(|at| format!("x-{at}: 1\r\n")).collect()
}

/// Points the site at a backend that reads and writes HTTP/1 itself.
async fn relays(fixture: &Fixture<'_>, site: &Site<'_>, kept: bool) {
    const REST: &str = "X-MiXed: 1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\nx-trailer: 1\r\n\r\n";
    let rest = &(many(240) + REST);
    let listener = TcpListener::bind((fixture.bed.ip(), 0)).await.expect("a free port");
    let mut slice = Backend::endpoint_slice(&format!("{}/web", site.name), &[]);
    slice["endpoints"] = json!([{"addresses": [fixture.bed.ip()]}]);
    slice["ports"][0]["port"] = listener.local_addr().expect("it is bound").port().into();
    fixture.bed.apply(slice).await;

    let backend = async {
        while let Ok((stream, _)) = listener.accept().await {
            let _: Result<()> = async {
                let mut wire = Wire::new(stream);
                let request = wire.until("a\r\n0\r\n").await? + &wire.until("\r\n").await?;
                let seen = [request.contains("X-MiXed"), request.contains("x-trailer")];
                wire.send(format!("HTTP/1.1 200 OK\r\nx-seen: {seen:?}\r\n{rest}")).await?;
                wire.closed().await.map(drop)
            }
            .await;
        }
    };
    let client = site.shows("many headers, the case of names, and trailers, both ways", async || {
        let answer =
            site.wire(format!("POST / HTTP/1.1\r\nhost: example.com\r\n{rest}")).await?.closed().await?;
        ensure!(answer.contains(&format!("x-seen: {:?}", [kept; 2])), "{answer}");
        ensure!([answer.contains("X-MiXed"), answer.contains("x-trailer")] == [kept; 2], "{answer}");
        Ok(())
    });
    tokio::select! {
        () = client => {}
        () = backend => panic!("the backend cannot accept"),
    }
}
