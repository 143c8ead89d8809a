//! What a workload's next pods would pull, and from where.

use longshore_oci::Reference;

use super::Audit;
use crate::{
    Kind, Scope, Strategy, Subject,
    plan::{Code, Policy, PullProofs, Reason, guards, progress, proofs::Verdict},
    workload::{PullPolicy, Replicas, Role, Slot, Workload, marks::Entry},
};

/// What a running scheduler would do for pods.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Protection {
    pub policy: Policy,
    pub scope: Scope,
    pub proofs: PullProofs,
    /// Why it would do nothing for any pod just now.
    pub out_of_action: Option<String>,
    /// Why it can confirm no image in the mirror just now. It still serves pins.
    pub out_of_touch: Option<String>,
    /// Why it would patch no workload just now.
    pub halted: Option<String>,
}

impl Protection {
    pub fn new(policy: Policy, scope: Scope) -> Self {
        Self {
            policy,
            scope,
            proofs: PullProofs::default(),
            out_of_action: None,
            out_of_touch: None,
            halted: None,
        }
    }
}

pub(super) struct Pull<'a> {
    /// As the pod would name it.
    pub text: &'a str,
    pub source: Option<Reference>,
    /// What must be whole in the mirror's registry for it to start, at once or after a rescue.
    pub copy: Option<Reference>,
    /// Its spec or its pin names that copy, so the mirror has had it.
    pub is_named: bool,
    /// The copy has fewer platforms than its source.
    pub is_narrowed: bool,
    pub route: Route,
}

pub(super) enum Route {
    /// It names the mirror, or the webhook would make it.
    Mirror,
    /// Its pull policy is `Never`.
    NodeCache,
    Upstream {
        because: String,
        /// `None` if `sync` would do.
        next_step: Option<String>,
        is_rescued: bool,
    },
}

fn upstream(because: impl Into<String>, next_step: Option<&str>) -> Route {
    Route::Upstream { because: because.into(), next_step: next_step.map(Into::into), is_rescued: false }
}

fn is_injected(subject: &Subject<'_>, holder: &Workload, slot: &Slot) -> bool {
    holder.pod().is_some() && subject.workload.slot(&slot.key).is_none()
}

/// A guard's reason ends with how to lift it.
fn spared(reason: &Reason) -> Route {
    match reason.message.rsplit_once("; ") {
        Some((cause, advice)) => upstream(cause, Some(advice)),
        None => upstream(&reason.message, Some("name the mirror in its manifest")),
    }
}

