use std::sync::LazyLock;

use regex_lite::Regex;

use crate::Host;

/// Strict, because a host that matches is sent an AWS login, and tenants choose hosts.
static ECR: LazyLock<Regex> = LazyLock::new(|| {
    let domains = r"amazonaws\.(?:com|com\.cn|eu)|on\.aws|on\.amazonwebservices\.com\.cn|c2s\.ic\.gov|sc2s\.sgov\.gov|cloud\.adc-e\.uk|csp\.hci\.ic\.gov";
    let pattern =
        format!(r"^([0-9]{{12}})\.dkr[.-]ecr(-fips)?\.([a-z]{{2,4}}(?:-[a-z]+)+-[0-9]+)\.(?:{domains})$");
    Regex::new(&pattern).expect("a valid pattern")
});

/// One account's private ECR registry in one region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EcrHost<'a> {
    pub account: &'a str,
    pub region: &'a str,
    pub fips: bool,
}

impl Host {
    pub fn ecr(&self) -> Option<EcrHost<'_>> {
        // The planner asks this of every image, and the pattern is slow.
        let parts = self.0.contains(".dkr").then(|| ECR.captures(&self.0))??;
        Some(EcrHost {
            account: parts.get(1)?.as_str(),
            region: parts.get(3)?.as_str(),
            fips: parts.get(2).is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_ecr_host_is_known_and_no_lookalike_is() {
        for (rest, expected) in [
            ("dkr.ecr.eu-west-1.amazonaws.com", Some(("eu-west-1", false))),
            ("dkr.ecr-fips.us-gov-west-1.amazonaws.com", Some(("us-gov-west-1", true))),
            ("dkr.ecr.cn-north-1.amazonaws.com.cn", Some(("cn-north-1", false))),
            ("dkr-ecr-fips.us-east-1.on.aws", Some(("us-east-1", true))),
            ("dkr.ecr.us-iso-east-1.c2s.ic.gov", Some(("us-iso-east-1", false))),
            ("dkr.ecr.eu-west-1.amazonaws.com.example.com", None),
            ("dkr.ecr.s3-eu-west-1.amazonaws.com", None),
        ] {
            let host: Host = format!("123456789012.{rest}").parse().unwrap();
            assert_eq!(host.ecr().map(|ecr| (ecr.region, ecr.fips)), expected, "{rest}");
        }
    }
}
