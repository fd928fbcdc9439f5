//! A scan reads every block, and no answer has anything of what it read.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use crate::common::{get, in_own_process, wait_for};
use crate::server;

const TEXT: &str = "Zq7xKw2vJm9pXr4tYb6nQd8sWf3hGc5k";
/// One is too large for an address, and one could be an address.
const NUMBERS: [u64; 2] = [0xd1ce_5ec2_e7c0_ffee, 0x5ec2_e7ba_d5e8];

/// The numbers come first, where a task or a trait object has the word that names it.
#[repr(C)]
struct Account {
    numbers: [u64; 2],
    password: String,
    notes: Vec<u8>,
}

static ACCOUNTS: LazyLock<Mutex<HashMap<String, Box<Account>>>> = LazyLock::new(Mutex::default);

#[inline(never)]
fn open_account(nth: usize) {
    let account = || {
        let notes = TEXT.repeat(256).into_bytes();
        Box::new(Account { numbers: [NUMBERS[nth % 2], NUMBERS[1 - nth % 2]], password: TEXT.into(), notes })
    };
    ACCOUNTS.lock().unwrap().insert(format!("{TEXT}{nth}"), account());
    // Unreachable memory is described by other code.
    std::mem::forget(std::hint::black_box(account()));
}

/// Each way in which a secret could be written. A part of the text is a number too, if it is read as a word.
fn spellings() -> Vec<Vec<u8>> {
    let words = TEXT.as_bytes().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    let spell = |number: u64| {
        let mut varint = Vec::new();
        prost::encoding::encode_varint(number, &mut varint);
        let texts = [
            format!("{number}"),
            format!("{}", number as i64),
            format!("{number:x}"),
            format!("{number:X}"),
            format!("{:x}", number.swap_bytes()),
        ];
        texts.map(String::into_bytes).into_iter().chain([number.to_le_bytes().to_vec(), varint])
    };
    words.chain(NUMBERS).flat_map(spell).collect()
}

/// The body, unpacked. It must tell of the accounts, or it would prove nothing.
#[track_caller]
fn answer(path: &str, words: &str) -> Vec<u8> {
    let mut body = get(server(), path).ok().body;
    if body.starts_with(b"\x1f\x8b") {
        let packed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut body).unwrap();
    }
    let text = String::from_utf8_lossy(&body);
    assert!(text.contains(words), "{path} does not say {words}: {text}");
    body
}

fn secret_in(body: &[u8]) -> Option<String> {
    let found = spellings().into_iter().find(|secret| memchr::memmem::find(body, secret).is_some());
    found.map(|secret| secret.escape_ascii().to_string())
}

#[test]
fn no_answer_has_the_contents_of_a_block() {
    let variables = [("HEAPLENS_SNAPSHOT_INTERVAL", "200ms"), ("_RJEM_MALLOC_CONF", "lg_prof_sample:13")];
    in_own_process(&variables, || {
        let address = server();
        // The verdict asks for a scan only if it has a suspect, so the accounts leak at a steady rate.
        thread::spawn(|| {
            let began = std::time::Instant::now();
            for nth in 0.. {
                open_account(nth);
                thread::sleep((Duration::from_millis(10) * nth as u32).saturating_sub(began.elapsed()));
            }
        });
        let is_suspect = || get(address, "/leaks").json()["suspects"].to_string().contains("open_account");
        wait_for("a suspect", || is_suspect().then_some(()));

        for path in [
            "/leaks?holders",
            "/?holders",
            "/holders",
            "/holders?all_frames&group_by=thread",
            "/holders?format=json",
            "/holders?format=folded",
            "/holders?format=folded&all_frames",
            "/holders?format=pprof",
            "/holders?format=pprof&all_frames",
            if cfg!(feature = "inferno") { "/holders?renderer=inferno" } else { "/holders?reverse" },
        ] {
            assert_eq!(secret_in(&answer(path, "ACCOUNTS")), None, "in {path}");
        }
        // A title is given back, which shows that a secret would be seen.
        for title in [TEXT.to_owned(), NUMBERS[0].to_string(), format!("{:#x}", NUMBERS[1])] {
            assert!(secret_in(&answer(&format!("/holders?title={title}"), "ACCOUNTS")).is_some());
        }
    });
}
