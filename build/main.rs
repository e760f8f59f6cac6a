//! Links the unwinder statically, and finds the descriptors of Envoy's messages.

mod maps;

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use prost::Message;
use prost_types::FileDescriptorSet;

const TYPES: &str = "envoy-types";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build");
    // Envoy pods run a copy of `berth` inside Envoy's image, and the distroless one has glibc but no `libgcc_s`.
    let target = |part: &str| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default();
    if target("OS") == "linux" && target("ENV") == "gnu" {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }

    println!("cargo::rerun-if-changed=Cargo.lock");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let descriptors = fs::read(source_of_types(&out)?.join("src/generated/types.bin"))?;
    fs::write(out.join("envoy-maps.rs"), maps::table(&FileDescriptorSet::decode(&descriptors[..])?))?;
    fs::write(out.join("envoy-descriptors.bin"), descriptors)?;
    Ok(())
}

/// The crate has the descriptors among its sources, but does not export them. Cargo is asked about a package that
/// depends on nothing else, since asking about Berth would need what only its tests use.
fn source_of_types(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let lock = fs::read_to_string("Cargo.lock")?;
    let mut entry = lock.lines().skip_while(|line| *line != format!("name = \"{TYPES}\""));
    let version =
        entry.nth(1).and_then(|line| line.split('"').nth(1)).ok_or("Cargo.lock has no envoy-types")?;

    let probe = out.join("probe");
    fs::create_dir_all(&probe)?;
    fs::write(probe.join("Cargo.lock"), &lock)?;
    fs::write(probe.join("lib.rs"), "")?;
    fs::write(
        probe.join("Cargo.toml"),
        format!(
            "package = {{ name = 'probe', edition = '2024' }}\nlib.path = 'lib.rs'\nworkspace = {{}}\n\
             dependencies.{TYPES} = '={version}'\n"
        ),
    )?;
    let (cargo, target) = (env::var("CARGO")?, env::var("TARGET")?);
    let ask = |flags: &[&str]| {
        let mut command = Command::new(&cargo);
        command.args(["metadata", "--format-version=1", "--filter-platform", &target]).args(flags);
        command.arg("--manifest-path").arg(probe.join("Cargo.toml")).output()
    };
    // A build without `--locked` may have downloaded other versions than the lock file has.
    let mut answer = ask(&["--offline"])?;
    if !answer.status.success() {
        answer = ask(&[])?;
    }
    if !answer.status.success() {
        return Err(format!("cannot find {TYPES}: {}", String::from_utf8_lossy(&answer.stderr)).into());
    }
    let text = String::from_utf8(answer.stdout)?;
    let manifests = text.split("\"manifest_path\":\"").skip(1).filter_map(|rest| rest.split('"').next());
    let mut directories = manifests.filter_map(|manifest| Path::new(manifest).parent());
    let is_types =
        |dir: &&Path| dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(TYPES));
    Ok(directories.find(is_types).ok_or("cargo metadata does not list envoy-types")?.to_owned())
}
