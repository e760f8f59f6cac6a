//! The objects to convert, and those that they refer to, by group, kind and name.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    api::{Kind, Scope},
    base::key::ObjectKey,
    tools::files::{Document, Origin, Problem},
};

pub(super) struct Source {
    pub group: String,
    pub kind: String,
    pub key: ObjectKey,
    pub value: Value,
    pub origin: Origin,
}

impl Source {
    pub(super) fn error(&self, field: &str, message: impl Into<String>) -> Problem {
        self.origin.error(format_args!("{} {}", self.kind, self.key), field, message)
    }

    pub(super) fn note(&self, field: &str, message: impl Into<String>) -> Problem {
        self.error(field, message).into_note()
    }

    /// The kind under which Berth reads it as it is.
    pub(super) fn known_kind(&self) -> Option<Kind> {
        Kind::named(&self.group, &self.kind)
    }
}

pub(crate) struct Input(BTreeMap<(String, String), BTreeMap<ObjectKey, Source>>);

impl Input {
    /// Objects that name no namespace go in `namespace`. Of two with one name the later counts, as with kubectl.
    pub(crate) fn new(documents: Vec<Document>, namespace: &str) -> Self {
        let mut kinds = BTreeMap::<_, BTreeMap<_, _>>::new();
        for Document { mut value, origin } in
            documents.into_iter().filter(|it| it.value["metadata"].is_object())
        {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let (api_version, kind) = (text(&value["apiVersion"]), text(&value["kind"]));
            let group = api_version.split_once('/').map_or("", |(group, _)| group).to_owned();
            let (written, name) = (text(&value["metadata"]["namespace"]), text(&value["metadata"]["name"]));
            let key = if Kind::named(&group, &kind).is_some_and(|kind| kind.scope() == Scope::Cluster) {
                ObjectKey::cluster_scoped(name)
            } else {
                let namespace = if written.is_empty() { namespace } else { &written };
                value["metadata"]["namespace"] = namespace.into();
                ObjectKey::new(namespace, name)
            };
            let of_kind = kinds.entry((group.clone(), kind.clone())).or_default();
            of_kind.insert(key.clone(), Source { group, kind, key, value, origin });
        }
        Self(kinds)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Source> {
        self.0.values().flat_map(BTreeMap::values)
    }

    pub(super) fn of<'a>(&'a self, group: &str, kind: &str) -> impl Iterator<Item = &'a Source> + use<'a> {
        self.0.get(&(group.to_owned(), kind.to_owned())).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn find(&self, group: &str, kind: &str, key: &ObjectKey) -> Option<&Source> {
        self.0.get(&(group.to_owned(), kind.to_owned()))?.get(key)
    }

    pub(super) fn get(&self, kind: Kind, key: &ObjectKey) -> Option<&Source> {
        self.find(kind.group(), kind.name(), key)
    }
}

/// The items of a list that may be missing.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
