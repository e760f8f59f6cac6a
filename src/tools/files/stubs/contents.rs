//! Makes up the entries of a missing Secret or ConfigMap, to suit what it is used for.
//!
//! Credentials are random, so a configuration that is run with one admits nobody.

use std::sync::LazyLock;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use ring::rand::{SystemRandom, generate};
use serde_json::json;

use super::references::Role;

/// One for the process, so that reloading the files does not change it.
static SELF_SIGNED: LazyLock<(String, String)> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).expect("the name is valid");
    (made.cert.pem(), made.signing_key.serialize_pem())
});

fn random<const N: usize>() -> [u8; N] {
    generate::<[u8; 32]>(&SystemRandom::new()).expect("the system has randomness").expose()[..N]
        .try_into()
        .expect("no credential is longer")
}

/// Keys and their values. `name` is the object's.
pub(super) fn entries(role: Role, name: &str) -> Vec<(String, String)> {
    let entry = |key: &str, value: String| (key.to_owned(), value);
    match role {
        Role::Certificate => {
            vec![entry("tls.crt", SELF_SIGNED.0.clone()), entry("tls.key", SELF_SIGNED.1.clone())]
        }
        Role::Authority => vec![entry("ca.crt", SELF_SIGNED.0.clone())],
        Role::Users => vec![entry(".htpasswd", format!("nobody:{{SHA}}{}", STANDARD.encode(random::<20>())))],
        Role::ApiKeys => vec![entry(name, STANDARD.encode(random::<32>()))],
        _ => {
            let key = json!({"kty": "oct", "alg": "HS256", "k": URL_SAFE_NO_PAD.encode(random::<32>())});
            vec![
                entry("jwks", json!({"keys": [key]}).to_string()),
                entry("response.body", "stand-in".into()),
                entry("client-id", "stand-in-client".into()),
                entry("client-secret", STANDARD.encode(random::<32>())),
                entry("credential", STANDARD.encode(random::<32>())),
            ]
        }
    }
}
