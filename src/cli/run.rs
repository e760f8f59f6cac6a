//! `berth run` serves manifests with an Envoy on this machine, without a cluster.

use std::{
    env,
    ffi::OsString,
    fs,
    net::{IpAddr, TcpListener, UdpSocket},
    os::unix::ffi::OsStrExt,
    path::{self, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, bail};

use super::{Outcome, check::several_paths, output::tell, signals};
use crate::{
    base::{digest::digest, key::Transport, supervisor},
    ports::cache::Cache,
    tools::{
        files::{Assume, Installation, Loaded, Problem, Sources, Stamps, Unreadable},
        run::{self, Envoy, PortAssignments, Server, Site},
        terminal::printable,
    },
    translate::envoy::standalone,
};

/// How often the files are looked at. An edit is read once they have been still for this long.
const POLL: Duration = Duration::from_millis(200);

/// Serve manifests from an Envoy on this machine, with no Kubernetes
///
/// It follows edits, and keeps serving the last good state while the files have an error. A listener gets its own
/// port if that can be bound, and otherwise one from 10000 up, which it keeps across restarts. Backends are
/// Services with EndpointSlices. Envoy's access log goes to standard output.
#[derive(clap::Args)]
#[command(mut_arg("paths", several_paths))]
#[command(after_help = "Examples:
  berth run -f site.yaml
  berth run -f manifests/ --address 0.0.0.0 -- --concurrency 2")]
pub(super) struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The address that listeners bind
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    address: IpAddr,
    /// Envoy's program
    #[arg(long, env = "BERTH_ENVOY", value_name = "PROGRAM", default_value = "envoy")]
    envoy: PathBuf,
    /// Where the ports are kept [default: a folder for these paths in $XDG_STATE_HOME/berth]
    #[arg(long, env = "BERTH_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    installation: Installation,
    /// More arguments for Envoy
    #[arg(last = true, value_name = "ENVOY_ARGUMENT")]
    arguments: Vec<OsString>,
}

/// Run a program that ends when a process does
#[derive(clap::Args)]
pub(super) struct Tethered {
    parent: i32,
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl Tethered {
    pub(crate) fn exec(self) -> anyhow::Error {
        let error = run::tether(self.parent, &self.program, &self.arguments);
        anyhow!("cannot run {}: {error}", self.program.display())
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let shutdown = signals::on_stop()?;
    let mut reader =
        Reader { args: &args, read: Stamps::default(), seen: Stamps::default(), notes: Vec::new() };
    let loaded = match reader.load() {
        Ok(loaded) => loaded,
        Err(error @ Unreadable { is_missing: true, .. }) => return Err(error.into()),
        Err(Unreadable { problems, .. }) => {
            problems.iter().for_each(tell);
            return Ok(Outcome::Problems);
        }
    };
    Envoy::check(&args.envoy).await?;
    let mut local_ports = LocalPorts::open(&args)?;

    let private = tempfile::Builder::new().prefix("berth-").permissions(private()).tempdir();
    let private = private.context("cannot make a temporary folder")?;
    let (socket, bootstrap) = (private.path().join("xds.sock"), private.path().join("bootstrap.json"));
    let server = Server::start(&socket, local_ports.place(loaded));
    let mut server = server.with_context(|| format!("cannot listen on {}", socket.display()))?;
    fs::write(&bootstrap, standalone::served_from(&socket, &run::node()).to_string())?;
    let mut envoy = Envoy::start(&args.envoy, &bootstrap, &args.arguments).context("cannot start Envoy")?;
    tell(format_args!(
        "Envoy's admin interface is on the socket {}",
        private.path().join("admin.sock").display()
    ));

    let (mut ticks, mut told) = (tokio::time::interval(POLL), None);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            death = supervisor::death() => return Err(death.into()),
            () = shutdown.cancelled() => break,
            status = envoy.ended() => bail!("Envoy has ended ({})", status?),
            () = server.step() => {}
            _ = ticks.tick(), if !args.sources.has_standard_input() => match reader.reload() {
                None => {}
                Some(Ok(loaded)) => {
                    server.replace(local_ports.place(loaded));
                    tell("Read the files again.");
                }
                Some(Err(Unreadable { problems, .. })) => {
                    problems.iter().for_each(tell);
                    tell("The files have errors, so the last good state is still served.");
                }
            },
        }
        let Some(rejections) = server.verdict() else { continue };
        let listening = server.site().listening.iter().map(ToString::to_string);
        let lines: Vec<_> = listening.chain(rejections.iter().map(|line| printable(line))).collect();
        if told.as_ref() != Some(&lines) {
            lines.iter().for_each(tell);
            if lines.is_empty() {
                tell("The files have no Gateway of Berth's, so nothing is served yet.");
            }
            told = Some(lines);
        }
    }
    envoy.stop().await;
    Ok(Outcome::Fine)
}

