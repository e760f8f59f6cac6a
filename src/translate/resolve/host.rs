//! Finds what in the cluster, if anything, is named by a host that a tenant wrote.
//!
//! Cluster DNS would answer for every namespace, so a Service's name is followed as a reference, with its grant, and
//! never looked up. Any other name is looked up as it stands, without the search domains of Envoy's pod.

use std::net::IpAddr;

use super::{
    Settings,
    fault::{Fault, Reason, quoted},
};
use crate::{
    api::{Kind, reference::Reference},
    base::key::ObjectKey,
    translate::index::{Reader, Referrer},
};

pub(super) enum Host {
    /// One that the tenant may use.
    Address,
    Service(Reference),
    Outside,
}

pub(super) struct Named<'a> {
    /// An IP address without brackets, or a DNS name in lower case.
    pub host: &'a str,
    /// `None` if every port may be used.
    pub port: Option<u16>,
    /// It must show a public certificate for that name, which no Service has.
    pub is_public: bool,
}

pub(crate) fn classify(
    reader: &Reader,
    settings: &Settings,
    referrer: Referrer,
    named: Named,
) -> Result<Host, Fault> {
    let Named { host, port, is_public } = named;
    let name = host.strip_suffix('.').unwrap_or(host);
    if let Ok(address) = name.parse::<IpAddr>().map(|address| address.to_canonical()) {
        let refused = |refusal| Fault::new(Reason::RefNotPermitted, format!("address {address} {refusal}"));
        return reader.refusal(referrer, address, port).map_or(Ok(Host::Address), |it| Err(refused(it)));
    }
    let within = name.strip_suffix(&*settings.cluster_domain).and_then(|rest| rest.strip_suffix('.'));
    let is_relative = within.is_none() && name == host;
    let service = |name: &str, namespace: &str| {
        Ok(Host::Service(Reference {
            name: name.into(),
            namespace: Some(namespace.into()),
            ..Default::default()
        }))
    };
    // `example.com` has this form too, so it names a Service only if there is one.
    let is_service = |name: &str, namespace: &str| {
        (namespace == referrer.namespace || !is_public)
            && reader.object(Kind::Service, &ObjectKey::new(namespace, name)).is_some()
    };
    match within.unwrap_or(name).split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc"] => service(name, namespace),
        [name] if is_relative => service(name, referrer.namespace),
        [name, namespace] if is_relative && is_service(name, namespace) => service(name, namespace),
        [.., last] if within.is_some() || last == "svc" || last == "pod" => {
            let cause = format!(
                "{} is a name in the cluster's DNS, of which only a Service's can be used",
                quoted(host)
            );
            Err(Fault::new(Reason::RefNotPermitted, cause))
        }
        _ => Ok(Host::Outside),
    }
}
