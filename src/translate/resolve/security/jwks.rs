//! Reduces a JSON Web Key Set to the keys that verify signatures, and checks that Envoy can load them all.
//!
//! The private half of a key pair is left behind.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Map, Value, json};
use x509_parser::num_bigint::BigUint;

use crate::api::secret::text::unmarked;

const LARGEST: usize = 64 << 10;

/// The curve y² = x³ - 3x + b modulo p, with both numbers in hexadecimal.
struct Curve {
    name: &'static str,
    algorithm: &'static str,
    p: &'static str,
    b: &'static str,
}

const CURVES: [Curve; 3] = [
    Curve {
        name: "P-256",
        algorithm: "ES256",
        p: "ffffffff00000001000000000000000000000000ffffffffffffffffffffffff",
        b: "5ac635d8aa3a93e7b3ebbd55769886bc651d06b0cc53b0f63bce3c3e27d2604b",
    },
    Curve {
        name: "P-384",
        algorithm: "ES384",
        p: "fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffeffffffff0000000000000000ffffffff",
        b: "b3312fa7e23ee7e4988e056be3f82d19181d9c6efe8141120314088f5013875ac656398d8a2ed19d2a85c8edd3ec2aef",
    },
    Curve {
        name: "P-521",
        algorithm: "ES512",
        p: "01ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff\
            ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff",
        b: "0051953eb9618e1c9a1f929a21a0b68540eea2da725b99b315f3b8b489918ef109\
            e156193951ec7e937b1652c0bd3bb1bf073573df883d2c34f1ef451fd46b503f00",
    },
];

