//! Builds the C library, as a `-sys` crate would.

fn main() {
    println!("cargo::rerun-if-changed=native/thumbnail.c");
    cc::Build::new().file("native/thumbnail.c").compile("thumbnail");
}
