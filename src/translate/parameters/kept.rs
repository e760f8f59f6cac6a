//! Reads the last valid parameters of a class or a Gateway from the index, and prepares the write that keeps
//! them.

use std::sync::Arc;

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use super::{current_of_class, current_of_gateway, of_class, service_grant::ServiceJudge};
use crate::{
    api::{
        Kind, Meta, ObjectRef, View,
        class::GatewayClass,
        envoy_proxy::EnvoyProxySpec,
        gateway::Gateway,
        kept_parameters::{KeptParameters, KeptPolicy, LABEL},
    },
    base::{key::ObjectKey, names},
    translate::index::{Index, Reader},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Keep {
    Apply(Box<ConfigMap>),
    Delete(ObjectKey),
}

/// A class's key has no `/` and a Gateway's has, so the two never share a name.
fn key(own_namespace: &str, controller: &str, subject: &ObjectKey) -> ObjectKey {
    ObjectKey::new(
        own_namespace,
        names::object_name(&format!("kept-{subject}"), &format!("{controller} {subject}")),
    )
}

/// The class or Gateway whose parameters a ConfigMap keeps, for finding those whose subject is gone.
pub(crate) fn subject_of(kept: &KeptParameters) -> ObjectRef {
    match &kept.gateway {
        Some(gateway) => ObjectRef::new(Kind::Gateway, gateway.clone()),
        None => ObjectRef::new(Kind::GatewayClass, ObjectKey::cluster_scoped(kept.class.as_str())),
    }
}

/// What one class allowed is not in force under another.
pub(super) fn read(
    reader: &Reader,
    own_namespace: &str,
    class: View<GatewayClass>,
    gateway: Option<&Meta>,
) -> Option<Arc<EnvoyProxySpec>> {
    let subject = gateway.unwrap_or(class.meta);
    let kept = reader.get::<KeptParameters>(&key(own_namespace, &class.controller_name, &subject.key))?;
    (*kept.uid == *subject.uid && *kept.class == *class.meta.key.name).then(|| kept.spec.spec.clone())
}

/// They go by name alone, so that they also hold for a class and policies that were restored from a backup.
pub(crate) fn kept_policies<'a>(
    reader: &Reader<'a>,
    own_namespace: &str,
    controller: &str,
    class: &ObjectKey,
) -> &'a [KeptPolicy] {
    reader
        .get::<KeptParameters>(&key(own_namespace, controller, class))
        .map_or(&[], |kept| &kept.spec.policies)
}

/// The write that the ConfigMap of `subject`, a class or a Gateway that may be gone, needs. Only a class has `policies`.
pub(crate) fn to_keep(
    index: &Index,
    own_namespace: &str,
    controller: &str,
    subject: &ObjectRef,
    policies: Vec<KeptPolicy>,
) -> Option<Keep> {
    let key = key(own_namespace, controller, &subject.key);
    let held = index.object(Kind::KeptParameters, &key);
    let delete = || held.map(|_| Keep::Delete(key.clone()));
    let Some(object) = index.object(subject.kind, &subject.key) else { return delete() };
    let gateway = object.view::<Gateway>();
    // With its class missing or undecodable, a Gateway's parameters are unknown rather than absent.
    let class =
        gateway.map_or_else(|| object.view::<GatewayClass>(), |gateway| index.get(&gateway.class()))?;
    if class.controller_name != controller {
        return delete();
    }
    let reader = index.reader();
    let spec = match gateway {
        None => (current_of_class(&reader, class).ok().map(|valid| valid.written))
            .or_else(|| read(&reader, own_namespace, class, None))?,
        Some(gateway) => {
            let inherited = of_class(&reader, own_namespace, class).in_force?;
            let judge = ServiceJudge::new(&reader, own_namespace, (class, &inherited), gateway);
            match current_of_gateway(&reader, &inherited, gateway, &judge).ok()? {
                Some(valid) => valid.written,
                None => return delete(),
            }
        }
    };
    let wanted = KeptParameters {
        controller: controller.to_owned(),
        class: class.meta.key.name.to_string(),
        gateway: gateway.map(|gateway| gateway.meta.key.clone()),
        uid: object.meta.uid.to_string(),
        spec,
        policies,
    };
    if held.and_then(|held| held.view::<KeptParameters>()).is_some_and(|held| *held == wanted) {
        return None;
    }
    Some(Keep::Apply(Box::new(ConfigMap {
        metadata: ObjectMeta {
            namespace: Some(key.namespace.to_string()),
            name: Some(key.name.to_string()),
            labels: Some([(LABEL.to_owned(), "true".to_owned())].into()),
            annotations: Some([(names::CONTROLLER_ANNOTATION.to_owned(), controller.to_owned())].into()),
            ..Default::default()
        },
        data: Some(wanted.data()),
        ..Default::default()
    })))
}
