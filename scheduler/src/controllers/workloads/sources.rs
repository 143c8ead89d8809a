//! Finds out whether sources still serve the digests that workloads would fall back to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use longshore_oci::Reference;
use longshore_tasks::{Executor, PullSecret};
use tokio::task::JoinSet;

const BELIEVED_FOR: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 16;

type Answer = Result<(), String>;

#[derive(Default)]
pub(super) struct Sources {
    answers: BTreeMap<Reference, Answer>,
    /// When each was last answered, or `None` while it is being asked.
    asked: BTreeMap<Reference, Option<Instant>>,
    asking: JoinSet<(Reference, Answer)>,
}

impl Sources {
    /// Never waits: it gives the answers that are in, and asks for those that are lacking or old.
    pub(super) fn poll(
        &mut self,
        executor: &Arc<Executor>,
        wanted: BTreeMap<Reference, BTreeSet<PullSecret>>,
    ) -> BTreeMap<Reference, Answer> {
        while let Some(Ok((image, answer))) = self.asking.try_join_next() {
            self.asked.insert(image.clone(), Some(Instant::now()));
            self.answers.insert(image, answer);
        }
        self.answers.retain(|image, _| wanted.contains_key(image));
        self.asked.retain(|image, at| {
            at.is_none_or(|at| wanted.contains_key(image) && at.elapsed() < BELIEVED_FOR)
        });
        for (image, secrets) in wanted {
            if self.asking.len() < AT_ONCE && !self.asked.contains_key(&image) {
                self.asked.insert(image.clone(), None);
                let executor = executor.clone();
                self.asking.spawn(async move {
                    let answer = executor.look_up(&image, &Vec::from_iter(secrets)).await.map(drop);
                    (image, answer.map_err(|error| error.to_string()))
                });
            }
        }
        self.answers.clone()
    }
}
