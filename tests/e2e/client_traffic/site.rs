//! A Gateway with a policy for each case, all on one Envoy.

use std::{cell::RefCell, net::SocketAddr, time::Duration};

use berth_testbed::{
    Authority, Backend, Bed, Certificate, Envoy, Request, Result, Value, gateway, http_route, json, within,
};

use super::wire::Wire;

pub(super) const HOST: &str = "example.com";

pub(super) struct Fixture<'a> {
    pub bed: &'a Bed,
    pub envoy: Envoy,
    pub authority: Authority,
    backend: Backend,
    certificate: Certificate,
    failures: RefCell<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Http,
    Https,
    Tcp,
}

/// Gateway `web`, with one listener and one route, in the namespace `name`.
pub(super) struct Site<'a> {
    pub name: String,
    pub address: SocketAddr,
    fixture: &'a Fixture<'a>,
    protocol: Protocol,
}

pub(super) fn policy(namespace: &str, mut spec: Value) -> Value {
    spec["targetRefs"] = json!([{"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "web"}]);
    json!({
        "apiVersion": "berth.dev/v1alpha1", "kind": "ClientTrafficPolicy",
        "metadata": {"namespace": namespace, "name": "web"}, "spec": spec,
    })
}

impl<'a> Fixture<'a> {
    pub(super) async fn new(bed: &'a Bed) -> Self {
        let backend = bed.tenant("first/web", "berth").await;
        let authority = Authority::new("servers");
        let certificate = authority.issue(&[HOST]);
        let envoy = bed.start_envoy("berth:0").await;
        Self { bed, envoy, authority, backend, certificate, failures: RefCell::default() }
    }

    /// With a policy that has these settings, or none for null.
    pub(super) async fn site(&'a self, name: &str, protocol: Protocol, settings: Value) -> Site<'a> {
        if !settings.is_null() {
            self.bed.apply(policy(name, settings)).await;
        }
        let key = &format!("{name}/web");
        let (mut gateway, mut route) = (gateway(key, "berth", &[80]), http_route(key, "web", "web"));
        let listener = &mut gateway["spec"]["listeners"][0];
        match protocol {
            Protocol::Http => listener["hostname"] = HOST.into(),
            Protocol::Https => {
                listener["protocol"] = "HTTPS".into();
                listener["tls"] = json!({"certificateRefs": [{"name": "web"}]});
                self.bed.apply(self.certificate.secret(key)).await;
            }
            Protocol::Tcp => {
                listener["protocol"] = "TCP".into();
                route["kind"] = "TCPRoute".into();
                route["spec"]["rules"][0]["backendRefs"][0]["port"] = 9000.into();
            }
        }
        for object in [Backend::service(key), Backend::endpoint_slice(key, &[&self.backend]), route, gateway]
        {
            self.bed.apply(object).await;
        }
        let address = self.envoy.address(self.bed.target_port(key, 80).await);
        Site { name: name.into(), address, fixture: self, protocol }
    }

    /// With the example of that name from a page of the manual.
    pub(super) async fn example(&'a self, page: &str, name: &str, protocol: Protocol) -> Site<'a> {
        self.bed.apply(crate::manual::example(page, name, name)).await;
        self.site(name, protocol, Value::Null).await
    }

    pub(super) fn assert_all_passed(&self) {
        let failures = self.failures.borrow();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

impl Site<'_> {
    pub(super) fn request(&self) -> Request {
        let request = Request::to(self.address);
        if self.protocol == Protocol::Https {
            request.tls(HOST, &self.fixture.authority.pem())
        } else {
            request
        }
    }

    /// Opens a connection and sends some bytes.
    pub(super) async fn wire(&self, bytes: impl AsRef<[u8]>) -> Result<Wire> {
        let mut wire = Wire::open(self.address).await?;
        wire.send(bytes).await?;
        Ok(wire)
    }

    /// Replaces the policy's settings. A case that follows must fail under the old ones.
    pub(super) async fn set(&self, settings: Value) {
        self.fixture.bed.apply(policy(&self.name, settings)).await;
    }

    /// Waits for `check` to pass. A failure is kept, so that one run reports them all.
    pub(super) async fn shows(&self, what: &str, check: impl AsyncFnMut() -> Result<()>) {
        if let Err(error) = within(Duration::from_secs(60), &format!("{}: {what}", self.name), check).await {
            println!("{error:#}");
            self.fixture.failures.borrow_mut().push(format!("{error:#}"));
        }
    }
}
