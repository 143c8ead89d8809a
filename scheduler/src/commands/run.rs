//! The scheduler. Every replica watches the cluster and serves; the one with the Lease also runs
//! the controllers. Stopping needs no clean-up, because all that matters is in the cluster.

use std::{convert::Infallible, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use longshore_cluster::{
    api::{Cluster, Live},
    plan::{Gate, Policy},
};
use longshore_oci::Prefix;
use longshore_tasks::{Executor, Transport};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
};

use crate::{
    cli::{Rewrite, Run},
    controllers::{images, workloads},
    daemon::{self, Election, METRICS, Probes, State, Window},
    exit::Outcome,
    webhook,
};

/// Long enough for three attempts to outlast a registry's restart.
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_secs(5);
/// API servers go on calling a webhook for a moment after its pod has left the Service.
const DRAIN: Duration = Duration::from_secs(3);

struct Replica<'a> {
    options: &'a Run,
    cluster: Cluster,
    state: watch::Sender<State>,
    election: Election,
    probes: Arc<Probes>,
}

/// What mirroring needs, which a standby has ready.
struct Mirroring<'a> {
    to: &'a Prefix,
    live: Arc<Live>,
    policy: Policy,
    executor: Arc<Executor>,
    sqs: Option<Arc<dyn Transport>>,
}

pub(crate) async fn run(options: Run) -> anyhow::Result<Outcome> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // These outlive the controllers, so that the webhook answers to the last.
    let mut services = JoinSet::new();
    let replica = Replica::start(&options, &mut services).await?;
    tokio::select! {
        Err(error) = replica.run(&mut services) => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    replica.probes.set_ready(false);
    replica.election.resign().await;
    if options.is_admission() {
        tokio::time::sleep(DRAIN).await;
    }
    Ok(Outcome::Done)
}

impl<'a> Replica<'a> {
    async fn start(options: &'a Run, services: &mut JoinSet<()>) -> anyhow::Result<Self> {
        let (probes, name) = (Arc::<Probes>::default(), &options.serving.instance);
        if let Some(address) = options.serving.listen {
            services.spawn(probes.clone().serve(daemon::bind(address, "--listen").await?));
        }
        let cluster = options.selection.connect().await?;
        let state = watch::Sender::new(State {
            mirror: options.to.clone(),
            rewrite: options.rewrite,
            paused: false,
            mirror_down: None,
            next_window: Window::wait(&options.window, Timestamp::now()),
        });
        let election = Election::new(cluster.own(name), state.subscribe()).await?;
        services.spawn(State::follow_switch(state.clone(), cluster.own(name)).await?);
        services.spawn(State::follow_windows(state.clone(), options.window.clone()));
        Ok(Self { options, cluster, state, election, probes })
    }

    async fn run(&self, services: &mut JoinSet<()>) -> anyhow::Result<Infallible> {
        let mirroring = match &self.options.to {
            Some(to) => Some(self.prepare(to, services).await?),
            None => None,
        };
        let certified = match mirroring.as_ref().filter(|_| self.options.is_admission()) {
            Some(Mirroring { live, policy, .. }) => Some(
                webhook::start(
                    &self.options.serving,
                    live.clone(),
                    policy.clone(),
                    self.state.subscribe(),
                    services,
                )
                .await?,
            ),
            None => None,
        };
        let become_ready = async {
            futures::future::OptionFuture::from(certified).await;
            self.probes.set_ready(true);
        };
        let take_turns = async {
            loop {
                self.election.lead(self.lead(mirroring.as_ref())).await;
                METRICS.leading(false);
                tracing::warn!("this replica has lost its Lease, and stopped acting");
            }
        };
        tokio::join!(become_ready, take_turns).1
    }

    async fn prepare(&self, to: &'a Prefix, services: &mut JoinSet<()>) -> anyhow::Result<Mirroring<'a>> {
        let options = self.options;
        let (sqs, outage) = options.queues.transport().await?;
        // Workloads can still be moved to what the mirror already has.
        outage.inspect(|error| tracing::warn!("{error}"));
        let scope = self.cluster.reachable(options.selection.scope(options.is_admission())).await?;
        let mut live = self.cluster.observe(&scope).await?;
        // Once here, so that a missing CRD or permission ends the process with its cause.
        self.cluster.records().list().await?;
        live.follow();

        let (live, policy, executor) = (
            Arc::new(live),
            options.policy(to, self.cluster.namespace()),
            options.copying.executor(Some(&self.cluster))?,
        );
        State::check_mirror(&self.state, executor.client(), to.host()).await;
        let (state, pinger, host) = (self.state.clone(), executor.clone(), to.host().clone());
        services.spawn(async move { State::follow_mirror(&state, pinger.client(), &host).await });
        self.probes.measure((self.state.subscribe(), live.clone(), policy.clone(), executor.clone()));
        Ok(Mirroring { to, live, policy, executor, sqs })
    }

    /// Starts afresh each time, since another leader may have acted in between.
    async fn lead(&self, mirroring: Option<&Mirroring<'_>>) {
        METRICS.leading(true);
        let (options, Some(Mirroring { to, live, policy, executor, sqs })) = (self.options, mirroring) else {
            tracing::warn!("no --to was given, so nothing is mirrored");
            return std::future::pending().await;
        };
        let gate = (options.rewrite != Rewrite::Off)
            .then(|| Gate::new(policy.clone(), options.moving.limits(), Timestamp::MIN));
        let settings = images::Settings {
            to: Prefix::clone(to),
            retries: options.copying.retries(FIRST_BACKOFF, options.retry_interval),
            grace: options.record_grace,
            refresh: options.refresh,
            copying: options.copying.clone(),
        };
        let (needs, facts) =
            (watch::channel(workloads::demand(live, policy).needs), watch::channel(Default::default()));
        let images = images::Controller::new(
            self.cluster.records(),
            executor.clone(),
            sqs.clone(),
            settings,
            self.state.subscribe(),
        );
        let workloads = workloads::Controller { live, policy, executor, state: &self.state };
        tracing::info!("mirroring to {to}");
        tokio::select! {
            () = images.run(needs.1, facts.0) => {}
            () = workloads.run(gate, needs.0, facts.1) => {}
        }
    }
}
