//! `heaplens::measure`. These tests run beside all the others, which allocate.

use std::hint::black_box;
use std::sync::mpsc;
use std::{mem, panic, thread};

use heaplens::{Amount, measure};

use crate::common::in_own_process;

fn numbers(amount: &Amount) -> (u64, u64) {
    (amount.bytes, amount.blocks)
}

#[inline(never)]
fn forget_a_session() {
    mem::forget(black_box(vec![0_u8; 200_000]));
}

#[test]
fn the_figures_agree_with_a_model_on_many_threads_at_once() {
    let check = |seed| {
        let (mut random, mut held) = (fastrand::Rng::with_seed(seed), Vec::<Vec<u8>>::with_capacity(2000));
        let (mut peak, mut allocated) = ((0, 0), (0, 0));
        let live = |held: &[Vec<u8>]| {
            (held.iter().map(|block| block.capacity() as u64).sum::<u64>(), held.len() as u64)
        };
        let ((), usage) = measure(|| {
            for _ in 0..2000 {
                let (bits, place) = (random.u32(..18), random.usize(..held.len().max(1)));
                let size = random.usize(1..=1 << bits);
                match random.u8(..4) {
                    0 if !held.is_empty() => drop(held.swap_remove(place)),
                    1 if !held.is_empty() => {
                        let larger = held[place].capacity() + size;
                        held[place].reserve_exact(larger);
                        allocated = (allocated.0 + larger as u64, allocated.1 + 1);
                    }
                    _ => {
                        held.push(black_box(Vec::with_capacity(size)));
                        allocated = (allocated.0 + size as u64, allocated.1 + 1);
                    }
                }
                peak = if live(&held).0 > peak.0 { live(&held) } else { peak };
            }
        });
        assert_eq!(
            [&usage.leaked, &usage.peak, &usage.allocated].map(numbers),
            [live(&held), peak, allocated]
        );
    };
    thread::scope(|scope| (0..6).for_each(|seed| drop(scope.spawn(move || check(seed)))));
}

#[test]
fn a_leak_of_200_kb_fails_every_time_and_the_message_has_its_line() {
    let line = include_str!("measure.rs").lines().position(|line| line.contains("mem::forget")).unwrap() + 1;
    for _ in 0..20 {
        let ((), usage) = measure(forget_a_session);
        assert_eq!(numbers(&usage.leaked), (200_000, 1));
    }
    let ((), usage) = measure(forget_a_session);
    usage.leaked.assert_at_most(200_000);
    let failure =
        panic::catch_unwind(panic::AssertUnwindSafe(|| usage.leaked.assert_at_most(199_999))).unwrap_err();
    let message = failure.downcast_ref::<String>().unwrap();
    assert!(
        message.contains("forget_a_session") && message.contains(&format!("measure.rs:{line})")),
        "{message}"
    );
}

#[test]
fn a_meter_that_outlives_its_outer_one_can_have_that_inside_it() {
    crate::common::in_own_process(&[], || {
        let ((begun, has_begun), (ended, has_ended)) = (mpsc::channel(), mpsc::channel());
        let nest = move || {
            begun.send(()).unwrap();
            has_ended.recv().unwrap();
            measure(forget_a_session).1
        };
        let (worker, _) = measure(|| {
            let worker = thread::spawn(|| (black_box(vec![0_u8; 10]), measure(nest).0).1);
            has_begun.recv().unwrap();
            worker
        });
        ended.send(()).unwrap();
        assert_eq!(numbers(&worker.join().unwrap().leaked), (200_000, 1));
    });
}

#[test]
fn a_free_counts_on_any_thread_and_an_older_threads_blocks_do_not() {
    let ((give, gifts), (answer, answers)) = (mpsc::sync_channel::<Vec<u8>>(1), mpsc::sync_channel(1));
    thread::spawn(move || {
        for gift in gifts {
            drop(gift);
            forget_a_session();
            answer.send(()).unwrap();
        }
    });
    let (older, hand_over) = (black_box(vec![0_u8; 5000]), || {
        give.send(vec![0; 1 << 20]).unwrap();
        answers.recv().unwrap();
    });
    let ((), usage) = measure(|| {
        hand_over();
        drop(older);
    });
    // Waiting on a channel allocates a little, once.
    assert!(usage.leaked.bytes < 1000 && usage.peak.bytes >> 10 == 1024, "{usage}");
}

#[test]
fn the_threads_that_it_starts_are_counted_and_so_is_async_work() {
    let ((), usage) =
        measure(|| thread::spawn(|| thread::spawn(forget_a_session).join().unwrap()).join().unwrap());
    assert!((200_000..201_000).contains(&usage.leaked.bytes), "{usage}");
    let serve = || {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        runtime.block_on(runtime.spawn(async { forget_a_session() })).unwrap();
    };
    let ((), usage) = measure(serve);
    assert!(usage.leaked.top(1)[0].bytes == 200_000 && usage.leaked.bytes < 210_000, "{usage}");
}

#[test]
fn what_a_scoped_thread_frees_as_it_ends_is_no_leak() {
    thread_local!(static BUFFER: Vec<u8> = vec![0; 1000]);
    for work in [|| (), || BUFFER.with(|buffer| assert_eq!(buffer.len(), 1000))] {
        let scoped = || thread::scope(|scope| drop(scope.spawn(work)));
        scoped();
        (0..100).for_each(|_| measure(scoped).1.leaked.assert_at_most(0));
    }
}

#[test]
fn an_inner_measurement_is_part_of_the_outer_and_a_panic_ends_one() {
    let (inner, outer) = measure(|| {
        forget_a_session();
        measure(forget_a_session).1
    });
    assert_eq!([numbers(&inner.leaked), numbers(&outer.leaked)], [(200_000, 1), (400_000, 2)]);
    assert!(panic::catch_unwind(|| measure(|| panic::resume_unwind(Box::new(())))).is_err());
    assert_eq!(numbers(&measure(|| ()).1.allocated), (0, 0));
}

#[test]
fn tracking_that_ends_meanwhile_hides_no_free_and_sampling_need_not_be_on() {
    in_own_process(
        &[("_RJEM_MALLOC_CONF", "prof_active:false"), ("MALLOC_CONF", "prof_active:false")],
        || {
            let server = heaplens::serve("127.0.0.1:0").unwrap();
            let post = |path| assert_eq!(crate::common::post(server.local_addr(), path).status, 200);
            post("/tracking/start");
            let ((), usage) = measure(|| {
                let block = black_box(vec![0_u8; 1 << 20]);
                post("/tracking/stop");
                drop(block);
            });
            assert!(usage.leaked.bytes < 1000 && usage.peak.bytes >= 1 << 20, "{usage}");
        },
    );
}
