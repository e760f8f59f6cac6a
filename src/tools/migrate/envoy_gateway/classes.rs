//! Chooses each Gateway's new class, and copies the EnvoyProxies of classes and Gateways.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Conversion, fields, references};
use crate::{
    api::{Kind, policy::envoy_gateway::GROUP},
    base::key::ObjectKey,
    tools::{
        files::envoy_gateway::CONTROLLER,
        migrate::input::{Input, Source},
    },
    translate::Settings,
};

const SHARED: &str = "berth";
const DEDICATED: &str = "berth-dedicated";

pub(super) struct Classes<'a> {
    /// The user's choice.
    wanted: Option<&'a str>,
    settings: &'a Settings,
    /// By the old name. `None` for one that has no parameters to carry.
    copies: HashMap<ObjectKey, Option<String>>,
}

impl<'a> Classes<'a> {
    pub(super) fn new(wanted: Option<&'a str>, settings: &'a Settings) -> Self {
        Self { wanted, settings, copies: HashMap::new() }
    }
}

/// Whether an object that is not in the input is, by its name, what an earlier run printed.
pub(super) fn is_copy(name: &str, suffix: &str) -> bool {
    !suffix.is_empty() && name.ends_with(suffix)
}

fn class<'a>(input: &'a Input, gateway: &Value) -> Option<&'a Source> {
    input.get(Kind::GatewayClass, &ObjectKey::cluster_scoped(gateway["gatewayClassName"].as_str()?))
}

/// A class that is not in the input is taken to be Envoy Gateway's, unless it has a name of Berth's.
pub(super) fn is_theirs(input: &Input, gateway: &Value, suffix: &str) -> bool {
    match (class(input, gateway), gateway["gatewayClassName"].as_str()) {
        (Some(class), _) => class.value["spec"]["controllerName"] == CONTROLLER,
        (None, name) => name.is_some_and(|name| !name.starts_with(SHARED) && !is_copy(name, suffix)),
    }
}

impl<'a> Conversion<'a> {
    pub(super) fn gateway(&mut self, source: &'a Source, spec: &mut Value, classes: &mut Classes) {
        let copied = match class(self.input, spec) {
            Some(class) => match classes.copies.get(&class.key) {
                Some(known) => known.clone(),
                None => {
                    let copy = self.class(class, classes);
                    classes.copies.entry(class.key.clone()).or_insert(copy).clone()
                }
            },
            None => {
                let message =
                    "names a class that is not in the input, so no parameters of the class are carried";
                self.output.problems.push(source.note("spec.gatewayClassName", message));
                None
            }
        };
        let parameters = &spec["infrastructure"]["parametersRef"];
        let has_parameters = !parameters.is_null();
        if let Some((proxy, carried)) =
            self.parameters(source, "spec.infrastructure.parametersRef", parameters)
        {
            self.copy(proxy, Kind::EnvoyProxy, &proxy.key, carried);
        }
        let of_chart = if has_parameters { DEDICATED } else { SHARED };
        spec["gatewayClassName"] = classes.wanted.or(copied.as_deref()).unwrap_or(of_chart).into();
        if !self.output.suffix.is_empty() && !spec["addresses"].take().is_null() {
            let message =
                "is left out, since the old Gateway has these addresses: add it once that is deleted";
            self.output.problems.push(source.error("spec.addresses", message));
        }
    }

    /// Returns the name of the copy.
    fn class(&mut self, class: &'a Source, classes: &Classes) -> Option<String> {
        let reference = class.value["spec"].get("parametersRef")?;
        if let Some(wanted) = classes.wanted {
            let message =
                format!("is not carried onto the class {wanted}: compare the two classes' EnvoyProxies");
            self.output.problems.push(class.error("spec.parametersRef", message));
            return None;
        }
        let (proxy, mut spec) = self.parameters(class, "spec.parametersRef", reference)?;
        let mode = if proxy.value["spec"]["mergeGateways"] == true { "Shared" } else { "Dedicated" };
        // The copy is in Berth's namespace, which outlives Envoy Gateway's.
        references::qualify_backends(&mut spec, &proxy.key.namespace);
        spec["fleet"] = json!({"mode": mode});
        // A class's controller cannot be changed, and a Gateway may name the same EnvoyProxy without `fleet`.
        let name = match &*self.output.suffix {
            "" => format!("{}-{SHARED}", class.key.name),
            _ => self.renamed(&class.key.name),
        };
        let key = ObjectKey::new(classes.settings.namespace.clone(), name.clone());
        self.copy(proxy, Kind::EnvoyProxy, &key, spec);
        let kind = Kind::EnvoyProxy;
        let parameters =
            json!({"group": kind.group(), "kind": kind.name(), "namespace": key.namespace, "name": name});
        let spec = json!({"controllerName": classes.settings.controller_name, "parametersRef": parameters});
        self.copy(class, Kind::GatewayClass, &ObjectKey::cluster_scoped(name.clone()), spec);
        Some(name)
    }

    /// The EnvoyProxy that a reference names, and what Berth has of its spec.
    fn parameters(&mut self, owner: &Source, field: &str, reference: &Value) -> Option<(&'a Source, Value)> {
        let key = references::key(owner, reference)?;
        let Some(proxy) = self.input.find(GROUP, Kind::EnvoyProxy.name(), &key) else {
            let message = format!("EnvoyProxy {key} is not in the input, so its settings are not carried");
            self.output.problems.push(owner.error(field, message));
            return None;
        };
        let carried = fields::carry(&mut self.schemas, Kind::EnvoyProxy, proxy, proxy.value["spec"].clone());
        self.output.problems.extend(carried.dropped.iter().map(|(field, cause)| proxy.error(field, cause)));
        Some((proxy, carried.spec.unwrap_or_else(|| json!({}))))
    }
}
