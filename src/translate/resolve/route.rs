//! Resolves a route of any kind to its model and its faults, which hold for every Gateway.

use std::sync::Arc;

use super::{
    Settings,
    backend::{Backends, fallback},
    budget::Size,
    fault::{At, Fault, each},
    policy_verdict::PolicyVerdict,
    rule, values, widening,
};
use crate::{
    api::{
        Object, ObjectRef,
        route::{Route, RouteKind, Rule},
    },
    translate::{
        index::Reader,
        model::{self, BackendProtocol, Hostname, Rules, Weighted, http::Entry},
    },
};

#[derive(Debug)]
pub struct ResolvedRoute {
    pub reference: ObjectRef,
    pub kind: RouteKind,
    pub uid: Box<str>,
    pub generation: i64,
    /// Some of it is valid.
    pub usable: bool,
    /// The faults that cost a rule, or the whole route.
    pub invalid: Vec<Fault>,
    pub unresolved: Vec<Fault>,
    /// What each of `spec.parentRefs` names.
    pub(super) parents: Vec<Option<ObjectRef>>,
    /// Without policies.
    pub(crate) model: Arc<model::Route>,
    /// A TLSRoute's model where the listener ends TLS, and so its backends' TLS policies apply.
    pub(super) reencrypted: Option<Arc<model::Route>>,
    /// Placeholders for the invalid matches, which its model gets where a policy guards their rules.
    pub(super) widened: Vec<Entry>,
    pub(super) policies: Vec<(ObjectRef, PolicyVerdict)>,
    /// The policies of Berth's own kinds, and of Envoy Gateway's, that name it.
    pub(super) named_by: Vec<ObjectRef>,
    pub(super) size: Size,
    pub(super) waiting: bool,
}

pub(super) fn resolve(reader: &Reader, settings: &Settings, object: &Object, spec: &Route) -> ResolvedRoute {
    let reference = object.reference();
    let mut invalid = Vec::new();
    let hostnames = hostnames(spec).unwrap_or_else(|fault| {
        invalid.push(fault);
        Vec::new()
    });
    let rules = spec.rules.as_deref().unwrap_or_else(|error| {
        invalid.push(Fault::undecodable(error));
        &[]
    });
    let whole = invalid.is_empty();

    let name = format!("{}/{}", reference.kind.name().to_ascii_lowercase(), reference.key);
    let model = |rules| Arc::new(model::Route::new(name.clone(), hostnames.clone(), rules));
    let (protocol, secures, reencrypts) = match spec.kind {
        RouteKind::Http => (BackendProtocol::Http1, true, false),
        RouteKind::Grpc => (BackendProtocol::Http2, true, false),
        RouteKind::Tls => (BackendProtocol::Tcp, false, true),
        RouteKind::Tcp => (BackendProtocol::Tcp, false, false),
        RouteKind::Udp => (BackendProtocol::Udp, false, false),
    };
    let mut backends = Backends::new(reader, settings, &reference, protocol, secures);
    let mut widened = Vec::new();
    let plain = model(match spec.kind {
        RouteKind::Http | RouteKind::Grpc => {
            let mut entries = rule::entries(rules, &mut backends, &mut invalid);
            if !invalid.is_empty() {
                widened = widening::widened(spec.rules.as_deref().ok(), backends.is_grpc());
                let is_filtered = |entry: &mut Entry| {
                    rules.get(entry.rule.position).is_some_and(widening::has_guard_filter)
                };
                entries.extend(widened.extract_if(.., is_filtered));
            }
            Rules::Http(entries)
        }
        RouteKind::Tls | RouteKind::Tcp | RouteKind::Udp => Rules::Stream(
            shares(rules, &mut backends).map_err(|fault| invalid.push(fault)).unwrap_or_default(),
        ),
    });
    let reencrypted = reencrypts.then(|| {
        let mut secured = Backends::new(reader, settings, &reference, protocol, true);
        let shares = shares(rules, &mut secured).unwrap_or_default();
        backends.policies = secured.policies;
        model(Rules::Stream(shares))
    });
    let some_rule = match plain.rules {
        Rules::Http(_) => invalid.len() < rules.len(),
        Rules::Stream(_) => false,
    };
    ResolvedRoute {
        kind: spec.kind,
        uid: object.meta.uid.clone(),
        generation: object.meta.generation,
        usable: whole && (invalid.is_empty() || some_rule),
        invalid,
        unresolved: backends.unresolved,
        parents: spec.parent_refs.iter().map(|parent| parent.target(&reference.key.namespace)).collect(),
        size: Size::of(reencrypted.as_ref().unwrap_or(&plain)),
        model: plain,
        reencrypted,
        widened,
        policies: backends.policies.into_iter().collect(),
        named_by: reader.policies(&reference).map(Object::reference).collect(),
        waiting: reader.is_waiting(),
        reference,
    }
}

fn hostnames(spec: &Route) -> Result<Vec<Hostname>, Fault> {
    let mut hostnames = each("spec.hostnames", &spec.hostnames, |text| values::hostname(text))?;
    hostnames.sort();
    hostnames.dedup();
    Ok(if hostnames.is_empty() { vec![Hostname::default()] } else { hostnames })
}

/// Older schemas allow several rules, which have nothing to tell them apart, so they are pooled.
fn shares(rules: &[Rule], backends: &mut Backends) -> Result<Vec<Weighted>, Fault> {
    let mut shares = Vec::new();
    for (position, rule) in rules.iter().enumerate() {
        for (at, reference) in rule.backend_refs.iter().enumerate() {
            let field = format!("spec.rules[{position}].backendRefs[{at}]");
            shares.extend(backends.share(reference, &field).at(&field)?);
        }
    }
    fallback::apply(&mut shares, |share| share).at("spec.rules")?;
    Ok(shares)
}
