//! `berth bootstrap` prepares an Envoy that the operator runs. It writes credentials to a directory, and
//! prints the bootstrap for a given fleet, pod name and replica addresses.

use std::{
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::access::Access;
use crate::{
    base::fleet::FleetId,
    k8s::client::describe,
    replica::{
        parse_pod_name,
        pki::{self, Credentials, SECRET_NAME},
    },
    translate::envoy::bootstrap::{self, Bootstrap},
};

/// `sun_path` on Linux, less its terminator.
const MAX_SOCKET_PATH: usize = 107;

/// Print the bootstrap, and write the credentials, of an Envoy that you run yourself
///
/// Signs with the CA in Berth's namespace, so it needs to read that Secret. Run it again, or with
/// --refresh-every, to renew the credentials: a running Envoy picks them up.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Berth's namespace [default: that of the kubeconfig's context]
    #[arg(long, short, env = "BERTH_NAMESPACE")]
    namespace: Option<String>,
    #[command(flatten)]
    access: Access,
    /// CLASS:INDEX for a shared fleet, such as berth:0, NAMESPACE/GATEWAY for a dedicated one, or CLASS:edge
    #[arg(long)]
    fleet: FleetId,
    /// This Envoy's name, unique in its fleet
    #[arg(long, value_name = "NAME", value_parser = parse_pod_name)]
    pod: Arc<str>,
    /// A replica, or a DNS name for all of them. Repeat it for each
    #[arg(long, value_name = "HOST:PORT", required = true, value_parser = parse_host_port)]
    xds: Vec<(String, u16)>,
    /// The rate limit service, if Berth has one
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_host_port)]
    rate_limit_service: Option<(String, u16)>,
    /// The zone that Envoy runs in, for routes that prefer their own
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// Where to write the credentials. Envoy must see them at the same path
    #[arg(long)]
    dir: PathBuf,
    /// Envoy's admin socket [default: DIR/admin.sock]
    #[arg(long, value_name = "PATH")]
    admin_socket: Option<PathBuf>,
    /// Envoy shares its host's network, so a second Envoy there must fail to bind
    #[arg(long)]
    host_network: bool,
    /// Serve readiness and stats on IPv6 too
    #[arg(long)]
    dual_stack: bool,
    /// Serve stats, which name every tenant of the fleet, to anybody and without TLS
    #[arg(long)]
    open_metrics: bool,
    /// Envoy's memory limit, such as 2Gi, near which it sheds load. Give a shared class's EnvoyProxy the same limit,
    /// and each namespace's traffic is kept to a share of it
    #[arg(long, value_name = "QUANTITY", value_parser = parse_memory)]
    memory: Option<u64>,
    /// How long the certificate is valid. It is kept until half of this is left
    #[arg(long, default_value = "1y", value_parser = pki::parse_period)]
    lifetime: Duration,
    /// Keep running, and bring the credentials up to date this often. Keep it well within --ca-overlap
    #[arg(long, value_name = "DURATION", value_parser = pki::parse_period)]
    refresh_every: Option<Duration>,
}

fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let bytes = crate::translate::parameters::quantity(text).filter(|bytes| *bytes >= 1.0);
    bytes.map(|bytes| bytes as u64).ok_or("must be a quantity, such as 2Gi")
}

