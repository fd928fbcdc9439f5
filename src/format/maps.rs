//! The lines of `/proc/PID/maps`, which also end a dump.

use crate::profile::Mapping;

/// The executable mappings that have a name.
pub(crate) fn read(text: &str) -> Vec<Mapping> {
    text.lines().filter_map(read_line).collect()
}

pub(super) fn read_line(line: &str) -> Option<Mapping> {
    let mut rest = line.trim();
    let mut field = || {
        let (field, tail) = rest.split_once(char::is_whitespace)?;
        rest = tail.trim_start();
        Some(field)
    };
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    // macOS writes only `start-end: path`.
    let (end, offset, inode) = match end.strip_suffix(':') {
        Some(end) => (end, 0, 0),
        None => {
            let (permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?);
            if !permissions.contains('x') {
                return None;
            }
            (end, hex(offset)?, inode.parse().ok()?)
        }
    };
    let path = rest.strip_suffix(" (deleted)");
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset,
        path: path.unwrap_or(rest).to_owned(),
        inode,
        deleted: path.is_some(),
        ..Mapping::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_named_code_is_kept() {
        let mappings = read(
            "1000-2000 r--p 00000000 fe:00 7 /bin/app\n\
             2000-3000 r-xp 00001000 fe:00 7    /opt/my app (deleted)\n\
             4000-5000 rwxp 00000000 00:00 0\n\
             6000-7000: /usr/lib/dyld\n",
        );
        let summary: Vec<_> =
            mappings.iter().map(|m| (m.start, m.offset, m.path.as_str(), m.deleted)).collect();
        assert_eq!(summary, [(0x2000, 0x1000, "/opt/my app", true), (0x6000, 0, "/usr/lib/dyld", false)]);
    }
}
