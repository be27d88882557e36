#[global_allocator]
static ALLOCATOR: gresim::Refusing = gresim::Refusing;

fn main() -> std::process::ExitCode {
    gresim::main()
}
