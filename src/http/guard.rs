//! Who may ask: the token, and the rule against other sites' pages.

use std::fmt;
use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, ORIGIN};
use hyper::http::request::Parts;
use subtle::ConstantTimeEq;

use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    const MAX_BYTES: usize = 8 << 10;

    pub(crate) fn new(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text.len() > Self::MAX_BYTES || text.contains(char::is_control) {
            return Err(Error::invalid_option(
                "the token must be one line of text, of at most 8 KiB, and not empty",
            ));
        }
        Ok(Self(text.to_owned()))
    }

    /// Takes UTF-16 too, which PowerShell's `>` writes.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(4 * Self::MAX_BYTES as u64).read_to_end(&mut bytes))
            .map_err(|cause| Error::io(format_args!("read the token file {}", path.display()), &cause))?;
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
        };
        let text = match bytes[..] {
            [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8(bytes).ok(),
        };
        Self::new(&text.unwrap_or_default()).map_err(|error| error.about(path.display()))
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }

    /// As a bearer token, or as the password of any user.
    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        let offered = || {
            let value = std::str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
            let (scheme, credentials) = value.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(credentials.trim().as_bytes().to_vec());
            }
            let mut pair =
                STANDARD.decode(credentials.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
            Some(pair.split_off(memchr::memchr(b':', &pair)? + 1))
        };
        offered().is_some_and(|offered| offered.ct_eq(self.reveal().as_bytes()).into())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Browsers say where a request comes from; curl says nothing, and passes. `Sec-Fetch-Site` is judged
/// first, because a proxy may have changed `Host`.
pub(super) fn is_from_another_site(request: &Parts) -> bool {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    if let Some(site) = header("sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    let Some(origin) = header(ORIGIN.as_str()) else { return false };
    let own = header(HOST.as_str()).or(request.uri.authority().map(|authority| authority.as_str()));
    origin.split_once("://").zip(own).is_none_or(|((_, host), own)| !host.eq_ignore_ascii_case(own))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_file_reads_the_same_however_it_was_saved() {
        let utf16 =
            |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| std::fs::write(&file, bytes).map(|()| Token::read(file.path())).unwrap();
        for saved in [
            b"s3cret".to_vec(),
            b"\xef\xbb\xbfs3cret \r\n\r\n".to_vec(),
            utf16("\u{feff}s3cret\r\n", u16::to_le_bytes),
            utf16("\u{feff}s3cret\n", u16::to_be_bytes),
            utf16("s3cret", u16::to_le_bytes),
        ] {
            assert_eq!(read(&saved).unwrap().0, "s3cret");
        }
        for unusable in [&b""[..], b" \n", b"two\nlines", b"\xff\xff"] {
            assert!(read(unusable).unwrap_err().to_string().contains("one line"));
        }
    }
}
