//! Where a redirect may lead, and what goes with it. reqwest can follow them itself, but it sends
//! `Authorization` again once two hops in a row have the same host.

use reqwest::{
    Method, Request, Response, Url,
    header::{AUTHORIZATION, LOCATION},
};

use crate::{Error, Result};

pub(super) const MAX_HOPS: usize = 10;

/// Where `response` sends a request, if anywhere.
pub(super) fn target(method: &Method, response: &Response) -> Option<Url> {
    let repeats = match response.status().as_u16() {
        301 | 302 | 307 | 308 => true,
        303 => method.is_safe(),
        _ => false,
    };
    let location = response.headers().get(LOCATION).filter(|_| repeats)?;
    response.url().join(location.to_str().ok()?).ok()
}

/// The `first` request, as it may be sent to `target`.
pub(super) fn follow(first: &Request, target: Url) -> Result<Request> {
    let leaves = target.origin() != first.url().origin();
    // The only body that is posted is a login.
    let is_login = first.method() == Method::POST && first.body().is_some();
    let mut request = first.try_clone().filter(|_| !(leaves && is_login)).ok_or_else(|| {
        Error::invalid(format!(
            "{} redirects a login to {}; have the registry name that token service itself",
            first.url().authority(),
            target.authority()
        ))
    })?;
    if leaves {
        request.headers_mut().remove(AUTHORIZATION);
    }
    *request.url_mut() = target;
    Ok(request)
}

pub(super) fn endless(first: &Request) -> Error {
    let host = first.url().authority();
    Error::invalid(format!("{host} redirects over {MAX_HOPS} times; look for a loop in its proxy"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_stays_with_its_origin() {
        let mut first = Request::new(Method::GET, "https://a.io/v2/".parse().unwrap());
        first.headers_mut().insert(AUTHORIZATION, "Basic x".parse().unwrap());
        let targets = ["https://a.io/b", "http://a.io/b", "https://a.io:8/b", "https://b.io/b"]
            .map(|url| Url::parse(url).unwrap());
        let is_signed = |target| follow(&first, target).unwrap().headers().contains_key(AUTHORIZATION);
        assert_eq!(targets.clone().map(is_signed), [true, false, false, false]);

        *first.method_mut() = Method::POST;
        *first.body_mut() = Some("refresh_token=x".into());
        assert_eq!(targets.map(|target| follow(&first, target).is_ok()), [true, false, false, false]);
    }
}