fn private() -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}

struct Reader<'a> {
    args: &'a Args,
    /// The files as they were last read, and as they were last looked at.
    read: Stamps,
    seen: Stamps,
    /// Each is told once, wherever an edit moves it.
    notes: Vec<String>,
}

impl Reader<'_> {
    /// Any error that `berth check` would report is one here.
    fn load(&mut self) -> Result<Loaded, Unreadable> {
        let Args { sources, installation, address, .. } = self.args;
        let (documents, stamps) = sources.read_stamped();
        self.read = stamps;
        let settings = installation.settings(Some(*address));
        let loaded = Loaded::new(documents?, sources.namespace(), settings, Assume::Classes);
        let problems: Vec<Problem> = loaded.errors().cloned().collect();
        if !problems.is_empty() {
            return Err(Unreadable { problems, is_missing: false });
        }
        let notes = loaded.problems.iter().cloned().chain(loaded.services_without_endpoints());
        let notes: Vec<_> = notes.map(|note| (format!("{} {}", note.object, note.message), note)).collect();
        notes.iter().filter(|(text, _)| !self.notes.contains(text)).for_each(|(_, note)| tell(note));
        self.notes = notes.into_iter().map(|(text, _)| text).collect();
        Ok(loaded)
    }

    /// `None` while the files are as they were, or are still being written.
    fn reload(&mut self) -> Option<Result<Loaded, Unreadable>> {
        let before = std::mem::replace(&mut self.seen, self.read.again());
        (self.seen != self.read && self.seen == before).then(|| self.load())
    }
}

/// This machine's ports, and the record of who has which.
struct LocalPorts {
    address: IpAddr,
    assignments: PortAssignments,
    cache: Cache,
}

impl LocalPorts {
    fn open(args: &Args) -> anyhow::Result<Self> {
        let address = args.address;
        TcpListener::bind((address, 0)).with_context(|| format!("cannot listen on --address {address}"))?;
        let directory = args.state_dir.clone().map_or_else(|| default_state_dir(&args.sources), Ok)?;
        let (cache, memos) = Cache::try_open(&directory).map_err(|error| {
            let remedy = "if another `berth run` has it, stop that or give this one its own --state-dir";
            anyhow!("cannot keep the ports in {}: {error}: {remedy}", directory.display())
        })?;
        Ok(Self { address, assignments: PortAssignments::new(memos), cache })
    }

    fn place(&mut self, mut loaded: Loaded) -> Site {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let is_free = |transport, port| match transport {
            Transport::Tcp => TcpListener::bind((self.address, port)).is_ok(),
            Transport::Udp => UdpSocket::bind((self.address, port)).is_ok(),
        };
        let (site, memos) = Site::place(&mut loaded, self.address, &mut self.assignments, now, is_free);
        self.cache.store(memos);
        site
    }
}

fn default_state_dir(sources: &Sources) -> anyhow::Result<PathBuf> {
    let own = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = own.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let home = home.context("there is no home folder to keep the ports in: pass --state-dir")?;
    // Links are not followed, since one may be swapped for each release of the files.
    let paths = sources.paths.iter().map(|each| Ok(path::absolute(each)?.components().collect()));
    let mut paths: Vec<PathBuf> = paths.collect::<anyhow::Result<_>>()?;
    paths.sort();
    Ok(home.join("berth").join(format!("{:016x}", digest(paths.iter().map(|it| it.as_os_str().as_bytes())))))
}
