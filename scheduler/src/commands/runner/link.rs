//! A runner's requests, each repeated until a scheduler that leads has answered it.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use anyhow::{bail, ensure};
use longshore_oci::text::{self, printable};
use longshore_tasks::pool::{LONG_POLL, MAX_BODY_BYTES, MAX_TASKS, Reply, Report};
use reqwest::{Certificate, Client, StatusCode, header::CONTENT_TYPE, redirect::Policy};
use tokio::time::{Instant, sleep};

use crate::{cli::Runner, exit::usage};

const TIMEOUT: Duration = Duration::from_secs(4);
/// A standby turns it away, and the next connection may well reach the leader.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// An answer that asking again will not change.
pub(super) struct Refusal(pub String);

pub(super) struct Link<'a> {
    options: &'a Runner,
    /// With the authorities that it was made for.
    client: RefCell<(String, Client)>,
    complained: Cell<Instant>,
}

impl<'a> Link<'a> {
    pub(super) fn new(options: &'a Runner) -> anyhow::Result<Self> {
        let pem = authorities(options).map_err(usage)?;
        let client = client(&pem).map_err(|error| usage(format!("cannot use --scheduler-ca: {error:#}")))?;
        Ok(Self { options, client: (pem, client).into(), complained: Instant::now().into() })
    }

    pub(super) async fn call(&self, route: &str, report: impl Fn() -> Report) -> Result<Reply, Refusal> {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let error = match self.ask(route, &report()).await {
                Ok(answer) => return answer,
                Err(error) => error,
            };
            if began.elapsed() > TIMEOUT && self.complained.get().elapsed() > COMPLAIN_EVERY {
                self.complained.set(Instant::now());
                tracing::warn!(
                    "cannot reach a leading scheduler, and will keep trying: {}",
                    printable(&format!("{error:#}"))
                );
            }
            // The scheduler's certificate may have been renewed.
            if let Some(pem) = authorities(self.options).ok().filter(|pem| *pem != self.client.borrow().0)
                && let Ok(client) = client(&pem)
            {
                self.client.replace((pem, client));
            }
            sleep(pause.mul_f32(0.5 + fastrand::f32())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn ask(&self, route: &str, report: &Report) -> anyhow::Result<Result<Reply, Refusal>> {
        let Runner { scheduler, pool, token, .. } = self.options;
        let url = format!("{}/v1/pools/{pool}/{route}", scheduler.as_str().trim_end_matches('/'));
        let request = self
            .client
            .borrow()
            .1
            .post(url)
            .bearer_auth(token.trim())
            .header(CONTENT_TYPE, "application/json");
        let allowed = if report.room > 0 { LONG_POLL + TIMEOUT } else { TIMEOUT };
        let (mut response, mut body) =
            (request.body(serde_json::to_vec(report)?).timeout(allowed).send().await?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_BODY_BYTES * MAX_TASKS, "its reply is too long");
        }
        let said = || {
            format!(
                "the scheduler answered {}: {}",
                response.status(),
                printable(String::from_utf8_lossy(&body).trim())
            )
        };
        match response.status() {
            StatusCode::OK => Ok(serde_json::from_slice(&body)
                .map_err(|error| Refusal(format!("cannot read the scheduler's reply: {error}")))),
            status if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => {
                Ok(Err(Refusal(said())))
            }
            _ => bail!(said()),
        }
    }
}

fn authorities(options: &Runner) -> longshore_oci::Result<String> {
    options.scheduler_ca.as_deref().map_or(Ok(String::new()), text::read_file)
}

fn client(pem: &str) -> anyhow::Result<Client> {
    let builder = Client::builder().no_proxy().redirect(Policy::none()).connect_timeout(TIMEOUT / 2);
    Ok(match Certificate::from_pem_bundle(pem.as_bytes())? {
        authorities if authorities.is_empty() => builder.build()?,
        authorities => builder.tls_certs_only(authorities).build()?,
    })
}
