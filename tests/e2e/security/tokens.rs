//! Signs tokens with Ed25519 keys that follow from a number.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use berth_testbed::{Request, Value, json};
use ring::signature::{Ed25519KeyPair, KeyPair};

use super::site::with;

#[derive(Clone, Copy)]
pub(crate) struct Signer(pub u8);

impl Signer {
    /// Its public key is in the manual.
    pub(crate) const DOCUMENTED: Self = Self(1);

    fn pair(self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[self.0; 32]).unwrap()
    }

    pub(crate) fn key(self) -> Value {
        json!({"kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(self.pair().public_key())})
    }

    pub(crate) fn key_set(self) -> String {
        json!({"keys": [self.key()]}).to_string()
    }

    /// A provider called `name` that trusts it.
    pub(crate) fn provider(self, name: &str) -> Value {
        json!({"name": name, "localJWKS": {"inline": self.key_set()}})
    }

    pub(crate) fn token(self, claims: Value) -> String {
        sign("EdDSA", claims, |message| self.pair().sign(message).as_ref().to_vec())
    }

    pub(crate) fn signs(self, request: &Request, claims: Value) -> Request {
        bearing(request, &self.token(claims))
    }
}

pub(crate) fn sign(algorithm: &str, claims: Value, signature: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let message = [json!({"alg": algorithm}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{message}.{}", BASE64.encode(signature(message.as_bytes())))
}

pub(crate) fn bearing(request: &Request, token: &str) -> Request {
    with(request, "authorization", &format!("Bearer {token}"))
}
