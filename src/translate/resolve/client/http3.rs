//! Decides which HTTPS listeners are also served over HTTP/3, and tells a policy where that cannot be.

use std::collections::BTreeSet;

use crate::translate::{
    model::{
        Protocol, Termination,
        client::{Client, Socket, TlsVersion},
    },
    resolve::{
        fault::{Fault, Reason},
        listener::Family,
        members::Member,
        policy_engine::{Engine, Line},
    },
};

/// `lines` has the ClientTrafficPolicies of each listener of each member, which have been applied.
pub(super) fn offer<'a>(
    engine: &mut Engine<'_, 'a>,
    members: &mut [Member],
    lines: &[Vec<Line<'a, Client>>],
    is_behind_edge: bool,
) {
    let listeners = members.iter().flat_map(|member| &member.listeners);
    let taken: BTreeSet<_> =
        listeners.filter(|it| it.claim == Some(Family::Udp)).map(|it| it.verdict.port.number).collect();
    for (listener, line) in
        members.iter_mut().flat_map(|member| &mut member.listeners).zip(lines.iter().flatten())
    {
        let client = listener.client.as_ref().filter(|client| client.http3);
        let (Protocol::Https(tls), Some(client), Some(link)) =
            (&mut listener.protocol, client, line.links().next())
        else {
            continue;
        };
        let causes = [
            (is_behind_edge, "the edge cannot route QUIC by its server name"),
            (taken.contains(&listener.verdict.port.number), "a UDP listener has its port"),
        ];
        match causes.into_iter().chain(obstacles(client, &listener.socket, tls)).find(|(holds, _)| *holds) {
            None => tls.http3 = true,
            Some((_, cause)) => {
                let cause =
                    format!("listener {} is served without HTTP/3, since {cause}", listener.verdict.name);
                engine.refuse(link, Fault::new(Reason::UnsupportedProtocol, cause).at("spec.http3"));
            }
        }
    }
}

/// What Envoy cannot do over QUIC. It would reject the listener, or a client would get round a guard.
fn obstacles(client: &Client, socket: &Socket, termination: &Termination) -> [(bool, &'static str); 5] {
    let tls = &client.tls;
    [
        (termination.clients.is_some(), "Envoy cannot validate clients' certificates over QUIC"),
        (
            termination.certificates.iter().any(|it| it.pair.is_p384),
            "Envoy cannot use a key on P-384 over QUIC",
        ),
        (socket.proxy_protocol.is_some(), "QUIC has no PROXY protocol"),
        (tls.max_version.is_some_and(|version| version != TlsVersion::V13), "QUIC needs TLS 1.3"),
        (
            !tls.curves.is_empty() || !tls.signatures.is_empty(),
            "QUIC does not heed ecdhCurves and signatureAlgorithms",
        ),
    ]
}
