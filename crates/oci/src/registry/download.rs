use std::ops::Range;

use bytes::Bytes;
use reqwest::{Method, Response, StatusCode, header::RANGE};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    ranges, reply,
    session::{Call, Session},
    throttle::Lane,
};
use crate::{Blob, Descriptor, Digest, Error, ErrorKind, Result, backoff};

fn call(session: &Session, method: Method, digest: &Digest) -> Call {
    Call::new(method, format!("blobs/{digest}"), format!("read blob {digest} of {}", session.repository))
}

pub(super) async fn exists(session: &Session, digest: &Digest) -> Result<bool> {
    let call = call(session, Method::HEAD, digest);
    let reply = session.fetch(&call).await?;
    match reply.status {
        StatusCode::OK => Ok(true),
        StatusCode::NOT_FOUND => Ok(false),
        _ => Err(reply.refusal(&call.action)),
    }
}

/// Returns once the registry has begun to answer, so the caller holds nothing while it waits.
pub(super) async fn open(session: &Session, blob: &Descriptor) -> Result<Blob> {
    let permit = session.registry.throttle.enter(Lane::Download).await;
    if let Some(stripes) = ranges::claim(session, blob) {
        match Download::start(session, blob, None, 0..ranges::PART).await {
            Ok(first) if first.is_ranged() => {
                return Ok(Blob::new(blob, ranges::read(first, stripes, permit)));
            }
            Ok(whole) => return Ok(Download { end: blob.size, ..whole }.into_blob(permit)),
            // It may be only the range that is refused.
            Err(error) if error.kind() == ErrorKind::Invalid || error.is_transient() => {
                tracing::debug!("{error}")
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Download::start(session, blob, None, 0..blob.size).await?.into_blob(permit))
}

/// The response, and where in the blob it starts: a registry may ignore `Range`.
async fn request(
    session: &Session,
    blob: &Descriptor,
    from: Option<&str>,
    part: Range<u64>,
) -> Result<(Response, u64)> {
    let mut call = call(session, Method::GET, &blob.digest);
    call.location = from.map_or(call.location, Into::into);
    let call = match (part.start, part.end) {
        (0, end) if end == blob.size => call,
        (start, end) if end == blob.size => call.header(RANGE, format!("bytes={start}-")),
        (start, end) => call.header(RANGE, format!("bytes={start}-{}", end - 1)),
    };
    let response = session.send(&call).await?;
    match response.status() {
        StatusCode::OK => Ok((response, 0)),
        StatusCode::PARTIAL_CONTENT => Ok((response, part.start)),
        _ => Err(session.refusal(response, &call).await),
    }
}

/// A blob, or one range of it.
pub(super) struct Download {
    pub session: Session,
    pub blob: Descriptor,
    pub response: Response,
    /// Where in the blob `response` has got to.
    at: u64,
    delivered: u64,
    end: u64,
}

impl Download {
    /// `from` is where the registry has redirected another range to.
    pub(super) async fn start(
        session: &Session,
        blob: &Descriptor,
        from: Option<&str>,
        part: Range<u64>,
    ) -> Result<Self> {
        let (response, at) = request(session, blob, from, part.clone()).await?;
        Ok(Self {
            session: session.clone(),
            blob: blob.clone(),
            response,
            at,
            delivered: part.start,
            end: part.end,
        })
    }

    fn is_ranged(&self) -> bool {
        self.response.status() == StatusCode::PARTIAL_CONTENT
    }

    fn into_blob(self, permit: Option<OwnedSemaphorePermit>) -> Blob {
        let blob = self.blob.clone();
        let chunks = futures::stream::try_unfold((self, permit), |(mut download, permit)| async move {
            Ok(download.next().await?.map(|chunk| (chunk, (download, permit))))
        });
        Blob::new(&blob, chunks)
    }

    /// The next new bytes. It gives up only after several breaks with no progress between them.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut failures = 0;
        while self.delivered < self.end {
            match self.read().await {
                Ok(chunk) if chunk.is_empty() => {}
                Ok(chunk) => return Ok(Some(chunk)),
                Err(error) => self.resume(error, &mut failures).await?,
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> Result<Bytes> {
        let host = self.session.registry.host.authority();
        let chunk = reply::within(self.session.registry.timeout(), host, self.response.chunk()).await?;
        let mut chunk = chunk.ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, format!("{host} sent only part of blob {}", self.blob.digest))
        })?;
        // A registry that has ignored a range goes on past its end.
        if self.end < self.blob.size {
            chunk.truncate((self.end - self.at).try_into().unwrap_or(usize::MAX));
        }
        let repeated = (self.delivered - self.at).min(chunk.len() as u64);
        self.at += chunk.len() as u64;
        self.delivered = self.delivered.max(self.at);
        Ok(chunk.split_off(repeated as usize))
    }

    async fn resume(&mut self, mut error: Error, failures: &mut u32) -> Result<()> {
        loop {
            *failures += 1;
            if !error.is_transient() || !backoff::allows(*failures) {
                return Err(error);
            }
            backoff::pause(*failures).await;
            match request(&self.session, &self.blob, None, self.delivered..self.end).await {
                Ok((response, at)) => {
                    (self.response, self.at) = (response, at);
                    return Ok(());
                }
                Err(next) => error = next,
            }
        }
    }
}
