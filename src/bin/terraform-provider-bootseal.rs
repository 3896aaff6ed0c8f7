//! The provider for Terraform and OpenTofu.

fn main() -> std::process::ExitCode {
    bootseal::cli::terraform::main()
}
