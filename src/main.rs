//! The `heaplens` command.

heaplens::__declare_allocator!(heaplens::__private::CommandAllocator, heaplens::__private::CommandAllocator);

fn main() -> std::process::ExitCode {
    heaplens::__private::main()
}
