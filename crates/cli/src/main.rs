//! The `jetjobs` binary.

fn main() -> std::process::ExitCode {
    jetjobs_cli::main()
}
