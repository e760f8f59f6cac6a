//! Tests of the keyring and its rotation.

use super::*;
use crate::replica::pki::{Peer, tls::tests::handshake};

const HOUR: Duration = Duration::from_hours(1);
const SETTINGS: Settings = Settings {
    ca_secret: None,
    ca_lifetime: Duration::from_hours(900),
    ca_overlap: HOUR,
    certificate_lifetime: Duration::from_hours(100),
};

fn new_ca() -> Ca {
    Ca::generate(SystemTime::now(), SETTINGS.ca_lifetime).unwrap()
}

fn keyring() -> Keyring {
    Keyring::new(new_ca(), SystemTime::now())
}

/// The next step, by way of its stored form.
fn next(from: &Keyring, source: &Source, request: Option<Request>, watched: Duration) -> Option<Keyring> {
    let step = from.step(source, request, watched, SystemTime::now(), &SETTINGS).unwrap()?;
    Some(Keyring::read(&step.keyring.to_data()).unwrap())
}

async fn connects(envoy: &Keyring, replica: &Keyring) -> bool {
    let issue = |keyring: &Keyring, peer| keyring.authority(HOUR).issue_to(&peer, SystemTime::now()).unwrap();
    let fleet = Peer::Fleet("berth:0".parse().unwrap());
    handshake(&issue(envoy, fleet), &issue(replica, Peer::Replica("a".into()))).await.is_some()
}

#[tokio::test]
async fn credentials_one_step_apart_connect_and_those_of_a_dropped_ca_do_not() {
    for (source, request) in [(Source::Generated, Some(Request::Rotate)), (Source::Given(new_ca()), None)] {
        let before = keyring();
        let trusting = next(&before, &source, request, Duration::ZERO).unwrap();
        let retiring = next(&trusting, &source, None, HOUR).unwrap();
        let after = next(&retiring, &source, None, HOUR).unwrap();
        assert!(next(&after, &source, None, HOUR).is_none());
        for [a, b] in [&before, &trusting, &retiring, &after].array_windows() {
            assert!(connects(a, b).await && connects(b, a).await);
        }
        assert!(!connects(&trusting, &after).await);
    }
}

#[test]
fn a_step_waits_for_the_overlap_and_for_a_leader_to_have_delivered_it() {
    let trusting = next(&keyring(), &Source::Generated, Some(Request::Rotate), Duration::ZERO).unwrap();
    let due = |watched, age| {
        let now = trusting.since + age;
        trusting.step(&Source::Generated, Some(Request::Rotate), watched, now, &SETTINGS).unwrap().is_some()
    };
    assert!(!due(HOUR / 2, HOUR / 2));
    assert!(!due(Duration::from_secs(1), HOUR * 24), "after an outage, or with a clock that is ahead");
    assert!(due(DELIVERY, HOUR));
    assert!(due(HOUR, Duration::ZERO), "with a clock that is behind");
}

#[test]
fn a_ca_rotates_by_itself_when_a_third_of_its_life_is_left() {
    let keyring = keyring();
    let due = |source, hours| {
        keyring.step(&source, None, HOUR, keyring.since + HOUR * hours, &SETTINGS).unwrap().is_some()
    };
    assert!(!due(Source::Generated, 599));
    assert!(due(Source::Generated, 601));
    assert!(!due(Source::Unavailable, 601));
    assert!(!due(Source::Given(keyring.current.clone()), 601));
}

#[tokio::test]
async fn revoking_leaves_no_overlap() {
    let before = keyring();
    let after = next(&before, &Source::Generated, Some(Request::of("revoke")), Duration::ZERO).unwrap();
    assert!(connects(&after, &after).await);
    assert!(!connects(&before, &after).await);
}

#[test]
fn the_stored_fields_are_the_same_in_every_release() {
    let fields = |keyring: &Keyring| keyring.to_data().into_keys().collect::<Vec<_>>().join(" ");
    let trusting = next(&keyring(), &Source::Given(new_ca()), None, HOUR).unwrap();
    assert_eq!(fields(&trusting), "format next.crt next.key since tls.crt tls.key");
    let retiring = next(&trusting, &Source::Generated, None, HOUR).unwrap();
    assert_eq!(fields(&retiring), "format previous.crt since tls.crt tls.key");
}

#[test]
fn a_bad_secret_is_refused_with_the_field_and_the_cause() {
    let leaf = keyring().authority(HOUR).issue(&"berth:0".parse().unwrap(), SystemTime::now()).unwrap();
    for (field, value, expected) in [
        ("format", "v2", "format: is not v1"),
        ("since", "noon", "since: is not an RFC 3339 time"),
        ("tls.crt", "junk", "tls.crt: is not a PEM certificate"),
        ("tls.crt", &leaf.certificate, "tls.crt: is not a CA's certificate"),
        ("tls.key", &leaf.key, "tls.key: is not the certificate's"),
        ("next.crt", "junk", "next.key: is missing"),
    ] {
        let mut data = keyring().to_data();
        data.insert(field.into(), ByteString(value.into()));
        let error = Keyring::read(&data).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
