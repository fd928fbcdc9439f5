//! The `heaplens` command.

fn main() -> std::process::ExitCode {
    heaplens::__private::main()
}
