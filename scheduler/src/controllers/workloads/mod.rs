//! Turns the cluster into needs, and facts into moves.

mod sources;
mod told;

use std::{sync::Arc, time::Duration};

use longshore_cluster::{
    api::Live,
    plan::{self, Conditions, Demand, Gate, Knowledge, Policy, Round, Step},
};
use longshore_tasks::Executor;
use sources::Sources;
use tokio::{sync::watch, time::sleep};
use told::Told;

use super::Needs;
use crate::{
    daemon::{METRICS, State},
    mover::{Mover, TICK},
};

/// Some decisions change with time alone, as when a fallback ends.
const IDLE_TICK: Duration = Duration::from_secs(30);

pub(crate) fn demand(live: &Live, policy: &Policy) -> Demand {
    live.read(|snapshot| plan::demand(snapshot, policy))
}

pub(crate) struct Controller<'a> {
    pub live: &'a Live,
    pub policy: &'a Policy,
    pub executor: &'a Arc<Executor>,
    pub state: &'a watch::Sender<State>,
}

impl Controller<'_> {
    /// A pod may find the mirror down before we do, and that is no reason to halt.
    async fn is_outage(&self, round: &Round) -> bool {
        let halts = round.steps.iter().any(|step| matches!(step, Step::Halt(..)));
        let Some(to) = self.policy.to.as_ref().filter(|_| halts) else { return false };
        State::check_mirror(self.state, self.executor.client(), to.host()).await;
        self.state.borrow().mirror_down.is_some()
    }

    /// With no gate, workloads are only observed.
    pub(crate) async fn run(
        self,
        gate: Option<Gate>,
        wanted: watch::Sender<Needs>,
        mut facts: watch::Receiver<Knowledge>,
    ) {
        let (mut changes, mut told, mut sources) = (self.live.changes(), Told::default(), Sources::default());
        let mut state = self.state.subscribe();
        let mut mover = gate.map(|gate| Mover::new(self.live, gate));
        mover.iter().for_each(Mover::warn_of_limits);
        loop {
            let Demand { needs, fallbacks, .. } = demand(self.live, self.policy);
            let mut busy = !fallbacks.is_empty();
            wanted.send_if_modified(|old| std::mem::replace(old, needs) != *old);
            if let Some(mover) = &mut mover {
                let State { paused, mirror_down, next_window, .. } = state.borrow_and_update().clone();
                mover.gate.conditions = Conditions {
                    paused,
                    mirror_down: mirror_down.is_some(),
                    outside_window: next_window.is_some(),
                    sources: sources.poll(self.executor, fallbacks),
                };
                let round = mover.look(&facts.borrow_and_update());
                if !mover.gate.conditions.mirror_down && self.is_outage(&round).await {
                    continue;
                }
                METRICS.round(&round);
                mover.act(&round).await.into_iter().for_each(|step| METRICS.step(step));
                busy |= told.update(self.live, &round).await || round.is_busy();
            }
            tokio::select! {
                _ = changes.changed() => {}
                _ = facts.changed(), if mover.is_some() => {}
                _ = state.changed(), if mover.is_some() => {}
                () = sleep(if busy { TICK } else { IDLE_TICK }) => {}
            }
            match &mover {
                Some(mover) => mover.rest().await,
                None => sleep(TICK).await,
            }
        }
    }
}
