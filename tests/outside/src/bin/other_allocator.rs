fn main() -> Result<(), heaplens::Error> {
    outside::serve()
}
