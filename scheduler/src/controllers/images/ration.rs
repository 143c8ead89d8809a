//! Which of the steps that are due go ahead now.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use longshore_oci::Host;
use longshore_tasks::Phase;

use super::{Controller, step::Step};

/// So that completions and new needs are not kept waiting behind a large backlog.
const STEPS_PER_PASS: usize = 128;

impl Controller {
    /// The hosts that any worker has found to be rate-limiting, and until when.
    pub(super) fn rate_limits(&self, now: Timestamp) -> BTreeMap<Host, Timestamp> {
        let errors = self
            .cache
            .records
            .values()
            .filter_map(|record| record.current_status()?.task.as_ref()?.error.as_ref());
        errors.filter_map(|error| error.host.clone().zip(error.until.filter(|until| *until > now))).collect()
    }

    /// Bounds what is in flight. Images of failing pods go first, and have their host's quota to
    /// themselves until they are done. They even pass a rate limit, as the mirror may have a copy.
    pub(super) fn ration(
        &self,
        mut steps: Vec<(String, Step)>,
        limited: &BTreeMap<Host, Timestamp>,
    ) -> Vec<(String, Step)> {
        let phase =
            |name: &String| Some(self.cache.records.get(name)?.current_status()?.task.as_ref()?.phase);
        let urgent = |name: &String| self.wanted.get(name).is_some_and(|(_, need)| need.urgent);
        let host = |name: &String| self.wanted.get(name).map(|(source, _)| source.repository().host());
        let busy = |name: &&String| {
            matches!(phase(name), Some(Phase::Pending | Phase::Running))
                || self.memories.get(*name).is_some_and(|memory| memory.probing)
        };
        let acting = steps.iter().map(|(name, _)| name);
        let reserved: BTreeSet<_> =
            self.wanted.keys().filter(busy).chain(acting).filter(|name| urgent(name)).map(host).collect();
        let held = |name: &String| {
            reserved.contains(&host(name))
                || host(name)
                    .into_iter()
                    .chain([self.settings.to.host()])
                    .any(|host| limited.contains_key(host))
        };
        let limit = self.settings.copying.registries.concurrency();
        let running = self
            .cache
            .records
            .keys()
            .filter(|name| phase(name) == Some(Phase::Running) && self.wanted.contains_key(*name));
        let (mut tasks, mut probes) = (running.count()..limit, self.probes.len()..limit);
        steps.sort_by_key(|(name, step)| (!urgent(name), *step == Step::Create));
        // They would all fail, use up their attempts, and then wait for the slow retry.
        let mirror_down = self.state.borrow().mirror_down.is_some();
        steps.retain(|(name, step)| match step {
            Step::Send(_) | Step::Probe if mirror_down => false,
            Step::Send(_) => (urgent(name) || !held(name)) && tasks.next().is_some(),
            Step::Probe => probes.next().is_some(),
            _ => true,
        });
        steps.truncate(STEPS_PER_PASS);
        steps
    }
}
