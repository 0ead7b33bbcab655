fn main() -> std::process::ExitCode {
    bobbin::run()
}
