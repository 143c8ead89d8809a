use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// An operating system and architecture, such as `linux/arm/v7`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    /// `None` if a part is empty or is not a plain word.
    pub(crate) fn new(os: &str, architecture: &str, variant: Option<&str>) -> Option<Self> {
        let legal = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        let word = |part: &str| (1..=32).contains(&part.len()) && part.chars().all(legal);
        let architecture = match architecture {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        (word(os) && word(architecture) && variant.is_none_or(word)).then(|| Self {
            os: os.to_lowercase(),
            architecture: architecture.to_lowercase(),
            variant: variant.map(str::to_lowercase),
        })
    }

    /// Whether asking for `self` selects `other`. Naming no variant selects them all.
    pub fn selects(&self, other: &Self) -> bool {
        let implied = match other.architecture.as_str() {
            "amd64" => Some("v1"),
            "arm64" => Some("v8"),
            "arm" => Some("v7"),
            _ => None,
        };
        (&self.os, &self.architecture) == (&other.os, &other.architecture)
            && (self.variant.is_none() || self.variant.as_deref() == other.variant.as_deref().or(implied))
    }

    /// Build tools file attestations in an index under `unknown/unknown`.
    pub(crate) fn is_attestation(&self) -> bool {
        self.os == "unknown"
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.splitn(3, '/');
        Self::new(parts.next().unwrap_or_default(), parts.next().unwrap_or_default(), parts.next())
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{text:?} is not a platform; write OS/ARCH[/VARIANT], as in linux/arm64"
                ))
            })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{variant}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selection_follows_variants() {
        for (asked, offered, selected) in [
            ("linux/arm64", "linux/arm64/v8", true),
            ("linux/arm64/v8", "linux/arm64", true),
            ("linux/x86_64", "linux/amd64", true),
            ("linux/arm/v6", "linux/arm/v7", false),
            ("linux/amd64", "windows/amd64", false),
        ] {
            let [asked, offered] = [asked, offered].map(|text| text.parse::<Platform>().unwrap());
            assert_eq!(asked.selects(&offered), selected, "{asked} {offered}");
        }
        assert!("amd64".parse::<Platform>().is_err());
    }
}
