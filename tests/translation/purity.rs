//! The pure modules must stay free of clients, runtimes, clocks, locks, files and chance, or two replicas
//! could build different bytes from the same objects.

use std::{fs, path::Path};

const PURE: [&str; 9] =
    ["api", "explain", "index", "parameters", "resolve", "model", "envoy", "status", "translate"];

const FORBIDDEN: [&str; 24] = [
    "async ",
    ".await",
    "tokio",
    "futures",
    "tonic",
    "hyper",
    "sled",
    "fastrand",
    "kube::Client",
    "kube::Api",
    "kube::runtime",
    "Instant",
    "SystemTime",
    "now_utc",
    "::now(",
    "Mutex",
    "RwLock",
    "std::fs",
    "std::env",
    "std::thread",
    "std::process",
    "crate::engine",
    "crate::xds",
    "crate::watch",
];

fn offences(path: &Path, found: &mut Vec<String>) -> usize {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| offences(&entry.unwrap().path(), found)).sum();
    }
    if path.ends_with("tests.rs") {
        return 0;
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    for (number, line) in code.lines().enumerate().filter(|(_, line)| !line.trim_start().starts_with("//")) {
        let words = FORBIDDEN.iter().filter(|word| {
            line.match_indices(**word).any(|(at, _)| {
                !word.starts_with(char::is_alphabetic) || !line[..at].ends_with(char::is_alphabetic)
            })
        });
        found.extend(words.map(|word| format!("{}:{}: {word}", path.display(), number + 1)));
    }
    1
}

#[test]
fn the_pure_modules_use_no_client_runtime_or_clock() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for module in PURE {
        assert!(offences(&source.join(module), &mut found) > 0, "{module} has no file");
    }
    assert_eq!(found, [""; 0]);

    offences(&source.join("xds"), &mut found);
    assert!(!found.is_empty(), "the check finds nothing even in a module that is not pure");
}
