//! A program with no async runtime. Run it, and open the URL that it prints.

use std::time::Duration;

heaplens::allocator!();

fn main() -> Result<(), heaplens::Error> {
    let server = heaplens::serve("127.0.0.1:9334")?;
    println!("http://{}", server.local_addr());

    let mut history = Vec::new();
    for _ in 0..3_000 {
        history.push(take_reading());
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

#[inline(never)]
fn take_reading() -> Vec<u8> {
    vec![1; 64 << 10]
}
