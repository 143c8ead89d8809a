//! Serves HTTP/1, with bounds on what a slow or silent client can hold.

use std::time::Duration;

use axum::{Router, body::Body, http::StatusCode, serve::Listener};
use futures::StreamExt;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::Semaphore,
    task::JoinSet,
    time::timeout,
};

use super::tls;

const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Of all the bodies that are being read.
const MAX_ARRIVING_BYTES: usize = 32 << 20;
/// It ends idle connections too. An API server drops its own after 90 s, and so never sends a review
/// down one that is just being closed.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Refusal = (StatusCode, &'static str);

/// With TLS if there is an `identity`. It never ends, and its connections end when it is dropped.
pub(crate) async fn serve(mut tcp: TcpListener, identity: Option<tls::Current>, routes: Router) {
    let mut connections = JoinSet::new();
    loop {
        let stream = tokio::select! {
            Some(_) = connections.join_next() => continue,
            (stream, _) = Listener::accept(&mut tcp), if connections.len() < MAX_CONNECTIONS => stream,
        };
        stream.set_nodelay(true).ok();
        let (identity, routes) = (identity.as_ref().map(|current| current.borrow().clone()), routes.clone());
        connections.spawn(async move {
            match identity {
                Some(identity) => converse(tls::handshake(stream, identity?).await?, routes).await,
                None => converse(stream, routes).await,
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) -> Option<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await.ok()
}

pub(crate) async fn read_body(body: Body, limit: usize) -> Result<Vec<u8>, Refusal> {
    const FULL: Refusal = (StatusCode::SERVICE_UNAVAILABLE, "too much is arriving; try again");
    static ROOM: Semaphore = Semaphore::const_new(MAX_ARRIVING_BYTES);
    let read = async {
        let (mut chunks, mut whole, mut held) =
            (body.into_data_stream(), Vec::new(), ROOM.try_acquire_many(0).map_err(|_| FULL)?);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body broke off; send it again"))?;
            if whole.len() + chunk.len() > limit {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, "the body is too large; send less"));
            }
            held.merge(ROOM.try_acquire_many(chunk.len() as u32).map_err(|_| FULL)?);
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    };
    timeout(BODY_TIMEOUT, read)
        .await
        .unwrap_or(Err((StatusCode::REQUEST_TIMEOUT, "the body came too slowly")))
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};

    use super::*;

    #[tokio::test]
    async fn bodies_are_bounded_each_and_together() {
        let status = async |body, limit| read_body(body, limit).await.map_err(|(status, _)| status.as_u16());
        assert_eq!(status("abc".into(), 3).await, Ok(b"abc".into()));
        assert_eq!(status("abc".into(), 2).await, Err(413));

        let start = stream::iter([std::io::Result::Ok(vec![0; MAX_ARRIVING_BYTES])]);
        let mut slow = Box::pin(read_body(Body::from_stream(start.chain(stream::pending())), usize::MAX));
        assert!((&mut slow).now_or_never().is_none());
        assert_eq!(status("abc".into(), 3).await, Err(503));
        drop(slow);
        assert!(status("abc".into(), 3).await.is_ok());
    }
}
