//! What BackendTrafficPolicy, ClientTrafficPolicy and SecurityPolicy share.
//!
//! A policy's targets are decoded on arrival, and its settings only once they have been merged. So a policy
//! whose settings cannot be read still holds its targets, and can fail closed.

pub mod envoy_gateway;
mod head;
mod values;

use std::fmt;

pub(crate) use head::{Head, MergeType, target_kinds};
use kube::core::Selector;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
pub use values::*;

use super::{Body, DecodeError, Kind, Meta, ObjectRef, Spec, StatusShape, check_spec, field};
use crate::base::key::ObjectKey;

pub const KINDS: [Kind; 3] = [Kind::BackendTrafficPolicy, Kind::ClientTrafficPolicy, Kind::SecurityPolicy];
/// With Envoy Gateway's.
pub(crate) const ALL_KINDS: [Kind; 5] =
    [KINDS[0], KINDS[1], KINDS[2], envoy_gateway::KINDS[0], envoy_gateway::KINDS[1]];

#[derive(Clone, Default, PartialEq)]
pub struct Policy {
    pub targets: Vec<Target>,
    pub selectors: Vec<(Kind, Selector)>,
    pub(crate) merge: Option<MergeType>,
    pub enforced: bool,
    /// What is wrong with any of the above. The targets that could be understood are kept all the same.
    pub flaw: Option<DecodeError>,
    /// The rest of the spec.
    pub settings: Value,
}

/// Leaves out the settings, which may hold a key.
impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy").field("targets", &self.targets).finish_non_exhaustive()
    }
}

/// An object in the policy's namespace, or one of its listeners or rules.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub object: ObjectRef,
    pub section: Option<String>,
}

impl Policy {
    fn decode(kind: Kind, object: &Value) -> Result<Self, DecodeError> {
        let mut settings: Map<String, Value> = field(object, "spec")?;
        let excess = check_spec(object).err();
        let mut policy = Self { flaw: excess.clone(), ..Self::default() };
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        for name in Head::fields(kind) {
            let Some(value) = settings.remove(name) else { continue };
            let spec = json!({name: value});
            let read = field(&json!({"spec": spec}), "spec")
                .and_then(|head| head::read(kind, namespace, head, &mut policy));
            policy.flaw = policy.flaw.or(read.and(strictly::<Head>(&spec)).err());
        }
        let on_route = policy.kinds().any(|kind| super::route::KINDS.contains(&kind));
        if policy.enforced && on_route {
            let cause = "cannot be set on a policy that targets a route".into();
            policy.flaw.get_or_insert(DecodeError { field: "spec.enforced".into(), cause });
        }
        if excess.is_some() {
            // The names stay, since they say what kind of guard was asked for.
            settings.values_mut().for_each(|setting| *setting = json!({}));
        }
        Ok(Self { settings: settings.into(), ..policy })
    }

    fn kinds(&self) -> impl Iterator<Item = Kind> {
        let named = self.targets.iter().map(|target| target.object.kind);
        named.chain(self.selectors.iter().map(|(kind, _)| *kind))
    }

    /// The objects that it names, and its namespace if it selects any by label.
    fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
        let selects = (!self.selectors.is_empty()).then(|| namespace(&meta.key));
        self.targets.iter().map(|target| target.object.clone()).chain(selects).collect()
    }
}

/// Where the index lists the policies whose selectors may match an object.
pub fn namespace(object: &ObjectKey) -> ObjectRef {
    ObjectRef::new(Kind::Namespace, ObjectKey::cluster_scoped(object.namespace.clone()))
}

/// Decodes a spec, and refuses a field that the type would drop, at any depth.
pub(crate) fn strictly<T: DeserializeOwned + Serialize + Default>(spec: &Value) -> Result<T, DecodeError> {
    let decoded: T = field(&json!({"spec": spec}), "spec")?;
    let known = serde_json::to_value(&decoded).expect("every map in a spec has text keys");
    match dropped(spec, &known) {
        Some(path) => {
            Err(DecodeError { field: format!("spec{path}"), cause: "is not supported by Berth".into() })
        }
        None => Ok(decoded),
    }
}

fn dropped(written: &Value, known: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(name, value)| {
                let deeper = known.get(name).map_or(Some(String::new()), |known| dropped(value, known))?;
                Some(format!(".{}{deeper}", name[..name.floor_char_boundary(64)].escape_debug()))
            })
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, item)| Some(format!("[{at}]{}", dropped(item, &known[at])?))),
        _ => None,
    }
}

macro_rules! policies {
    ($($kind:ident),*) => {
        $(
            #[derive(Debug, Clone, PartialEq)]
            pub struct $kind(Policy);

            impl Spec for $kind {
                const STATUS: Option<StatusShape> = Some(StatusShape::Policy);

                fn decode(object: &Value) -> Result<Self, DecodeError> {
                    Policy::decode(Kind::$kind, object).map(Self)
                }

                fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
                    self.0.links(meta)
                }
            }
        )*

        impl Body {
            /// The policy, whichever of Berth's three kinds it is.
            pub fn policy(&self) -> Option<&Policy> {
                match self {
                    $(Self::$kind(policy) => Some(&policy.0),)*
                    _ => None,
                }
            }
        }
    };
}

policies!(BackendTrafficPolicy, ClientTrafficPolicy, SecurityPolicy);
