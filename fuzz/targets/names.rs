//! Whatever is taken as a name reads back as itself, and has a legal name in the mirror.
#![no_main]

use std::{fmt::Display, str::FromStr};

use longshore_cluster::Selector;
use longshore_oci::{Digest, Host, Platform, Prefix, Reference, Repository, storage::Location};

fn round_trip<T: FromStr + Display + PartialEq>(text: &str) -> Option<T> {
    let parsed: T = text.parse().ok()?;
    assert!(parsed.to_string().parse().is_ok_and(|again: T| again == parsed), "{text:?} became {parsed}");
    Some(parsed)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (first, second) = text.split_once('\n').unwrap_or((text, "m.io"));
    round_trip::<Digest>(first);
    round_trip::<Host>(first);
    round_trip::<Platform>(first);
    first.parse::<Location>().ok();
    first.parse::<Selector>().ok();
    if let Some((source, mirror)) = round_trip::<Reference>(first).zip(round_trip::<Prefix>(second)) {
        let copy = mirror.repository(source.repository());
        assert!(copy.to_string().len() <= 255 && mirror.contains(&copy));
        assert_eq!(copy.to_string().parse::<Repository>(), Ok(copy));
    }
});
