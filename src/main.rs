//! The `heaplens` command.

heaplens::__declare_allocator!(CommandAllocator);

fn main() -> std::process::ExitCode {
    heaplens::__private::main()
}
