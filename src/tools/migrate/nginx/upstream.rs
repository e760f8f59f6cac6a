//! Converts an Ingress's backends, with the protocol in which nginx speaks to them.

use std::net::IpAddr;

use k8s_openapi::api::networking::v1::IngressBackend;
use serde_json::{Value, json};

use super::{
    Context,
    annotations::{Annotations, Closed, local_key},
    traffic::Traffic,
};
use crate::{
    api::Kind,
    base::{digest::digest, key::ObjectKey},
    tools::migrate::{
        input::{Source, items},
        output::{Output, fitted, target},
    },
};

pub(super) enum Upstream<'a> {
    Plain,
    /// TLS as nginx has it by default, with any certificate.
    Unverified {
        server_name: Option<&'a str>,
    },
    Verified {
        server_name: &'a str,
        authority: ObjectKey,
    },
}

/// A port of a Service.
pub(super) struct Port {
    pub service: ObjectKey,
    pub number: i64,
    /// Empty if it has none, or if the Service is not in the input.
    name: String,
}

impl<'a> Upstream<'a> {
    pub(super) fn read(annotations: &mut Annotations<'a>, source: &Source, traffic: &mut Traffic) -> Self {
        annotations.skip("proxy-ssl-");
        if annotations.own("proxy-http-version") == Some("1.0") {
            annotations.lose("proxy-http-version", "Envoy does not speak HTTP/1.0 to backends");
        }
        let protocol = annotations.own("backend-protocol").unwrap_or("HTTP").to_uppercase();
        if protocol.starts_with("GRPC") {
            traffic.policy["useClientProtocol"] = true.into();
        }
        match &*protocol {
            "HTTP" | "GRPC" => Self::Plain,
            "HTTPS" | "GRPCS" => Self::secure(annotations, source),
            _ => {
                annotations.close(Closed::Paths, "backend-protocol", "must be HTTP, HTTPS, GRPC or GRPCS");
                Self::Plain
            }
        }
    }

    fn secure(annotations: &mut Annotations<'a>, source: &Source) -> Self {
        for name in ["proxy-ssl-ciphers", "proxy-ssl-protocols"] {
            annotations.lose(name, "is not carried: Envoy's own choices apply");
        }
        let presented =
            "its own certificate is not shown to the backend: set that in the Gateway's tls.backend";
        annotations.note("proxy-ssl-secret", presented);
        let server_name = annotations.own("proxy-ssl-name");
        let Some(secret) =
            annotations.own("proxy-ssl-secret").filter(|_| annotations.own("proxy-ssl-verify") == Some("on"))
        else {
            return Self::Unverified { server_name };
        };
        match (server_name, local_key(secret, &source.key.namespace)) {
            (Some(server_name), Some(authority)) => Self::Verified { server_name, authority },
            _ => {
                let cause = "needs a proxy-ssl-name, and a proxy-ssl-secret in the Ingress's own namespace";
                annotations.close(Closed::Paths, "proxy-ssl-verify", cause);
                Self::Plain
            }
        }
    }

    /// The reference by which a route of `source` reaches a port, with the objects that it needs.
    pub(super) fn reference(&self, port: &Port, source: &Source, cx: &Context, output: &mut Output) -> Value {
        let ObjectKey { namespace, name } = &port.service;
        let from = if matches!(self, Self::Unverified { .. }) { Kind::Backend } else { Kind::HttpRoute };
        output.grant(source, from, &source.key.namespace, Kind::Service, &port.service);
        match self {
            Self::Plain => {}
            Self::Unverified { server_name } => {
                let host = format!("{name}.{namespace}.svc.{}", cx.settings.cluster_domain);
                let tls = json!({"insecureSkipVerify": true, "sni": server_name});
                return backend(source, &host, port.number, Some(tls), output);
            }
            Self::Verified { server_name, authority } => {
                let mut targets = target(Kind::Service, name);
                targets[0]["sectionName"] = json!(Some(&port.name).filter(|name| !name.is_empty()));
                let validation = json!({"hostname": server_name, "caCertificateRefs": target(Kind::Secret, &authority.name)});
                let key = ObjectKey::new(
                    namespace.clone(),
                    fitted(&format!("{name}.{}", port.number), &output.suffix),
                );
                output.add(
                    source,
                    Kind::BackendTlsPolicy,
                    &key,
                    json!({"targetRefs": targets, "validation": validation}),
                );
            }
        }
        json!({"namespace": Some(namespace).filter(|it| **it != source.key.namespace), "name": name, "port": port.number})
    }
}

/// Adds a Backend for a host, and returns the reference to it.
pub(super) fn backend(
    source: &Source,
    host: &str,
    port: i64,
    tls: Option<Value>,
    output: &mut Output,
) -> Value {
    let endpoint = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => json!({"ip": {"address": address, "port": port}}),
        Err(_) => json!({"fqdn": {"hostname": host, "port": port}}),
    };
    let spec = json!({"endpoints": [endpoint], "tls": tls});
    let first = host.split('.').next().unwrap_or(host);
    // Ingresses share a Backend only if they ask for the same.
    let name = fitted(&format!("{first}-{:08x}", digest([spec.to_string()]) as u32), &output.suffix);
    let kind = Kind::Backend;
    output.add(source, kind, &ObjectKey::new(source.key.namespace.clone(), name.clone()), spec);
    json!({"group": kind.group(), "kind": kind.name(), "name": name})
}

impl Port {
    /// Gateway API names a port only by its number.
    pub(super) fn of(backend: &IngressBackend, source: &Source, cx: &Context) -> Result<Self, String> {
        let written = backend.service.as_ref().ok_or("names no Service")?;
        let service = ObjectKey::new(source.key.namespace.clone(), &*written.name);
        let wanted = written.port.clone().unwrap_or_default();
        let found = cx.input.get(Kind::Service, &service);
        let ports = found.map_or(&[][..], |it| items(&it.value["spec"]["ports"]));
        let by =
            |field: &str, value: Value| ports.iter().find(|port| !value.is_null() && port[field] == value);
        // nginx takes a target port too.
        let port = by("name", json!(wanted.name)).or_else(|| by("port", json!(wanted.number)));
        let port = port
            .or_else(|| by("targetPort", json!(wanted.number)))
            .or_else(|| by("targetPort", json!(wanted.name)));
        let number = port.and_then(|port| port["port"].as_i64()).or(wanted.number.map(i64::from));
        let name = port.and_then(|port| port["name"].as_str()).unwrap_or_default().to_owned();
        match (number, found) {
            (Some(number), _) => Ok(Self { service, number, name }),
            (None, Some(_)) => Err(format!("names a port that Service {service} lacks")),
            (None, None) => {
                Err(format!("names its port, and Service {service} is not in the input to give its number"))
            }
        }
    }
}
