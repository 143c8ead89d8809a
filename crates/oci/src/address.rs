//! Addresses that are never connected to. A tenant chooses image names, and through its registry
//! redirects, token services and DNS, so it could otherwise reach a cloud's metadata service.

use std::net::{IpAddr, Ipv4Addr};

use reqwest::Url;

use crate::{Error, Result};

fn is_link_local(address: IpAddr) -> bool {
    let IpAddr::V6(address) = address else { return matches!(address, IpAddr::V4(v4) if v4.is_link_local()) };
    match address.segments() {
        // Where EC2 and EKS hand out credentials over IPv6.
        [0xfd00, 0xec2, ..] => true,
        // An IPv4 address: compatible, mapped, or behind NAT64.
        [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, ..] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).is_link_local()
        }
        _ => address.is_unicast_link_local(),
    }
}

fn allow(name: &str, addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>> {
    match addresses.iter().find(|address| is_link_local(**address)) {
        Some(address) => Err(Error::invalid(format!(
            "{name} is refused, because {address} is link-local; use a host with an ordinary address"
        ))),
        None => Ok(addresses),
    }
}

/// Refuses a URL that spells out a link-local address. One with a name is judged by [`resolve`].
pub fn check(url: &Url) -> Result<()> {
    let host = url.host_str().unwrap_or_default();
    allow(host, Vec::from_iter(host.trim_matches(['[', ']']).parse())).map(drop)
}

/// For a client's own resolver, so that the addresses that are judged are those that it connects to.
pub async fn resolve(name: &str) -> Result<Vec<IpAddr>, Box<dyn std::error::Error + Send + Sync>> {
    let found = tokio::net::lookup_host((name, 0)).await?;
    Ok(allow(name, found.map(|address| address.ip()).collect())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_link_local_address_is_refused() {
        let is_allowed = |host| check(&format!("http://{host}/v2/").parse().unwrap()).is_ok();
        let v4 = ["169.254.7.7:5000", "2851997447", "0xa9.0376.7.7", "169.254.1799", "a@169.254.7.7."];
        let v6 =
            ["[fe80::7]", "[::ffff:169.254.7.7]", "[::a9fe:707]", "[64:ff9b::a9fe:707]", "[fd00:ec2::7]"];
        assert_eq!([v4, v6].map(|hosts| hosts.map(is_allowed)), [[false; 5]; 2]);
        assert_eq!(
            ["127.0.0.1", "10.0.0.1", "169.255.0.1", "[::1]", "[fd00::1]", "a.io"].map(is_allowed),
            [true; 6]
        );
    }

    #[test]
    fn one_link_local_answer_spoils_a_name() {
        let answers = ["10.0.0.1", "169.254.7.7"].map(|address| address.parse().unwrap());
        assert!(allow("a.io", answers.into()).unwrap_err().to_string().starts_with("a.io is refused"));
    }
}
