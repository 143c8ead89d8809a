use std::{convert::Infallible, pin::pin, time::Duration};

use bytes::Bytes;
use futures::{SinkExt, channel::mpsc};
use reqwest::{
    Body, Method, StatusCode, Url,
    header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION},
};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout_at},
};

use super::{
    reply::{self, Reply},
    session::{Call, Session},
    throttle::Lane,
};
use crate::{Blob, BlobSource, Descriptor, Digest, Error, ErrorKind, Repository, Result};

/// A registry may hash and move a large blob before it answers, so it gets this many timeouts.
const COMMIT_PATIENCE: u32 = 10;
/// An upload whose source gives fewer bytes a second goes on without its permit, so that one slow
/// source cannot keep all others from the registry.
const TRICKLE: f64 = 100e3;
const HEAD_START: Duration = Duration::from_secs(5);

pub(super) async fn put(
    session: &Session,
    blob: &Descriptor,
    neighbour: Option<&Repository>,
    from: &dyn BlobSource,
) -> Result<()> {
    let action = format!("push blob {} to {}", blob.digest, session.repository);
    let neighbour = neighbour.filter(|other| other.host() == session.repository.host());
    let started = match start(session, neighbour.map(|from| (&blob.digest, from)), &action).await {
        // Some registries refuse a mount outright where the protocol has them decline it.
        Err(_) if neighbour.is_some() => start(session, None, &action).await,
        started => started,
    };
    let Some(mut location) = started? else { return Ok(()) };
    location.query_pairs_mut().append_pair("digest", &blob.digest.to_string());
    // One request for the whole blob: ECR refuses or drops chunks.
    let call = Call::new(Method::PUT, location, action)
        .header(CONTENT_TYPE, "application/octet-stream")
        .header(CONTENT_LENGTH, blob.size);

    // The source first, so that one which does not answer holds none of this host's permits.
    let content = from.open(blob).await?;
    let mut permit = session.registry.throttle.enter(Lane::Upload).await;
    let reply = send(session, &call, content, &mut permit).await?;
    match reply.status {
        status if status.is_success() => Ok(()),
        // The token or the upload expired on the way, and starting again renews both.
        StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND => {
            Err(Error::new(ErrorKind::Unavailable, reply.refusal(&call.action).to_string()))
        }
        StatusCode::TOO_MANY_REQUESTS => Err(session.registry.throttle.paused()),
        _ => Err(reply.refusal(&call.action)),
    }
}

pub(super) async fn rehearse(session: &Session) -> Result<()> {
    let action = format!("push to {}", session.repository);
    if let Some(location) = start(session, None, &action).await? {
        // A registry that cannot cancel an upload lets it expire.
        session.fetch(&Call::new(Method::DELETE, location, action)).await.ok();
    }
    Ok(())
}

/// Where to upload, or `None` if the blob was mounted.
async fn start(
    session: &Session,
    mount: Option<(&Digest, &Repository)>,
    action: &str,
) -> Result<Option<Url>> {
    let query =
        mount.map(|(digest, from)| format!("?mount={digest}&from={}", from.path())).unwrap_or_default();
    let mut call =
        Call::new(Method::POST, format!("blobs/uploads/{query}"), action.into()).header(CONTENT_LENGTH, 0);
    call.reads = mount.map(|(_, from)| from.clone());
    let reply = session.fetch(&call).await?;
    match (reply.status, reply.header(LOCATION).and_then(|location| reply.url.join(location).ok())) {
        (StatusCode::CREATED, _) if mount.is_some() => Ok(None),
        (StatusCode::ACCEPTED, Some(location)) => Ok(Some(location)),
        _ => Err(reply.refusal(action)),
    }
}

/// Feeds the request by hand, so that a failure of the source is not blamed on the registry and
/// the timeout measures silence rather than the length of the upload.
async fn send(
    session: &Session,
    call: &Call,
    content: Blob,
    permit: &mut Option<OwnedSemaphorePermit>,
) -> Result<Reply> {
    let registry = &session.registry;
    let (host, timeout) = (registry.host.authority(), registry.timeout());
    let mut request = session.sign_as_before(call).await?.request;
    registry.admit(&request).await?;
    let (sender, receiver) = mpsc::channel(0);
    *request.body_mut() = Some(Body::wrap_stream(receiver));
    let mut response = pin!(registry.http()?.execute(request));
    let response = tokio::select! {
        biased;
        fed = feed(content, sender, permit, host, timeout) => {
            fed?;
            reply::within(timeout * COMMIT_PATIENCE, host, response).await?
        }
        early = &mut response => early.map_err(|error| reply::unreachable(host, &error))?,
    };
    registry.throttle.observe(response.status(), response.headers());
    Reply::read(response, timeout).await
}

async fn feed(
    mut content: Blob,
    mut body: mpsc::Sender<Result<Bytes, Infallible>>,
    permit: &mut Option<OwnedSemaphorePermit>,
    host: &str,
    timeout: Duration,
) -> Result<()> {
    let mut due = Instant::now() + HEAD_START;
    loop {
        let mut next = pin!(content.chunk());
        let chunk = match timeout_at(due, &mut next).await {
            Ok(chunk) => chunk,
            Err(_) => {
                *permit = None;
                next.await
            }
        };
        let Some(chunk) = chunk? else { break };
        due += Duration::from_secs_f64(chunk.len() as f64 / TRICKLE);
        let sent = tokio::time::timeout(timeout, body.feed(Ok(chunk))).await;
        // A closed body means that the request has ended, and its response says why.
        if sent.map_err(|_| reply::silent(host, timeout))?.is_err() {
            break;
        }
    }
    Ok(())
}
