use std::{thread, time::Duration};

heaplens::allocator!();

fn main() -> Result<(), heaplens::Error> {
    // The image opens this up with HEAPLENS_LISTEN=:9334.
    heaplens::serve("127.0.0.1:9334")?;

    // Your service goes here. This one leaks about 1 MiB a second, so there is something to find.
    let mut sessions = Vec::new();
    loop {
        if sessions.len() < 4096 {
            leak_session(&mut sessions);
        }
        thread::sleep(Duration::from_millis(60));
    }
}

#[inline(never)]
fn leak_session(sessions: &mut Vec<Vec<u8>>) {
    sessions.push(vec![1; 64 * 1024]);
}
