//! The operator's command line.

fn main() -> std::process::ExitCode {
    bootseal::cli::operator::main()
}
