use std::ffi::{c_int, c_void};

use super::*;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, is_exact: *mut c_int) -> u64;
}

/// Our callers, and libgcc's.
#[inline(never)]
fn both_walks() -> (Vec<u64>, Vec<u64>) {
    extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        let mut is_exact = 0;
        // SAFETY: libgcc passes its context and the vector from below.
        unsafe {
            let address = _Unwind_GetIPInfo(context, &raw mut is_exact);
            (*frames.cast::<Vec<u64>>()).extend((address != 0).then_some(address + is_exact as u64));
        }
        0
    }
    assert!(prepare());
    let mut theirs: Vec<u64> = Vec::with_capacity(1000);
    // SAFETY: `visit` expects this vector.
    unsafe { _Unwind_Backtrace(visit, (&raw mut theirs).cast()) };
    theirs.remove(0);
    theirs.truncate(MAX_DEPTH);
    (callers(&mut [MaybeUninit::uninit(); MAX_DEPTH]).to_vec(), theirs)
}

#[inline(never)]
fn descend(depth: usize) -> (Vec<u64>, Vec<u64>) {
    #[repr(align(256))]
    struct Aligned([u8; 4200]);
    let padding = Aligned([0; 4200]);
    black_box(&padding.0);
    black_box(if depth == 0 { both_walks() } else { descend(depth - 1) })
}

#[test]
fn walks_equal_libgcc_at_any_depth() {
    for depth in [0, 1, 40, 140] {
        let (ours, theirs) = descend(depth);
        assert!(ours.len() > depth.min(MAX_DEPTH - 1));
        assert_eq!(ours, theirs);
    }
}

#[test]
fn a_walk_goes_from_side_stacks_back_to_the_threads_own() {
    // Nested, so that one of them is likely to lie above its caller's.
    fn nested(depth: usize) {
        crate::side_stack::run(&mut || {
            let (ours, theirs) = both_walks();
            assert_eq!(ours, theirs);
            (depth > 0).then(|| nested(depth - 1));
        });
    }
    nested(4);
    // A later thread's stack lies below the side stacks.
    std::thread::Builder::new().stack_size(9 << 20).spawn(|| nested(0)).unwrap().join().unwrap();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_walk_passes_through_a_signal_handler_and_libc() {
    use std::sync::Mutex;

    static WALKS: Mutex<Option<(Vec<u64>, Vec<u64>)>> = Mutex::new(None);
    extern "C" fn handler(_signal: c_int) {
        *WALKS.lock().unwrap() = Some(both_walks());
    }
    // SAFETY: the signal is raised on this thread, outside the allocator.
    unsafe {
        libc::signal(libc::SIGUSR2, handler as *const () as usize);
        libc::raise(libc::SIGUSR2);
    }
    let (ours, theirs) = WALKS.lock().unwrap().take().unwrap();
    assert!(ours.len() > 6);
    assert_eq!(ours, theirs);
}

#[test]
fn code_without_tables_is_followed_by_its_frame_pointers() {
    assert!(prepare());
    let mut records = [0_u64; 6];
    let base = records.as_ptr().addr() as u64;
    records = [base + 16, 0x1111, base + 32, 0x2222, 0, 0x3333];
    black_box(&records);
    let mut frames = [MaybeUninit::new(0); MAX_DEPTH];
    assert_eq!(walk(Registers { pc: 0x1000, sp: base, fp: base, link: 0 }, &mut frames), 2);
    // SAFETY: every element was initialised.
    assert_eq!(unsafe { [frames[0].assume_init(), frames[1].assume_init()] }, [0x1111, 0x2222]);
}

#[test]
fn no_registers_or_stack_contents_cause_a_fault() {
    let (code, _) = descend(10);
    let mut random = fastrand::Rng::with_seed(5);
    let mut junk = vec![0_u64; 2048];
    let (heap, stack) = (junk.as_ptr().addr() as u64, (&raw const code).addr() as u64);
    let mut word = || match random.u8(..6) {
        0 => random.u64(..),
        1 => u64::MAX - random.u64(..64),
        2 => (stack - random.u64(..4 << 20)) & !7,
        3 => heap + 8 * random.u64(..2048),
        _ => code[random.usize(..code.len())] - random.u64(..40),
    };
    junk.fill_with(&mut word);
    black_box(&junk);
    let mut frames = [MaybeUninit::uninit(); MAX_DEPTH];
    let walked: usize = (0..20_000)
        .map(|_| walk(Registers { pc: word(), sp: word(), fp: word(), link: word() }, &mut frames))
        .sum();
    assert!(walked > 1000, "the junk must lead somewhere: {walked}");
}