pub(super) fn loadable(text: &[u8]) -> Result<String, String> {
    let text = unmarked(text);
    if text.len() > LARGEST {
        return Err(format!("is longer than {LARGEST} bytes"));
    }
    let set: Value = serde_json::from_slice(&crate::base::json::sanitize(text))
        .map_err(|error| format!("is not JSON, at line {} and column {}", error.line(), error.column()))?;
    let written = set["keys"].as_array().ok_or(r#"is not a JSON Web Key Set, which has a list "keys""#)?;
    let mut keys = Vec::new();
    // Identity providers publish their keys for encryption in the same set.
    for (position, written) in written.iter().enumerate().filter(|(_, key)| key["use"] != "enc") {
        keys.push(key(written).map_err(|cause| format!("keys[{position}]: {cause}"))?);
    }
    if keys.is_empty() {
        Err("has no key for signatures".into())
    } else {
        Ok(json!({"keys": keys}).to_string())
    }
}

fn key(written: &Value) -> Result<Map<String, Value>, String> {
    let mut kept = Map::new();
    for name in ["kty", "kid", "alg", "crv"] {
        match &written[name] {
            Value::Null => {}
            Value::String(text) if !text.contains(char::is_control) => {
                drop(kept.insert(name.into(), json!(text)))
            }
            _ => return Err(format!("{name} is not text")),
        }
    }
    let mut bytes = |name: &str| {
        let decoded =
            written[name].as_str().and_then(|text| URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok());
        let bytes =
            decoded.filter(|bytes| !bytes.is_empty()).ok_or(format!("{name} is missing or not base64url"))?;
        kept.insert(name.into(), URL_SAFE_NO_PAD.encode(&bytes).into());
        Ok::<_, String>(bytes)
    };
    let algorithms: &[&str] = match (written["kty"].as_str(), written["crv"].as_str()) {
        (Some("RSA"), _) => {
            rsa(&bytes("n")?, &bytes("e")?)?;
            &["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
        }
        (Some("EC"), name) => {
            let curve = CURVES
                .iter()
                .find(|curve| Some(curve.name) == name)
                .ok_or("crv is not P-256, P-384 or P-521")?;
            if !curve.has(&bytes("x")?, &bytes("y")?) {
                return Err("x and y are not a point on the curve".into());
            }
            &[curve.algorithm]
        }
        (Some("OKP"), Some("Ed25519")) if bytes("x")?.len() == 32 => &["EdDSA"],
        (Some("OKP"), _) => return Err("is not an Ed25519 key".into()),
        (Some("oct"), _) => bytes("k").map(|_| &["HS256", "HS384", "HS512"])?,
        _ => return Err("kty is not RSA, EC, OKP or oct".into()),
    };
    match written["alg"].as_str() {
        Some(algorithm) if !algorithms.contains(&algorithm) => {
            Err(format!("alg is not {}", algorithms.join(" or ")))
        }
        _ => Ok(kept),
    }
}

fn rsa(modulus: &[u8], exponent: &[u8]) -> Result<(), &'static str> {
    let (modulus, exponent) = (BigUint::from_bytes_be(modulus), BigUint::from_bytes_be(exponent));
    if !(2048..=8192).contains(&modulus.bits()) || !modulus.bit(0) {
        Err("n is not an RSA modulus of 2048 to 8192 bits")
    } else if exponent != 3u32.into() && exponent != 65537u32.into() {
        Err("e is not 65537 or 3")
    } else {
        Ok(())
    }
}

impl Curve {
    fn has(&self, x: &[u8], y: &[u8]) -> bool {
        let [p, b] =
            [self.p, self.b].map(|hex| BigUint::parse_bytes(hex.as_bytes(), 16).expect("a constant"));
        let [x, y] = [x, y].map(BigUint::from_bytes_be);
        x < p && y < p && (&y * &y + &x * 3u32) % &p == (&x * &x * &x + b) % &p
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(key: &Value) -> Result<Value, String> {
        let text = loadable(json!({"keys": [{"use": "enc"}, key]}).to_string().as_bytes())?;
        Ok(serde_json::from_str::<Value>(&text).unwrap()["keys"].take())
    }

    fn points() -> [Value; 3] {
        [
            json!({
                "kty": "EC", "crv": "P-256",
                "x": "qlAv_7ApAOk2yw444qefZQgX6YvG0M0MXP-3M0NHb7E",
                "y": "D6tGH7lGKEx6nPE0fsSUaRya_XWYCCnqzJGcxsMtEkA",
            }),
            json!({
                "kty": "EC", "crv": "P-384",
                "x": "up_RVSyG820cD_WpLrTDGDXY7RIxkBEhWA1Hwl-2V8z9LODtQ6Y9gub67ZBPQZ8q",
                "y": "RctLu4aXs18d-vC3396uncFZ0nsm-1S-HY8ZCq6EdbmkTrzZEjyXNh1yDsqNMSiA",
            }),
            json!({
                "kty": "EC", "crv": "P-521",
                "x": "AXFIqsgSEZ8ohu0MwHh1DtJBFeKfCzlsH6xKpAtVNIEIrIkVYdKJ5lDJrqjMfALg51dwDT6MdcveFSMEaAdcfaB6",
                "y": "ANqYM-XBhCEVXwTpSgiPi9mJCSBVaPVemksLBjoY2EjSR9kKUyj2TqxQZQEm6ElMeIO1BW-4W6zBhNiDDxTee02N",
            }),
        ]
    }

    #[test]
    fn a_point_must_be_on_its_curve() {
        for mut key in points() {
            assert_eq!(set(&key), Ok(json!([key])));
            key["y"] = key["x"].clone();
            assert_eq!(set(&key), Err("keys[1]: x and y are not a point on the curve".into()));
        }
    }

    #[test]
    fn the_private_half_is_dropped() {
        let [public, ..] = points();
        let mut pair = public.clone();
        pair["d"] = "c2VjcmV0".into();
        assert_eq!(set(&pair), Ok(json!([public])));
    }

    #[test]
    fn keys_that_envoy_cannot_load_are_refused() {
        let number = |length, byte| URL_SAFE_NO_PAD.encode(vec![byte; length]);
        assert!(set(&json!({"kty": "RSA", "n": number(256, 0xff), "e": "AQAB", "alg": "PS256"})).is_ok());
        for (key, cause) in [
            (json!({"kty": "RSA", "n": number(128, 0xff), "e": "AQAB"}), "n is not an RSA"),
            (json!({"kty": "RSA", "n": number(256, 0xfe), "e": "AQAB"}), "n is not an RSA"),
            (json!({"kty": "RSA", "n": number(256, 0xff), "e": "BQ"}), "e is not"),
            (json!({"kty": "OKP", "crv": "Ed25519", "x": number(31, 1)}), "not an Ed25519"),
            (json!({"kty": "EC", "crv": "secp256k1"}), "crv is not"),
            (json!({"kty": "oct", "k": "c2VjcmV0", "alg": "RS256"}), "alg is not HS256"),
            (json!({"kty": "oct", "k": "c2VjcmV0!"}), "k is missing or not base64url"),
            (json!({"kty": "oct", "k": "c2VjcmV0", "kid": 1}), "kid is not text"),
            (json!("c2VjcmV0"), "kty is not"),
            (json!({"use": "enc"}), "has no key"),
        ] {
            let refusal = set(&key).unwrap_err();
            assert!(refusal.contains(cause) && !refusal.contains("c2VjcmV0"), "{key}: {refusal}");
        }
    }
}
