//! Where the bed finds the programs and CRDs that `./dev` installs, the repository, and the binary under test.

use std::{
    env,
    path::{Path, PathBuf},
};

const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "envoy"];

/// The same rule as in `tests/scripts/tools.sh`.
pub(crate) fn cache() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("DEV_CACHE").unwrap_or_else(|| {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        caches.expect("set DEV_CACHE or HOME").join("berth-dev")
    })
}

/// A program that `./dev` has installed.
pub fn program(name: &str) -> PathBuf {
    cache().join("bin").join(name)
}

pub(crate) fn check_installed() {
    for path in PROGRAMS.map(program).into_iter().chain([cache().join("gateway-api")]) {
        assert!(
            path.exists(),
            "{} is missing. Run `./dev test`, or `./dev tools` once and then `cargo test`.",
            path.display()
        );
    }
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in tests/bed")
}

/// `$BED_BINARY`, or else the `berth` that cargo built along with the running program.
pub(crate) fn berth() -> PathBuf {
    env::var_os("BED_BINARY").map(PathBuf::from).unwrap_or_else(|| {
        let running = env::current_exe().expect("the running program has a path");
        let mut candidates = running.ancestors().skip(1).take(2).map(|directory| directory.join("berth"));
        candidates
            .find(|path| path.is_file())
            .expect("berth is not built: run `cargo build`, or set BED_BINARY")
    })
}
