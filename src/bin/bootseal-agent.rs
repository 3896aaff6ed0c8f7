//! The agent in the VM image.

/// Wipes every freed block, so also the copies of keys, tokens and payloads that libraries make.
#[global_allocator]
static ALLOCATOR: zeroizing_alloc::ZeroAlloc<std::alloc::System> =
    zeroizing_alloc::ZeroAlloc(std::alloc::System);

fn main() -> std::process::ExitCode {
    bootseal::cli::agent::main()
}
