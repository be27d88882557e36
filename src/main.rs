/// It takes memory from the kernel in huge pages, which spares a short run most of its page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    gresim::main()
}
