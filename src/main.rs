fn main() -> std::process::ExitCode {
    gresim::main()
}
