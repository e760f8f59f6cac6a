//! Secrets and ConfigMaps, trimmed to their data. Only those that something refers to are held.
//!
//! The certificates are checked on arrival, so that a Gateway's every edit does not pay for it again.

pub(crate) mod text;

use std::{collections::BTreeMap, fmt, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::text::{from_utf16, unmarked};
use super::{
    DecodeError, Spec,
    certificate::{Authorities, KeyPair, Unusable},
};

const AUTHORITIES: &str = "ca.crt";

#[derive(Debug, Clone, PartialEq)]
pub struct Secret {
    pub key_pair: Result<KeyPair, Unusable>,
    pub authorities: Result<Authorities, Unusable>,
    pub data: Entries,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ConfigMap {
    pub authorities: Result<Authorities, Unusable>,
    pub data: Entries,
}

/// A value that `Debug` leaves out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Concealed<T>(pub T);

impl<T> fmt::Debug for Concealed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(concealed)")
    }
}

/// Values by key, which `Debug` leaves out.
#[derive(Clone, PartialEq)]
pub struct Entries(BTreeMap<Box<str>, Arc<[u8]>>);

impl Entries {
    fn decode(object: &Value, text: &str, encoded: &str) -> Self {
        let keys = [text, encoded].into_iter().filter_map(|field| object[field].as_object()).flatten();
        let read = |key: &str| Some((key.into(), entry(object, text, encoded, key).ok()?.into()));
        Self(keys.filter_map(|(key, _)| read(key)).collect())
    }

    /// Without a byte-order mark.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(|value| unmarked(value))
    }

    /// For a model, of which many may hold one value. It keeps a byte-order mark.
    pub(crate) fn shared(&self, key: &str) -> Option<Arc<[u8]>> {
        self.0.get(key).cloned()
    }

    /// In the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(key, value)| (&**key, unmarked(value)))
    }
}

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// The value of a key in the object's field of text, or else in its field of base64.
fn entry(object: &Value, text: &str, encoded: &str, key: &str) -> Result<Vec<u8>, Unusable> {
    match (object[text][key].as_str(), object[encoded][key].as_str()) {
        (Some(text), _) => Ok(text.into()),
        (_, Some(encoded)) => {
            STANDARD.decode(encoded).map(from_utf16).map_err(|_| Unusable::new(key, "is not base64"))
        }
        _ => Err(Unusable::new(key, "is missing")),
    }
}

impl Spec for Secret {
    /// Never fails, so no error can quote the data.
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let entry = |key| entry(object, "stringData", "data", key);
        Ok(Self {
            key_pair: entry("tls.crt").and_then(|chain| KeyPair::parse(&chain, &entry("tls.key")?)),
            authorities: entry(AUTHORITIES).and_then(|pem| Authorities::parse(&pem)),
            data: Entries::decode(object, "stringData", "data"),
        })
    }
}

impl Spec for ConfigMap {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let pem = entry(object, "data", "binaryData", AUTHORITIES);
        Ok(Self {
            authorities: pem.and_then(|pem| Authorities::parse(&pem)),
            data: Entries::decode(object, "data", "binaryData"),
        })
    }
}
