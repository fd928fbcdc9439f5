/// Holds 64 MiB from Rust and 64 MiB from C's `malloc`, prints the URL, and waits.
pub fn serve() -> Result<(), heaplens::Error> {
    let server = heaplens::serve("127.0.0.1:0")?;
    std::hint::black_box((hold_in_rust(), hold_in_c())).0.leak();
    println!("http://{}", server.local_addr());
    loop {
        std::thread::park();
    }
}

#[inline(never)]
fn hold_in_rust() -> Vec<u8> {
    Vec::with_capacity(64 << 20)
}

#[inline(never)]
fn hold_in_c() -> usize {
    extern "C" {
        fn strdup(text: *const u8) -> usize;
    }
    let mut text = vec![b'a'; 64 << 20];
    text[(64 << 20) - 1] = 0;
    // SAFETY: the text ends in a zero.
    std::hint::black_box(unsafe { strdup(text.as_ptr()) })
}
