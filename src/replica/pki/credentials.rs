//! The credentials of one end of a connection, and their form as the data of a TLS Secret.

use std::{collections::BTreeMap, fmt, fs, path::Path};

use k8s_openapi::ByteString;

use super::Error;

pub(super) type Data = BTreeMap<String, ByteString>;

/// All in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub certificate: String,
    pub key: String,
    /// The CAs to trust: one, or two during a rotation.
    pub trust: String,
}

impl Credentials {
    pub const CERTIFICATE: &str = "tls.crt";
    pub const KEY: &str = "tls.key";
    pub(crate) const TRUST: &str = "ca.crt";

    /// `None` if a part is missing or is not text.
    pub(crate) fn from_data(data: &Data) -> Option<Self> {
        let text = |field: &str| String::from_utf8(data.get(field)?.0.clone()).ok();
        Some(Self { certificate: text(Self::CERTIFICATE)?, key: text(Self::KEY)?, trust: text(Self::TRUST)? })
    }

    /// The same for a directory that has a file for each part.
    pub(crate) fn from_dir(dir: &Path) -> Option<Self> {
        let text = |name| fs::read_to_string(dir.join(name)).ok();
        Some(Self { certificate: text(Self::CERTIFICATE)?, key: text(Self::KEY)?, trust: text(Self::TRUST)? })
    }

    pub(crate) fn to_data(&self) -> Data {
        [(Self::CERTIFICATE, &self.certificate), (Self::KEY, &self.key), (Self::TRUST, &self.trust)]
            .map(|(field, pem)| (field.to_owned(), ByteString(pem.clone().into())))
            .into()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

pub(super) fn required<'a>(data: &'a Data, field: &'static str) -> Result<&'a [u8], Error> {
    data.get(field).map(|bytes| &bytes.0[..]).ok_or(Error::Field { field, cause: "is missing" })
}
