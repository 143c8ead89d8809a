//! What would fail to start if every registry but the mirror's were down.
//!
//! `pulls` finds what each workload's next pods would pull. This file judges that against the mirror.

mod declared;
mod pulls;

use std::collections::BTreeSet;

use longshore_oci::{Image, Platform, Reference};
pub use pulls::Protection;
use pulls::{Pull, Route};
use serde::Serialize;

use super::{ImageFacts, Policy, Servers};
use crate::{ObjectId, Snapshot, Subject, WorkloadId, workload::Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Safety {
    /// It has no ready pod now, and a pod cannot pull.
    Down,
    AtRisk,
    Safe,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Exposure<Id = WorkloadId> {
    #[serde(flatten)]
    pub id: Id,
    pub state: Safety,
    /// Those that would not be pulled, as its pods name them.
    pub images: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    /// Its pods would fail at first, and the scheduler would then point them at the mirror.
    pub rescued: bool,
    pub warnings: Vec<String>,
}

impl Exposure<ObjectId> {
    /// Adds what was found of the same object's mentions. Its own images' reason comes first.
    pub fn absorb(&mut self, other: Self) {
        if other.state != Safety::Safe && (self.state == Safety::Safe || self.rescued) {
            self.state = self.state.min(other.state);
            self.reason = other.reason;
            self.next_step = other.next_step;
            self.rescued = false;
        }
        self.images.extend(other.images);
        self.warnings.extend(other.warnings);
    }
}

impl From<Exposure> for Exposure<ObjectId> {
    fn from(Exposure { id, state, images, reason, next_step, rescued, warnings }: Exposure) -> Self {
        Self { id: id.into(), state, images, reason, next_step, rescued, warnings }
    }
}

/// What is known of one image in the mirror's registry.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Holding {
    /// With its variants, if they were read.
    Whole(Option<Box<Image>>),
    Lacking(String),
    /// The mirror did not say.
    Unknown(String),
}

/// How an audit learns of the copy that a pull needs.
type Ask<'a> = &'a dyn Fn(&Reference, &Pull<'_>) -> Holding;

pub struct Audit<'a> {
    snapshot: &'a Snapshot,
    /// For the mirror, and for which images count.
    policy: &'a Policy,
    protection: Option<&'a Protection>,
    servers: Servers,
}

struct Problem {
    reason: String,
    next_step: String,
    is_rescued: bool,
}

impl Problem {
    fn new(reason: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self { reason: reason.into(), next_step: next_step.into(), is_rescued: false }
    }
}

impl<'a> Audit<'a> {
    /// `protection` describes the scheduler, if one is running.
    pub fn new(snapshot: &'a Snapshot, policy: &'a Policy, protection: Option<&'a Protection>) -> Self {
        Self { snapshot, policy, protection, servers: Servers::new(snapshot, policy) }
    }

    /// The platforms of the nodes, which are all that the mirror need be asked about.
    pub fn platforms(&self) -> Vec<Platform> {
        self.snapshot.platforms().cloned().collect()
    }

    /// The images in the mirror's registry that [`Self::judge`] asks about.
    pub fn questions(&self) -> BTreeSet<Reference> {
        let pulls = self.subjects().flat_map(|subject| [self.pulls(&subject), self.rollbacks(&subject)]);
        pulls.flatten().filter_map(|pull| pull.copy).collect()
    }

    /// Every workload that has a selected image, but for those that have finished.
    pub fn judge(&self, ask: impl Fn(&Reference) -> Holding) -> impl Iterator<Item = Exposure> {
        self.subjects().filter_map(move |subject| self.exposure(&subject, &|copy, _| ask(copy), true))
    }

    /// The same by the scheduler's records, without warnings. What names the mirror is believed to be
    /// there unless a record says otherwise.
    pub fn estimate(&self, known: &ImageFacts) -> impl Iterator<Item = Exposure> {
        let ask = move |copy: &Reference, pull: &Pull<'_>| {
            let facts = pull.source.as_ref().and_then(|source| known.get(source));
            let image = facts.and_then(|facts| match copy.digest() {
                Some(digest) => facts.replica.find(digest),
                None => facts.replica.current(),
            });
            let is_lost = facts.zip(copy.digest()).is_some_and(|(facts, digest)| {
                facts.failure.is_some() || facts.replica.missing.contains(digest)
            });
            match image {
                Some(image) => Holding::Whole(Some(image.clone().into())),
                None if is_lost || !pull.is_named => {
                    Holding::Lacking("the scheduler has not confirmed it".into())
                }
                None => Holding::Whole(None),
            }
        };
        self.subjects().filter_map(move |subject| self.exposure(&subject, &ask, false))
    }

    fn subjects(&self) -> impl Iterator<Item = Subject<'a>> {
        let snapshot = self.snapshot;
        let subjects = snapshot.roots().filter_map(|root| snapshot.family(root).into_iter().next());
        subjects.filter(|subject| !subject.workload.has_finished())
    }

    fn exposure(&self, subject: &Subject<'_>, ask: Ask<'_>, warns: bool) -> Option<Exposure> {
        let pulls = self.pulls(subject);
        if pulls.is_empty() {
            return None;
        }
        let mut problems: Vec<_> =
            pulls.iter().filter_map(|pull| Some((pull.text, self.problem(subject, pull, ask)?))).collect();
        // One that no rescue would solve comes first.
        problems.sort_by_key(|(_, problem)| problem.is_rescued);
        let slots = subject.pods.iter().flat_map(|pod| pod.slots.iter());
        let mut failing = slots.filter(|slot| slot.role != Role::Ephemeral);
        let failure = failing.find_map(|slot| Some((slot, slot.pull_error.as_ref()?)));
        let is_down = failure.is_some() && !subject.pods.iter().any(|pod| pod.is_ready());
        if let Some((slot, cause)) = failure {
            // The kubelet names the image several times, and ends with the registry's answer.
            let answer = cause.rsplit(": ").next().unwrap_or(cause);
            let reason = format!("a pod cannot pull {} now: {answer}", slot.text);
            let problem = match problems.first() {
                Some((_, known))
                    if answer == "not found"
                        && !known.is_rescued
                        && self.policy.to.as_ref().is_some_and(|to| !slot.is_in(to)) =>
                {
                    Problem::new(reason, "check the image's name and tag")
                }
                Some((_, known)) => Problem { reason, next_step: known.next_step.clone(), ..*known },
                None => Problem::new(
                    reason,
                    "if the mirror was just repaired, delete the pod; otherwise check that nodes can reach it and log in: longshore doctor --prove-pull",
                ),
            };
            problems.insert(0, (&slot.text, problem));
        }
        let rollbacks = if warns { self.rollbacks(subject) } else { Vec::new() };
        let risky = rollbacks
            .iter()
            .filter(|pull| self.problem(subject, pull, ask).is_some_and(|problem| !problem.is_rescued));
        let risky: BTreeSet<_> = risky
            .map(|pull| format!("a rollback to {} would not start in such an outage", pull.text))
            .collect();
        let local = pulls.iter().filter(|pull| warns && matches!(pull.route, Route::NodeCache));
        let local = local.map(|pull| format!("{} is never pulled, so it must be on the node", pull.text));
        let first = problems.first().map(|(_, problem)| problem);
        Some(Exposure {
            id: subject.id().clone(),
            state: match first {
                None => Safety::Safe,
                Some(_) if is_down => Safety::Down,
                Some(_) => Safety::AtRisk,
            },
            images: problems.iter().map(|(text, _)| (*text).to_owned()).collect(),
            reason: first.map(|problem| problem.reason.clone()),
            next_step: first.map(|problem| problem.next_step.clone()),
            rescued: first.is_some_and(|problem| problem.is_rescued),
            warnings: local.chain(risky).collect(),
        })
    }

    fn problem(&self, subject: &Subject<'_>, pull: &Pull<'_>, ask: Ask<'_>) -> Option<Problem> {
        let to = self.policy.to.as_ref()?;
        let sync = format!("longshore sync --to {to} -n {}", subject.id().namespace);
        let lack = pull.copy.as_ref().and_then(|copy| match ask(copy, pull) {
            Holding::Whole(image) => {
                let platform = self.lacking_platform(subject, pull, image.as_deref()?)?;
                Some(Problem::new(
                    format!("the mirror's copy lacks {platform}"),
                    format!("add {platform} to --platform"),
                ))
            }
            Holding::Lacking(cause) if pull.is_named => Some(Problem::new(
                format!("the mirror has lost its image: {cause}"),
                format!("{sync} --recheck"),
            )),
            Holding::Lacking(_) => Some(Problem::new(format!("{} is not in the mirror", pull.text), &sync)),
            Holding::Unknown(cause) => Some(Problem::new(
                format!("the mirror could not be asked: {cause}"),
                "fix that, and audit again",
            )),
        });
        let Route::Upstream { because, next_step, is_rescued } = &pull.route else { return lack };
        let host =
            pull.source.as_ref().map_or("its source".into(), |source| source.repository().host().to_string());
        let reason = format!("it pulls from {host}, since {because}");
        Some(match lack {
            Some(lack) if next_step.is_none() || *is_rescued => {
                Problem { reason: format!("it pulls from {host}, and {}", lack.reason), ..lack }
            }
            _ => Problem { reason, next_step: next_step.clone().unwrap_or(sync), is_rescued: *is_rescued },
        })
    }

    /// A copy that was narrowed must suit every node, since the source's image may have.
    fn lacking_platform(&self, subject: &Subject<'_>, pull: &Pull<'_>, image: &Image) -> Option<Platform> {
        let lacks = |platform: &&Platform| image.configs_for(platform).is_empty();
        let nodes = || self.snapshot.platforms();
        if pull.is_narrowed || nodes().all(|platform| lacks(&platform)) {
            return nodes().find(lacks).cloned();
        }
        subject.pods.iter().filter_map(|pod| self.snapshot.platform_of(pod)).find(lacks).cloned()
    }
}
