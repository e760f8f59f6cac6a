//! What a Gateway behind an edge shares with that edge.

use std::{fmt, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::hmac;

use crate::base::key::ObjectKey;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct EdgeLink {
    /// `None` while the edge's key is not there. Whatever was built with the last one then stays as it is.
    pub secret: Option<EdgeSecret>,
    /// The age at which an HTTPS connection is ended gracefully.
    pub https_lifetime: Duration,
}

/// What the edge sends with each connection to one Gateway, whose listeners take no connection without it. So nobody
/// else can name a client's address, and an entry for another Gateway leads nowhere.
#[derive(Clone, PartialEq, Eq)]
pub struct EdgeSecret(Arc<str>);

impl EdgeSecret {
    /// Each starts with this, by which it is found and redacted wherever a resource has it.
    pub(crate) const PREFIX: &str = "edge-secret~";
    const BYTES: usize = 18;

    /// It does not depend on the Gateway's UID, so a restore changes nothing.
    pub(crate) fn derive(key: &[u8], gateway: &ObjectKey) -> Self {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), gateway.to_string().as_bytes());
        Self(format!("{}{}", Self::PREFIX, URL_SAFE_NO_PAD.encode(&tag.as_ref()[..Self::BYTES])).into())
    }

    /// It has no space, quote or percent sign.
    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for EdgeSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(concealed)")
    }
}