pub(super) fn parse_host_port(text: &str) -> Result<(String, u16), &'static str> {
    if let Ok(address) = text.parse::<std::net::SocketAddr>()
        && address.port() != 0
    {
        return Ok((address.ip().to_string(), address.port()));
    }
    match text.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
        Some((host, Ok(port @ 1..)))
            if crate::base::key::is_object_name(
                &host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase(),
            ) =>
        {
            Ok((host.into(), port))
        }
        _ => Err("must be HOST:PORT, with an IPv6 address in brackets"),
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let dir = std::path::absolute(&args.dir).context("--dir")?;
    let mut envoy = Bootstrap {
        host_network: args.host_network,
        dual_stack: args.dual_stack,
        open_metrics: args.open_metrics,
        rate_limit_service: args.rate_limit_service.clone(),
        max_heap_bytes: args.memory.map(bootstrap::max_heap),
        ..Bootstrap::new(args.fleet.clone(), Some(args.pod.clone()), args.xds.clone(), &dir)
    };
    if let Some(path) = &args.admin_socket {
        envoy.admin_socket = std::path::absolute(path).context("--admin-socket")?;
    }
    ensure!(
        envoy.admin_socket.as_os_str().len() <= MAX_SOCKET_PATH,
        "{} is longer than the {MAX_SOCKET_PATH} bytes that a socket's path may have: set --admin-socket",
        envoy.admin_socket.display()
    );

    let client = args.access.connect().await?;
    let namespace = args.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    let secrets = Api::namespaced(client, &namespace);
    refresh(&secrets, &namespace, &args, &dir).await?;
    for (name, text) in bootstrap::files(&envoy) {
        replace(&dir, name, &text, 0o644)?;
    }
    let mut rendered = bootstrap::render(&envoy);
    if let Some(zone) = &args.zone {
        rendered["node"]["locality"] = serde_json::json!({"zone": zone});
    }
    writeln!(std::io::stdout(), "{rendered:#}")?;

    while let Some(interval) = args.refresh_every {
        tokio::time::sleep(interval).await;
        if let Err(error) = refresh(&secrets, &namespace, &args, &dir).await {
            eprintln!("{error:#}; trying again in {}", humantime::format_duration(interval));
        }
    }
    Ok(())
}

async fn refresh(secrets: &Api<Secret>, namespace: &str, args: &Args, dir: &Path) -> anyhow::Result<()> {
    let secret = (secrets.get_opt(SECRET_NAME).await)
        .map_err(|error| anyhow!("cannot read Secret {namespace}/{SECRET_NAME}: {}", describe(&error)))?
        .with_context(|| {
            format!("there is no Secret {namespace}/{SECRET_NAME}: is Berth running in this --namespace?")
        })?;
    let held = Credentials::from_dir(dir);
    let renewed = pki::read_authority(&secret, args.lifetime)
        .and_then(|authority| authority.renew(&args.fleet, held.as_ref(), SystemTime::now()))
        .with_context(|| format!("cannot sign with Secret {namespace}/{SECRET_NAME}"))?;
    if let Some(credentials) = renewed {
        // Envoy keeps its old pair while the key and the certificate do not match.
        replace(dir, Credentials::TRUST, &credentials.trust, 0o644)?;
        replace(dir, Credentials::KEY, &credentials.key, 0o600)?;
        replace(dir, Credentials::CERTIFICATE, &credentials.certificate, 0o644)?;
        eprintln!("wrote the credentials of fleet {} to {}", args.fleet, dir.display());
    }
    Ok(())
}

/// By renaming, which is what Envoy watches for, and which never shows it half a file.
fn replace(dir: &Path, name: &str, text: &str, mode: u32) -> anyhow::Result<()> {
    let (path, draft) = (dir.join(name), dir.join(format!(".{name}.{}", std::process::id())));
    if fs::read(&path).is_ok_and(|held| held == text.as_bytes()) {
        return Ok(());
    }
    let write = || {
        fs::create_dir_all(dir)?;
        // One left by a run that was killed could have any mode.
        let _ = fs::remove_file(&draft);
        let mut file = fs::File::options().write(true).create_new(true).mode(mode).open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_is_a_name_or_an_address_with_a_port() {
        for (text, host) in [
            ("berth.berth-system:1", "berth.berth-system"),
            ("10.0.0.1:1", "10.0.0.1"),
            ("[fd00::1]:1", "fd00::1"),
        ] {
            assert_eq!(parse_host_port(text), Ok((host.to_owned(), 1)));
        }
        for text in ["berth", ":1", "berth:0", "10.0.0.1:0", "berth:65536", "fd00::1", "https://berth:1"] {
            assert!(parse_host_port(text).is_err(), "{text}");
        }
    }
}
