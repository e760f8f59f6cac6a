//! Finds the body of a response that Envoy makes itself, and checks its headers.

use std::sync::Arc;

use super::headers;
use crate::{
    api::{
        Kind, ObjectRef,
        backend_traffic::{BodyReference, LARGEST_BODY, ResponseHeader, ResponseHeaders},
        reference::Reference,
        secret::ConfigMap,
    },
    translate::{
        index::Reader,
        model::http::{HeaderAction, HeaderEdit},
        resolve::{
            fault::{At, Fault, Reason, each},
            grant::{Expected, follow},
            values,
        },
    },
};

const CONFIG_MAP: Expected =
    Expected { kinds: &[Kind::ConfigMap], wrong_kind: Reason::Invalid, missing: Reason::Invalid };
const BODY_KEY: &str = "response.body";

/// From the ConfigMap that `from` names, or else the one that it has `inline`.
pub(crate) fn find(
    reader: &Reader,
    from: &ObjectRef,
    named: Option<&BodyReference>,
    inline: Option<Arc<[u8]>>,
) -> Result<Arc<[u8]>, Fault> {
    let bytes = match named {
        None => inline.ok_or_else(|| Fault::unsupported("is required").at("inline"))?,
        Some(to) => {
            let BodyReference { group, kind, name } = to.clone();
            let (group, name) = (group.unwrap_or_default(), name.unwrap_or_default());
            let reference = Reference { group, kind, name, ..Reference::default() };
            let object = follow(reader, from, &reference, &CONFIG_MAP).at("valueRef")?;
            let data = &object.view::<ConfigMap>().expect("only a ConfigMap was expected").spec.data;
            let value = data.shared(BODY_KEY).or_else(|| data.shared(data.iter().next()?.0));
            value.ok_or_else(|| {
                Fault::unsupported(format!("{} is empty", object.reference())).at("valueRef")
            })?
        }
    };
    if bytes.len() > LARGEST_BODY {
        return Err(Fault::unsupported(format!("has {} bytes, more than {LARGEST_BODY}", bytes.len())));
    }
    Ok(bytes)
}

/// For the fields `contentType` and `header`.
pub(crate) fn header_edits(
    content_type: Option<&str>,
    header: Option<&ResponseHeaders>,
) -> Result<Vec<HeaderEdit>, Fault> {
    let list = |field, written: Option<&[ResponseHeader]>, action: fn(String) -> HeaderAction| {
        each(field, written.unwrap_or_default(), |ResponseHeader { name, value }| {
            Ok(HeaderEdit {
                name: headers::name(name.as_deref().unwrap_or_default()).at("name")?,
                action: action(values::text(value.as_deref().unwrap_or_default()).at("value")?),
            })
        })
    };
    let content_type = content_type.map(values::text).transpose().at("contentType")?;
    let mut edits = Vec::from_iter(
        content_type
            .map(|value| HeaderEdit { name: "content-type".into(), action: HeaderAction::Set(value) }),
    );
    edits.extend(list("header.set", header.and_then(|it| it.set.as_deref()), HeaderAction::Set)?);
    edits.extend(list("header.add", header.and_then(|it| it.add.as_deref()), HeaderAction::Add)?);
    Ok(edits)
}
