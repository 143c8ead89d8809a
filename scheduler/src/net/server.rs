//! Serves HTTP/1, with bounds on what a slow or silent client can hold.

use std::time::Duration;

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    http::StatusCode,
    serve::Listener,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
    time::timeout,
};

use super::tls;

const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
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

pub(crate) async fn read_body(body: Body, limit: usize) -> Result<Bytes, Refusal> {
    let body = timeout(BODY_TIMEOUT, to_bytes(body, limit)).await;
    let body = body.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?;
    body.map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, "the body is too large"))
}
