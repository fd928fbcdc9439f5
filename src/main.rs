//! The `heaplens` command.

heaplens::allocator!();

fn main() -> std::process::ExitCode {
    heaplens::__private::main()
}
