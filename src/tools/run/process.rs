//! Starts an Envoy from a bootstrap, in such a way that it does not outlive this process.

use std::{
    ffi::OsString,
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

/// The oldest release that has all the filters that Berth configures.
const OLDEST: (u32, u32) = (1, 39);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// Each is left out if the user gives it.
const DEFAULTS: [(&str, &str); 4] = [
    ("--log-level", "warn"),
    // For each listener, it would warn that the filter behind `responseOverride` is not stable.
    ("--component-log-level", "misc:error"),
    ("--drain-time-s", "60"),
    ("--file-flush-interval-msec", "100"),
];

pub struct Envoy(Child);

impl Envoy {
    /// Fails unless `program` is an Envoy that is new enough.
    pub async fn check(program: &Path) -> anyhow::Result<()> {
        let (name, (major, minor)) = (program.display(), OLDEST);
        let remedy = format!("put Envoy {major}.{minor} or later on PATH, or name it with --envoy");
        let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().await;
        let output = output.map_err(|error| anyhow!("cannot run {name}: {error}: {remedy}"))?;
        let version = version(&String::from_utf8_lossy(&output.stdout));
        let version = version.with_context(|| format!("{name} is not Envoy: {remedy}"))?;
        ensure!(version >= OLDEST, "{name} is Envoy {}.{}: {remedy}", version.0, version.1);
        Ok(())
    }

    /// Call it on the main thread, since the tether is to the thread.
    pub fn start(program: &Path, bootstrap: &Path, arguments: &[OsString]) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("tethered").arg(std::process::id().to_string()).arg("--").arg(program);
        command.arg("--config-path").arg(bootstrap).arg("--disable-hot-restart").args(arguments);
        for (flag, value) in DEFAULTS {
            if !arguments.iter().any(|given| given == flag || (given == "-l" && flag == "--log-level")) {
                command.args([flag, value]);
            }
        }
        // In a group of its own, Ctrl-C reaches it only through this process.
        command.stdin(Stdio::null()).process_group(0).kill_on_drop(true).spawn().map(Self)
    }

    pub async fn ended(&mut self) -> io::Result<ExitStatus> {
        self.0.wait().await
    }

    /// One that does not end when asked is killed.
    pub async fn stop(mut self) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = rustix::process::kill_process(pid, Signal::TERM);
            let _ = tokio::time::timeout(STOP_TIMEOUT, self.0.wait()).await;
        }
    }
}

/// From a line such as `envoy  version: 0a1b/1.39.3/Clean/RELEASE/BoringSSL`.
fn version(line: &str) -> Option<(u32, u32)> {
    let mut numbers = line.split_once("version: ")?.1.split('/').nth(1)?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Becomes `program`, which on Linux then ends when `parent` does, even by SIGKILL. It returns only an error.
///
/// Doing this between fork and exec would take unsafe code, so it is a subcommand.
pub(crate) fn tether(parent: i32, program: &Path, arguments: &[OsString]) -> io::Error {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::set_parent_process_death_signal(Some(Signal::TERM)) {
        return error.into();
    }
    if rustix::process::getppid() != Pid::from_raw(parent) {
        return io::Error::other("its parent has ended");
    }
    std::process::Command::new(program).args(arguments).exec()
}
