//! A real OpenID provider on the bed, under a name and a CA that Envoy takes for public ones.

use std::{fs, net::Ipv4Addr, process::Command, sync::Arc};

use berth_testbed::{Authority, Bed, Process, Request, json, program};
use rustix::mount::{MountFlags, mount, mount_bind};

pub(super) const HOST: &str = "login.example.org";
pub(super) const ISSUER: &str = "https://login.example.org:8443";
pub(super) const PLAIN_PORT: u16 = 8081;
pub(super) const CLIENT_SECRET: &str = "the-clients-own-secret";

pub(super) struct Provider {
    pub process: Arc<Process>,
    /// `GET /`.
    pub request: Request,
}

/// Gives the provider's name an address, and has its CA trusted. It must come before any Envoy starts.
pub(super) fn publish(bed: &Bed, authority: &Authority) {
    name(bed, &[]);
    mount_bind(bed.directory().join("hosts"), "/etc/hosts").unwrap();
    mount("tmpfs", "/etc/ssl/certs", "tmpfs", MountFlags::empty(), None).unwrap();
    fs::write("/etc/ssl/certs/ca-certificates.crt", authority.pem()).unwrap();
}

/// Sets the addresses of further names. Berth looks each up with a final dot.
pub(super) fn name(bed: &Bed, others: &[(Ipv4Addr, &str)]) {
    let own = [(Ipv4Addr::LOCALHOST, "localhost"), (bed.ip(), HOST)];
    let lines: String = own.iter().chain(others).map(|(ip, name)| format!("{ip} {name} {name}.\n")).collect();
    fs::write(bed.directory().join("hosts"), lines).unwrap();
}

impl Provider {
    /// Its clients, `shop` and `brief`, may come back to these origins.
    pub(super) async fn start(bed: &Bed, authority: &Authority, origins: &[String]) -> Self {
        let at = |paths: &[&str]| -> Vec<_> {
            origins
                .iter()
                .flat_map(|origin| paths.iter().map(move |path| format!("{origin}{path}")))
                .collect()
        };
        let clients = ["shop", "brief"].map(|id| {
            json!({
                "client_id": id,
                "client_secret": CLIENT_SECRET,
                "redirect_uris": at(&["/oauth2/callback", "/back"]),
                "post_logout_redirect_uris": at(&["/"]),
            })
        });
        let certificate = authority.issue(&[HOST]);
        let settings = json!({
            "issuer": ISSUER,
            "plainPort": PLAIN_PORT,
            "clients": clients,
            "cert": certificate.pem,
            "key": certificate.key_pem,
        });
        let mut node = Command::new(program("node"));
        let process = bed.start("provider", node.arg(program("oidc-provider.js")).arg(settings.to_string()));
        process.logged(&["listening"]).await;
        let request = Request::to((bed.ip(), 8443)).tls(HOST, &authority.pem()).host(&format!("{HOST}:8443"));
        Self { process, request }
    }
}
