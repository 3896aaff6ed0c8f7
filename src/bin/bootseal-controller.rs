//! The Cluster API controller.

fn main() -> std::process::ExitCode {
    bootseal::cli::controller::main()
}
