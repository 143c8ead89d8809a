use std::ops::Range;

/// The bytes that a `Range` header asks for, which are none if it starts past the end. `None` is
/// a header to ignore, as HTTP allows for several ranges and for nonsense.
pub(super) fn parse(header: &str, size: u64) -> Option<Range<u64>> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", length) => Some(size.saturating_sub(number(length)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(size))
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_range_is_cut_to_the_blob_and_anything_else_is_ignored() {
        let parse = |header| super::parse(header, 10);
        assert_eq!(
            ["bytes=2-4", "bytes=7-", "bytes=-3", "bytes=-30"].map(parse),
            [2..5, 7..10, 7..10, 0..10].map(Some)
        );
        assert_eq!(parse("bytes=8-18446744073709551615"), Some(8..10));
        assert!(
            ["bytes=10-", "bytes=20-30", "bytes=-0"]
                .map(parse)
                .into_iter()
                .all(|range| range.unwrap().is_empty())
        );
        assert_eq!(
            ["bytes=0-1,3-4", "bytes=4-2", "lines=1-2", "bytes=-"].map(parse),
            [None, None, None, None]
        );
    }
}
