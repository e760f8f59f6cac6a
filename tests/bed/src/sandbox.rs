//! Runs the current program again as PID 1 of new user, network, mount and PID namespaces.
//!
//! The kernel kills everything in a PID namespace when its first process ends. That process ends when its
//! standard input closes, and only the outer process holds the other end. So nothing outlives the outer
//! process, however that dies.

use std::{
    cell::Cell,
    env,
    ffi::OsString,
    fs,
    io::{self, BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
};

use crate::tools;

const DIRECTORY: &str = "BED_DIRECTORY";
const CALL: &str = "BED_CALL";
/// Written by the inner process last of all, since libtest also exits with 0 when it has run no test.
const PASSED: &str = "passed";

thread_local! {
    /// How many sandboxes this test has asked for. The inner process runs the one that it was started for.
    static CALLS: Cell<u32> = const { Cell::new(0) };
}

/// Runs `body`, with a directory for its files, in a sandbox that runs the current test alone.
pub(crate) fn test(body: impl FnOnce(&Path)) {
    let test = thread::current().name().expect("libtest names each thread after its test").to_owned();
    let arguments = ["--exact", &test, "--nocapture", "--include-ignored", "--quiet"].map(OsString::from);
    if let Err((directory, _)) = run(&arguments, body) {
        panic!("the test failed, as shown above; its logs are in {}", directory.display());
    }
}

/// The same for a program's `main`, which exits with 1 if `body` panics, and as `body` does if that exits.
pub(crate) fn program(body: impl FnOnce(&Path)) {
    if let Err((directory, code)) = run(&env::args_os().skip(1).collect::<Vec<_>>(), body) {
        eprintln!("The logs are in {}", directory.display());
        process::exit(code.max(1));
    }
}

/// On failure, the directory that was kept and the exit code.
fn run(arguments: &[OsString], body: impl FnOnce(&Path)) -> Result<(), (PathBuf, i32)> {
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var_os(DIRECTORY) {
        None => outside(arguments, &call),
        Some(directory) if env::var(CALL).is_ok_and(|wanted| wanted == call) => {
            inside(Path::new(&directory), body)
        }
        Some(_) => Ok(()),
    }
}

fn outside(arguments: &[OsString], call: &str) -> Result<(), (PathBuf, i32)> {
    tools::check_installed();
    let directory = tempfile::Builder::new().prefix("berth-bed-").tempdir().expect("a temporary directory");
    let (output, writer) = io::pipe().expect("a pipe");
    let mut command = Command::new("unshare");
    command
        .args(["--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .arg(env::current_exe().expect("the running program has a path"))
        .args(arguments)
        .env(DIRECTORY, directory.path())
        .env(CALL, call)
        // Ctrl-C then reaches the outer process alone, and the inner one has time to remove the directory.
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(writer.try_clone().expect("a spare descriptor"))
        .stderr(writer);
    let mut child = command.spawn().expect("unshare, from util-linux, must be on PATH");
    drop(command);
    let _lifeline = child.stdin.take();
    fs::write(directory.path().join("pid"), child.id().to_string()).expect("the directory is writable");
    // Through `println`, so that libtest captures it.
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        println!("{}", String::from_utf8_lossy(&line));
    }
    let code = child.wait().ok().and_then(|status| status.code()).unwrap_or(1);
    if code != 0 || !directory.path().join(PASSED).exists() {
        return Err((directory.keep(), code));
    }
    if env::var_os("BED_KEEP_LOGS").is_some() {
        println!("The logs are in {}", directory.keep().display());
    }
    Ok(())
}

fn inside(directory: &Path, body: impl FnOnce(&Path)) -> ! {
    assert_eq!(process::id(), 1, "{DIRECTORY} is set outside a test bed");
    let abandoned = directory.to_owned();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // Nobody is left to read the logs.
        let _ = rustix::mount::unmount(
            abandoned.join(crate::api_server::DATA),
            rustix::mount::UnmountFlags::DETACH,
        );
        let _ = fs::remove_dir_all(abandoned);
        process::exit(130);
    });
    let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body(directory))).is_ok();
    if passed {
        fs::write(directory.join(PASSED), "").expect("the directory is writable");
    }
    process::exit(i32::from(!passed))
}
