#![forbid(unsafe_code)]

heaplens::allocator!(std::alloc::System);

fn main() -> Result<(), heaplens::Error> {
    outside::serve()
}
