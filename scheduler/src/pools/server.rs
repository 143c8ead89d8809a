//! The runners' API. Every replica serves it, and only the leader has an exchange behind it.

use std::sync::{Arc, Weak};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{
        StatusCode,
        header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use jiff::Timestamp;
use longshore_tasks::pool::{HEARTBEAT, LONG_POLL, MAX_BODY_BYTES, Reply, Report};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::Exchange;
use crate::net::{Refusal, is_same_secret, read_body};

const MAX_NAME: usize = 253;
const NOT_NOW: Refusal =
    (StatusCode::SERVICE_UNAVAILABLE, "this replica does not lead, or has only just begun to");
const STRANGER: Refusal =
    (StatusCode::UNAUTHORIZED, "that is not this pool's token; take it from the pool's Secret");

type Leading = watch::Receiver<Weak<Exchange>>;

pub(crate) fn routes(leading: Leading) -> Router {
    Router::new().route("/v1/pools/{namespace}/{name}/{route}", post(handle)).with_state(leading)
}

async fn handle(
    State(leading): State<Leading>,
    Path((namespace, name, route)): Path<(String, String, String)>,
    request: Request,
) -> Response {
    let exchange = leading.borrow().clone();
    match answer(&exchange, &format!("{namespace}/{name}"), &route, request).await {
        Ok(reply) => {
            ([(CONTENT_TYPE, "application/json")], serde_json::json!(reply).to_string()).into_response()
        }
        // Its next connection may reach another replica.
        Err((status, cause)) => (status, [(CONNECTION, "close")], cause).into_response(),
    }
}

async fn answer(weak: &Weak<Exchange>, pool: &str, route: &str, request: Request) -> Result<Reply, Refusal> {
    let exchange = weak.upgrade().ok_or(NOT_NOW)?;
    authenticate(&exchange, pool, &request)?;
    let mut report = read(request).await?;
    let now = Timestamp::now();
    let revoked = exchange.with(pool, |stall| stall.board.renew(&report, now)).unwrap_or_default();
    match (route, report.completion.take()) {
        ("heartbeat", _) => Ok(Reply { revoked, ..Reply::default() }),
        ("lease", _) => {
            let changes = exchange.changes();
            drop(exchange);
            lease(weak, pool, &report, changes).await
        }
        ("completion", Some(completion)) => {
            match exchange.with(pool, |stall| stall.board.complete(&report, &completion)) {
                Some(true) => {
                    exchange.deliver(completion).await;
                    exchange.changed.send_replace(());
                    Ok(Reply::default())
                }
                _ if !exchange.is_warm(now) => Err(NOT_NOW),
                _ => Err((StatusCode::CONFLICT, "this runner does not hold that task")),
            }
        }
        _ => Err((StatusCode::NOT_FOUND, "post to lease or heartbeat, or a completion to completion")),
    }
}

fn authenticate(exchange: &Exchange, pool: &str, request: &Request) -> Result<(), Refusal> {
    let given = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "))
        .unwrap_or_default();
    match exchange.with(pool, |stall| stall.token.clone()) {
        Some(Some(token)) if is_same_secret(given, token.as_bytes()) => Ok(()),
        Some(None) => Err(NOT_NOW),
        None if exchange.routes.borrow().is_none() => Err(NOT_NOW),
        _ => Err(STRANGER),
    }
}

async fn read(request: Request) -> Result<Report, Refusal> {
    let body = read_body(request.into_body(), MAX_BODY_BYTES).await?;
    let report = serde_json::from_slice(&body)
        .ok()
        .filter(|report: &Report| report.runner.len().max(report.process.len()) <= MAX_NAME);
    report.ok_or((
        StatusCode::BAD_REQUEST,
        "this is no report that this scheduler can read; use its own image for runners",
    ))
}

/// It holds the exchange only while it looks, so that it ends soon after the leadership does.
async fn lease(
    weak: &Weak<Exchange>,
    pool: &str,
    report: &Report,
    mut changes: watch::Receiver<()>,
) -> Result<Reply, Refusal> {
    let began = Instant::now();
    loop {
        let look = |exchange: Arc<Exchange>| {
            let now = Timestamp::now();
            exchange
                .with(pool, |stall| exchange.is_warm(now).then(|| stall.board.lease(report, now)))
                .flatten()
        };
        let tasks = look(weak.upgrade().ok_or(NOT_NOW)?).unwrap_or_default();
        if !tasks.is_empty() || began.elapsed() + HEARTBEAT >= LONG_POLL {
            return Ok(Reply { tasks, ..Reply::default() });
        }
        timeout(HEARTBEAT / 2, changes.changed()).await.ok();
    }
}
