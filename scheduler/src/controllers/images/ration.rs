//! Which of the steps that are due go ahead now.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use longshore_oci::Host;
use longshore_tasks::{Phase, Queue, TaskStatus};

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
        if steps.is_empty() {
            self.post.pools.hold_back(|_| 0);
            return steps;
        }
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
        let tasks = self
            .wanted
            .keys()
            .filter_map(|name| self.cache.records.get(name)?.current_status()?.task.as_ref());
        let (mut flying, mut held_back) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        tasks
            .filter(|task| task.phase == Phase::Running)
            .for_each(|task| *flying.entry(pool(task)).or_default() += 1);
        // Each pool has a bound of its own, so that one with no runners holds up no other work.
        let mut has_room = |pool: Option<String>| {
            let limit =
                pool.as_ref().and_then(|pool| self.routes.0.get(pool)).map_or(limit, |route| route.limit);
            let flying = flying.entry(pool.clone()).or_default();
            *flying += 1;
            *held_back.entry(pool).or_default() += usize::from(*flying > limit);
            *flying <= limit
        };
        let mut probes = self.probes.len()..limit;
        steps.sort_by_key(|(name, step)| (!urgent(name), *step == Step::Create));
        // They would all fail, use up their attempts, and then wait for the slow retry.
        let mirror_down = self.state.borrow().mirror_down.is_some();
        steps.retain(|(name, step)| match step {
            Step::Send(_) | Step::Probe if mirror_down => false,
            Step::Send(status) => {
                (urgent(name) || !held(name)) && has_room(status.task.as_ref().and_then(pool))
            }
            Step::Probe => probes.next().is_some(),
            _ => true,
        });
        self.post.pools.hold_back(|pool| held_back.get(&Some(pool.into())).copied().unwrap_or_default());
        steps.truncate(STEPS_PER_PASS);
        steps
    }
}

fn pool(task: &TaskStatus) -> Option<String> {
    if let Queue::Pool(pool) = &task.queue { Some(pool.clone()) } else { None }
}
