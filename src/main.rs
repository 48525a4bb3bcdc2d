fn main() -> std::process::ExitCode {
    benchwarden::main()
}
