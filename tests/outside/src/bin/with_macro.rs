#![forbid(unsafe_code)]

heaplens::allocator!();

fn main() -> Result<(), heaplens::Error> {
    outside::serve()
}
