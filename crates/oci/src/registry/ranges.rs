//! Reads one large blob over several connections, and gives it out in order.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use tokio::{sync::OwnedSemaphorePermit, task::JoinSet};

use super::{download::Download, session::Session, throttle::Lane};
use crate::{Buffers, Descriptor, Error, ErrorKind, Result, backoff};

pub(super) const PART: u64 = 2 << 20;
/// A smaller blob is done before new connections have paid for themselves.
const WORTHWHILE: u64 = 48 << 20;
const CONNECTIONS: usize = 8;

/// The right to read in ranges, and the connections besides the first.
pub(super) struct Stripes(Vec<OwnedSemaphorePermit>);

/// One blob at a time in a process, which bounds the memory. It waits for nothing: when there are
/// many blobs to read, they fill the connections by themselves.
pub(super) fn claim(session: &Session, blob: &Descriptor) -> Option<Stripes> {
    let turn = (blob.size >= WORTHWHILE).then(|| session.registry.striping().try_acquire_owned().ok())??;
    let spare =
        std::iter::from_fn(|| session.registry.throttle.try_enter(Lane::Download)).take(CONNECTIONS - 1);
    Some(Stripes([turn].into_iter().chain(spare).collect())).filter(|stripes| stripes.0.len() > 1)
}

pub(super) fn read(
    first: Download,
    stripes: Stripes,
    permit: Option<OwnedSemaphorePermit>,
) -> impl Stream<Item = Result<Bytes>> {
    let (session, blob, window) = (first.session.clone(), first.blob.clone(), stripes.0.len());
    // Storage that the registry has redirected to is asked directly, until its signature expires.
    let (storage, buffers) =
        (Arc::<str>::from(first.response.url().as_str()), Buffers::new(PART as usize, 2 * window));
    let (mut first, held) = (Some(first), (stripes, permit));
    let starts = stream::iter((0..blob.size).step_by(PART as usize));
    let parts = starts.map(move |start| {
        let _held = &held;
        let (session, blob, storage, buffers, begun) =
            (session.clone(), blob.clone(), storage.clone(), buffers.clone(), first.take());
        // On a task of its own, it arrives while its reader is busy; and it ends if that is dropped.
        let mut reading = JoinSet::new();
        reading.spawn(async move {
            let range = start..blob.size.min(start + PART);
            let download = match begun {
                Some(download) => download,
                None => begin(&session, &blob, &storage, range).await?,
            };
            gather(download, &buffers).await
        });
        async move {
            reading
                .join_next()
                .await
                .and_then(Result::ok)
                .unwrap_or_else(|| Err(Error::new(ErrorKind::Unavailable, "a download crashed")))
        }
    });
    parts.buffered(window)
}

async fn begin(session: &Session, blob: &Descriptor, storage: &str, range: Range<u64>) -> Result<Download> {
    match Download::start(session, blob, Some(storage), range.clone()).await {
        Err(_) => backoff::retry(|| Download::start(session, blob, None, range.clone())).await,
        started => started,
    }
}

async fn gather(mut download: Download, buffers: &Arc<Buffers>) -> Result<Bytes> {
    let mut part = buffers.take(PART as usize).await;
    while let Some(chunk) = download.next().await? {
        part.add(&chunk);
    }
    Ok(part.freeze())
}
