#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| heaplens_fuzz::elf(data));
