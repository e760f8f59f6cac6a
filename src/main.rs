//! The `berth` program. Its commands are in [`berth::cli`].

fn main() -> std::process::ExitCode {
    berth::cli::main()
}
