//! A program of the bed that can be started again, with all its runs' output in one log.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};

use crate::wait::eventually;

pub struct Process {
    pub name: String,
    log: PathBuf,
    /// `None` before the first start, and once the test has asked it to end.
    child: Mutex<Option<Child>>,
    paused: AtomicBool,
}

/// A test that panics is over, so a poisoned lock only needs to let its logs be printed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Process {
    pub(crate) fn new(name: &str, log: PathBuf) -> Self {
        Self { name: name.to_owned(), log, child: Mutex::new(None), paused: AtomicBool::new(false) }
    }

    pub(crate) fn spawn(&self, command: &mut Command) {
        assert!(!self.is_running(), "{} is already running", self.name);
        let log = || File::options().create(true).append(true).open(&self.log).expect("the log is writable");
        // In a group of its own, Ctrl-C does not reach it before the bed has noticed.
        let child = command.stdin(Stdio::null()).stdout(log()).stderr(log()).process_group(0).spawn();
        *lock(&self.child) = Some(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")));
    }

    /// Its number in the bed's `/proc`.
    pub fn pid(&self) -> u32 {
        self.try_pid().unwrap_or_else(|| panic!("{} is not running", self.name))
    }

    pub fn try_pid(&self) -> Option<u32> {
        lock(&self.child).as_ref().map(Child::id)
    }

    pub fn is_running(&self) -> bool {
        lock(&self.child).as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    /// Running, and not paused.
    pub fn is_active(&self) -> bool {
        self.is_running() && !self.paused.load(Ordering::Relaxed)
    }

    /// How it ended, if it did so without being asked.
    pub(crate) fn crash(&self) -> Option<ExitStatus> {
        lock(&self.child).as_mut()?.try_wait().ok()?
    }

    pub(crate) fn assert_alive(&self) {
        if let Some(status) = self.crash() {
            panic!("{} ended by itself ({status})", self.name);
        }
    }

    fn signal(&self, signal: Signal) {
        self.assert_alive();
        let pid = Pid::from_raw(self.pid() as i32).expect("a child's number is positive");
        kill_process(pid, signal).expect("a child can be signalled");
        self.paused.store(signal == Signal::STOP, Ordering::Relaxed);
    }

    /// SIGKILL. It is gone on return.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        if let Some(mut child) = lock(&self.child).take() {
            child.wait().expect("a child can be waited for");
        }
    }

    /// SIGTERM, and waits for it to end.
    pub async fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exit().await
    }

    /// Waits for it to end by itself, which otherwise fails the test.
    pub async fn exit(&self) -> ExitStatus {
        let status =
            eventually(&format!("{} to end", self.name), async || self.crash().context("it runs")).await;
        lock(&self.child).take();
        status
    }

    /// SIGSTOP.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a line of the log that has all of `words`, and returns it.
    pub async fn logged(&self, words: &[&str]) -> String {
        eventually(&format!("{} to log {words:?}", self.name), async || {
            let log = self.log();
            let line = log.lines().find(|line| words.iter().all(|word| line.contains(word)));
            Ok(line.context("no such line")?.to_owned())
        })
        .await
    }
}
