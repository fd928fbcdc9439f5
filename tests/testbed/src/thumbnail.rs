//! `native`: what a C library returns is never given back to it.

use axum::extract::Path;

use crate::faults::Fault;

const PIXELS: usize = 8 << 10;

unsafe extern "C" {
    safe fn thumbnail_render(size: usize, shade: u8) -> *mut u8;
    fn thumbnail_release(pixels: *mut u8);
}

pub async fn render(Path(id): Path<u64>) -> Vec<u8> {
    let pixels = thumbnail_render(PIXELS, id as u8);
    // SAFETY: the library returns that many initialized bytes, or aborts.
    let preview = unsafe { std::slice::from_raw_parts(pixels, PIXELS) }[..64].to_vec();
    if !Fault::Native.is_on() {
        // SAFETY: the pointer is the library's, and is not used again.
        unsafe { thumbnail_release(pixels) };
    }
    preview
}