impl Audit<'_> {
    pub(super) fn pulls<'s>(&self, subject: &Subject<'s>) -> Vec<Pull<'s>> {
        let workload = subject.workload;
        // A paused Deployment goes on making pods from its old ReplicaSet, and a Job from its own template.
        let makers = subject.snapshot.descendants(workload).filter(|maker| match maker.id.kind {
            _ if maker.id == workload.id => true,
            Kind::ReplicaSet => maker.replicas().is_some_and(|replicas| replicas.desired > 0),
            Kind::Job => !maker.has_finished(),
            _ => {
                workload.replicas().is_some_and(|set| set.is_partitioned)
                    && !progress::is_replaced(workload, maker)
            }
        });
        let own = makers.flat_map(|maker| maker.slots.iter().map(move |slot| (maker, slot)));
        // A CronJob's finished pods show what is injected into its next.
        let pods = subject.snapshot.descendants(workload).filter(|pod| pod.pod().is_some());
        let pods = pods.filter(|pod| subject.pods.is_empty() || !(pod.has_finished() || pod.terminating));
        let in_pods = pods.flat_map(|pod| pod.slots.iter().map(move |slot| (pod, slot)));
        let injected = in_pods.filter(|(_, slot)| workload.slot(&slot.key).is_none());
        let mut slots: Vec<_> =
            own.chain(injected).filter(|(_, slot)| slot.role != Role::Ephemeral).collect();
        slots.sort_by_key(|(_, slot)| (&slot.key, &slot.text));
        slots.dedup_by_key(|(_, slot)| (&slot.key, &slot.text));
        slots
            .into_iter()
            .filter_map(|(holder, slot)| self.pull(subject, holder, slot, holder.entry(slot)))
            .collect()
    }

    /// The same for the images of its earlier revisions.
    pub(super) fn rollbacks<'s>(&self, subject: &Subject<'s>) -> Vec<Pull<'s>> {
        let slots = subject.earlier_slots().into_iter();
        slots.filter_map(|(slot, entry)| self.pull(subject, subject.workload, slot, entry)).collect()
    }

    /// `None` if the image is not selected. `holder` is the object that has the slot.
    fn pull<'s>(
        &self,
        subject: &Subject<'s>,
        holder: &Workload,
        slot: &'s Slot,
        entry: Option<&'s Entry>,
    ) -> Option<Pull<'s>> {
        let to = self.policy.to.as_ref()?;
        // An injector writes its own image again, whatever was made of the last pod's.
        let is_injected = is_injected(subject, holder, slot);
        let text = entry.filter(|_| is_injected).map_or(&slot.text, |entry| &entry.original);
        let Ok(named) = text.parse::<Reference>() else {
            let route = upstream("its image is not a valid name", Some("correct it"));
            return Some(Pull { text, source: None, copy: None, is_named: false, is_narrowed: false, route });
        };
        let source = entry.and_then(Entry::source).unwrap_or(named.clone());
        if !self.policy.filter.admits([&source, &named]) {
            return None;
        }
        let pinned = subject.pinned(slot).filter(|_| !is_injected);
        let is_narrowed = entry.or(pinned).is_some_and(|entry| entry.source_digest.is_some());
        let is_named = named.repository().host() == to.host() || pinned.is_some();
        let pull = |source, copy, route| Some(Pull { text, source, copy, is_named, is_narrowed, route });
        if slot.policy == PullPolicy::Never {
            return pull(None, None, Route::NodeCache);
        }
        if named.repository().host() == to.host() {
            return pull(entry.and_then(Entry::source), Some(named), Route::Mirror);
        }
        let held = pinned.or(entry).and_then(|entry| entry.mirrored.digest());
        let repository = to.repository(source.repository());
        let copy = match held.or(named.digest()) {
            Some(digest) => source.pinned_in(repository, digest.clone()),
            None => repository.at(source.target()),
        };
        let has_fallen = pinned.or(entry).is_some_and(Entry::is_at_source) && !subject.is_followed();
        let route = self.route(subject, holder, slot, &source, has_fallen);
        pull(Some(source), Some(copy), route)
    }

    /// For an image that is not in the mirror's registry as it is written.
    fn route(
        &self,
        subject: &Subject<'_>,
        holder: &Workload,
        slot: &Slot,
        source: &Reference,
        has_fallen: bool,
    ) -> Route {
        let (workload, policy) =
            (subject.workload, self.protection.map_or(self.policy, |found| &found.policy));
        let scheduler = self.protection.filter(|found| {
            found.policy.moves
                && found.policy.filter.admits([source])
                && self.snapshot.is_in(&found.scope, workload)
        });
        let guard = guards::check(subject, policy, &self.servers.workloads).err();
        let pin = self.snapshot.pin_of(workload);
        let (is_injected, is_pinned) = (is_injected(subject, holder, slot), subject.pinned(slot).is_some());
        let route = match (policy.objection(source), guard) {
            _ if subject.is_skipped() => {
                return upstream(
                    "it is marked longshore.io/skip",
                    Some("remove that mark; longshore unskip removes those of revert"),
                );
            }
            _ if workload.pod().is_some_and(|pod| pod.is_static) => {
                return upstream("it is a static pod", Some("name the mirror in its file on the node"));
            }
            _ if workload.record_damage().is_some() => {
                return upstream("its record cannot be read", Some("see longshore status"));
            }
            (Some(reason), _) => return spared(&reason),
            (_, Some(reason)) if reason.code != Code::Downtime => return spared(&reason),
            _ if has_fallen || pin.is_some_and(|pin| pin.fallen().is_some()) => {
                return upstream(
                    "it has fallen back from the mirror",
                    Some("fix the nodes' access to the mirror; see its FellBack Event"),
                );
            }
            _ if self.protection.is_none() && pin.is_some_and(|pin| pin.wanted.is_some()) => {
                upstream("no scheduler is running to serve its pin", Some("start the scheduler again"))
            }
            _ if policy.admission && self.protection.is_some() && scheduler.is_none() => upstream(
                "the scheduler does not select it",
                Some("widen the scheduler's selection, such as the chart's mirror.namespaces"),
            ),
            _ if is_injected => upstream(
                "that container is injected",
                Some("use --rewrite admission, or give the injector the mirror's name"),
            ),
            (_, Some(reason)) => spared(&reason),
            _ if matches!(holder.id.kind, Kind::Job | Kind::Pod) && workload.replicas().is_none() => {
                upstream(
                    "a Job or a pod cannot be moved once it is made",
                    Some("use --rewrite admission, or name the mirror in its manifest"),
                )
            }
            _ if holder.id != workload.id => {
                upstream("its pods are still made from an earlier revision", Some("let its rollout finish"))
            }
            _ if self.protection.is_some() && scheduler.is_none() => {
                upstream("the scheduler is not set to move it", None)
            }
            _ => upstream("it has not been moved", None),
        };
        let Some(scheduler) = scheduler else { return route };
        if let Some(cause) = &scheduler.out_of_action {
            return upstream(cause, Some("see longshore doctor"));
        }
        if policy.admission {
            return match (pin.and_then(|pin| pin.denied.as_ref()), scheduler.proofs.verdict(subject, policy))
            {
                (Some(cause), _) => spared(&Code::Denied.because(cause)),
                (_, Verdict::Cannot(reason)) => spared(&reason),
                // Its next pod must run what its peers do, and only a pin says that the mirror has that.
                _ if !is_injected
                    && !is_pinned
                    && workload.replicas().is_some()
                    && !subject.pods.is_empty() =>
                {
                    upstream("it is not pinned", Some("see why with longshore status"))
                }
                _ if !is_pinned && let Some(cause) = &scheduler.out_of_touch => {
                    upstream(cause, Some("see longshore doctor"))
                }
                _ => Route::Mirror,
            };
        }
        // A pod cannot be given a secret, and it is not known whether the namespace has it.
        let has_login = policy.pull_secret.as_ref().is_none_or(|name| workload.secret_names().contains(name));
        let replaces_pods = |replicas: &Replicas| {
            replicas.rolling > 0 || matches!(workload.id.kind, Kind::ReplicaSet | Kind::ReplicationController)
        };
        // A failing pod of a Job, or a bare one, is patched where it stands.
        let can_be_patched = has_login
            && workload
                .replicas()
                .is_none_or(|replicas| !is_injected && holder.id == workload.id && replaces_pods(replicas));
        let was_put_back = workload.was_put_back() && holder.id == workload.id;
        match route {
            _ if was_put_back => upstream(
                "something has put its original image back",
                Some("with Argo CD, Flux or Helm, use --rewrite admission"),
            ),
            _ if workload.halt.is_some() => {
                upstream("it is marked longshore.io/halted", Some("fix the cause, and remove that mark"))
            }
            _ if workload
                .follow()
                .is_some_and(|follow| follow.strategy.is_some_and(|named| named != Strategy::Pin)) =>
            {
                upstream(
                    "its longshore.io/cycle keeps it from being moved",
                    Some("use pin, or --rewrite admission"),
                )
            }
            _ if let Some(cause) = &scheduler.out_of_touch => upstream(cause, Some("see longshore doctor")),
            _ if let Some(halt) = &scheduler.halted => {
                upstream(format!("moves are halted by {halt}"), Some("see longshore status"))
            }
            Route::Upstream { because, next_step, .. } => {
                Route::Upstream { because, next_step, is_rescued: can_be_patched }
            }
            route => route,
        }
    }
}
