//! jemalloc's options for sampling, which mean the same on every allocator.

use heaplens_recorder::sampler::Settings;

pub(crate) const DEFAULT_INTERVAL: u64 = 512 << 10;

/// `None` for `prof:false`. As in jemalloc, the last value counts, and one that cannot be used is passed over.
pub(crate) fn parse_options(options: &str) -> Option<Settings> {
    let values = |name| options.split(',').rev().filter_map(move |option| option.strip_prefix(name));
    let flag = |name| values(name).find_map(|value| value.parse().ok()).unwrap_or(true);
    let exponent = values("lg_prof_sample:").find_map(|value| value.parse::<u32>().ok());
    let interval = exponent.map_or(DEFAULT_INTERVAL, |exponent| 1 << exponent.min(62));
    flag("prof:").then(|| Settings { is_active: flag("prof_active:"), interval })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_read_as_in_jemalloc() {
        let settings = |is_active, interval| Some(Settings { is_active, interval });
        assert_eq!(parse_options(""), settings(true, 1 << 19));
        assert_eq!(
            parse_options("lg_prof_sample:9,narenas:2,lg_prof_sample:17,lg_prof_sample:x"),
            settings(true, 1 << 17)
        );
        assert_eq!(parse_options("prof:false,prof_active:false,prof:true"), settings(false, 1 << 19));
        assert_eq!(parse_options("prof:false"), None);
    }
}
