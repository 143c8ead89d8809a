//! What the webhook gives a pod.

use super::*;
use crate::crd::MirroredImage;

const GENERATION: &str = "deprecated.daemonset.template.generation";

/// The DaemonSet `web`, and a record of its image.
fn cluster() -> Paper {
    let (mut paper, mut web) = (Paper::new(), daemon_set("web", SOURCE));
    paper.snapshot.scope.admission = true;
    web["metadata"]["annotations"] = json!({GENERATION: "1"});
    paper.put(Kind::DaemonSet, &web);
    record(&mut paper, |_| ());
    paper
}

fn record(paper: &mut Paper, edit: impl FnOnce(&mut Value)) {
    let mut status = json!(paper.facts().replica);
    edit(&mut status);
    let name = MirroredImage::name_for(&SOURCE.parse().unwrap());
    let record =
        json!({"metadata": {"name": name}, "spec": {"source": SOURCE, "to": "m.io"}, "status": status});
    paper.snapshot.put(Resource::Record, &record, NOW);
}

fn member(name: &str, generation: &str, status: Value) -> Value {
    let mut pod = pod("web", name, SOURCE, status);
    pod["metadata"]["labels"] = json!({"pod-template-generation": generation});
    pod
}

fn rewritten(paper: &Paper, pod: &Value) -> Option<Rewritten> {
    let policy = paper.unattended(true);
    admit(&paper.snapshot, &policy, &Servers::new(&paper.snapshot, &policy), true, pod)
}

fn given(paper: &Paper, pod: &Value) -> Option<String> {
    Some(rewritten(paper, pod)?.change.edits.remove(0).to)
}

fn pin(paper: &mut Paper) {
    let change = move_of(&paper.decide(&mut new_gate(paper.unattended(true))), "web").unwrap();
    paper.snapshot.put(Resource::Pin, &json!(change.pin), NOW);
}

#[test]
fn a_pod_gets_its_pin_or_else_what_its_peers_run_or_else_the_tags_digest() {
    let (mut paper, new) = (cluster(), member("", "1", Value::Null));
    assert_eq!(given(&paper, &new), Some(pinned("new")));
    paper.put(Kind::Pod, &member("web-a", "1", running("old")));
    assert_eq!(given(&paper, &new), Some(pinned("old")));

    pin(&mut paper);
    paper.snapshot.remove(Resource::Workload(Kind::Pod), ("shop".into(), "web-a".into()));
    assert_eq!(
        [given(&paper, &new), given(&paper, &member("", "2", Value::Null))],
        [Some(pinned("old")), Some(pinned("new"))]
    );
    assert_eq!(paper.decide(&mut new_gate(paper.unattended(true))).steps, []);

    record(&mut paper, |status| status["images"].as_array_mut().unwrap().truncate(1));
    assert_eq!(given(&paper, &new), None);
}

#[test]
fn a_pod_that_asks_for_the_newest_push_is_left_to_a_source_that_answers() {
    let (mut paper, mut always) = (cluster(), member("", "1", Value::Null));
    always["spec"]["containers"][0]["imagePullPolicy"] = "Always".into();
    assert_eq!(given(&paper, &always), None);
    record(&mut paper, |status| status["sourceError"] = "down".into());
    assert_eq!(given(&paper, &always), Some(pinned("new")));
}

#[test]
fn an_unsigned_copy_an_unseen_owner_and_a_rewritten_pod_are_left() {
    let (mut paper, new) = (cluster(), member("", "1", Value::Null));
    assert_eq!(given(&paper, &patched(new.clone(), &rewritten(&paper, &new).unwrap().change)), None);
    assert_eq!(given(&paper, &pod("unseen", "", SOURCE, Value::Null)), None);
    record(&mut paper, |status| status["signatureErrors"] = json!(["405"]));
    assert_eq!(given(&paper, &new), None);
}

#[test]
fn where_a_policy_looks_at_pods_only_a_pin_shows_that_the_mirror_is_allowed() {
    let (mut paper, new) = (cluster(), member("", "1", Value::Null));
    let known = |paper: &Paper| rewritten(paper, &new).unwrap().doubts.first().map(|(_, known)| *known);
    for (resource, expected) in [("certificates", None), ("pods", Some(false))] {
        let hook =
            json!({"metadata": {"name": "judge"}, "webhooks": [{"rules": [{"resources": [resource]}]}]});
        paper.snapshot.put(Resource::Webhook, &hook, NOW);
        assert_eq!(known(&paper), expected);
    }
    pin(&mut paper);
    assert_eq!(known(&paper), Some(true));
}

#[test]
fn a_pod_that_lacks_the_mirrors_pull_secret_is_made_again_but_not_over_and_over() {
    let mut paper = cluster();
    pin(&mut paper);
    paper.put(Kind::Pod, &member("web-a", "1", failing("a.io/app is down")));
    let mut gate = new_gate(Policy { pull_secret: Some("login".into()), ..paper.unattended(true) });
    assert!(matches!(&paper.decide(&mut gate).steps[..], [Step::Replace { pod, .. }] if pod.name == "web-a"));
    let deletions = [(); 6].map(|()| {
        paper.now += AFTER;
        paper.decide(&mut gate).steps.len()
    });
    assert_eq!(deletions, [1, 1, 0, 1, 0, 0]);
}

#[test]
fn a_pod_that_can_pull_from_nowhere_holds_up_no_other_rescue() {
    let (mut paper, hopeless) = (cluster(), member("web-a", "1", failing("a.io/app is down")));
    paper.put(Kind::Pod, &hopeless);
    let mut gate = new_gate(paper.unattended(true));
    let mut hopeless = patched(hopeless, &move_of(&paper.decide(&mut gate), "web-a").unwrap());
    hopeless["status"]["containerStatuses"] = json!([failing("m.io/a.io/app has no such platform")]);
    paper.put(Kind::Pod, &hopeless);
    paper.put(Kind::Pod, &member("web-b", "1", failing("a.io/app is down")));
    assert!(move_of(&paper.decide(&mut gate), "web-b").is_some());
}

#[test]
fn the_webhooks_own_namespace_is_neither_pinned_nor_rewritten() {
    let paper = cluster();
    let policy = Policy { home: Some("shop".into()), ..paper.unattended(true) };
    let servers = Servers::new(&paper.snapshot, &policy);
    assert!(admit(&paper.snapshot, &policy, &servers, true, &member("", "1", Value::Null)).is_none());
    assert_eq!(code_of(&paper.decide(&mut new_gate(policy)), "web"), Some(Code::Longshore));
}

#[test]
fn while_the_mirror_is_down_a_pod_is_changed_only_to_keep_a_digest_that_its_tag_has_left() {
    let mut paper = cluster();
    paper.put(Kind::Pod, &member("web-a", "1", running("old")));
    pin(&mut paper);
    for (field, value, expected) in [
        ("notes", json!([]), Some(format!("{SOURCE}@{}", Digest::of("old")))),
        ("digest", json!(Digest::of("old")), None),
        ("lastCopies", json!([Digest::of("old")]), None),
    ] {
        record(&mut paper, |status| status[field] = value);
        let policy = paper.unattended(true);
        let rewritten = admit(
            &paper.snapshot,
            &policy,
            &Servers::new(&paper.snapshot, &policy),
            false,
            &member("", "1", Value::Null),
        );
        assert_eq!(rewritten.map(|mut rewritten| rewritten.change.edits.remove(0).to), expected, "{field}");
    }
}
