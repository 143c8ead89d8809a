//! The scheduler, with its copies done in AWS.

use base64::{Engine, engine::general_purpose::STANDARD};
use longshore_tests::{
    Fault, Image, Namespace, Relay, Scheduler,
    aws::{self, ECR, assert_all_allowed, calls, intercept},
    eventually, longshore, pod_spec, reply,
};
use serde_json::{Value, json};

use super::{AUTO, LIFECYCLE};
use crate::{Registries, assert_has, follower, row};

fn start(scheduler: &mut Scheduler, role: &str, cluster: &str, namespace: &Namespace, options: &str) {
    scheduler.start_with(&format!("-n {} {} {options}", namespace.name, AUTO.flags(cluster)), |run| {
        run.as_role(role)
    });
}

fn require_login(relay: &Relay) {
    let login = format!("Basic {}", STANDARD.encode("team:hunter2"));
    relay.rule(move |seen| {
        if seen.header("authorization") == login {
            Fault::None
        } else {
            reply(401, &[("www-authenticate", "Basic realm=\"r\"")], "")
        }
    });
}

fn is_empty(queue: &str) -> bool {
    let attributes =
        &aws::sqs("GetQueueAttributes", json!({"QueueUrl": queue, "AttributeNames": ["All"]}))["Attributes"];
    attributes["ApproximateNumberOfMessages"] == "0"
        && attributes["ApproximateNumberOfMessagesNotVisible"] == "0"
}

#[test]
fn a_new_deployment_travels_through_sqs_lambda_and_ecr_and_runs() {
    needs_node!();
    let queue = AUTO.completions("main");
    let (mut scheduler, world, namespace, image) =
        (Scheduler::reserve(), Registries::start(), Namespace::create(), Image::runnable("from ecr"));
    let source = world.push("shop/web:1", &image);
    // Neither the node nor the scheduler has this login.
    require_login(&world.from);
    let secret = json!({"username": "team", "password": "hunter2"});
    aws::cli(&format!(
        "secretsmanager create-secret --name auto/registries/{} --secret-string {secret}",
        world.from.host.replace(':', "_")
    ));
    start(&mut scheduler, "scheduler", "main", &namespace, "");

    namespace.deploy("Deployment", "web", &source);

    namespace.runs("web", 1, &format!("{}@{}", AUTO.name_for(&source), image.digest));
    assert_eq!(namespace.marker("web"), "from ecr");
    let repository = AUTO.name_for(&source).replace(&format!("{ECR}/"), "").replace(":1", "");
    let created = &calls("ecr:CreateRepository", &repository)[0];
    assert_eq!(
        (created.role.as_str(), &created.input["tags"]),
        ("replicate", &json!([{"Key": "team", "Value": "platform"}]))
    );
    assert_has(
        &aws::ecr("GetLifecyclePolicy", json!({"repositoryName": repository}))["lifecyclePolicyText"],
        "keep-sha",
    );
    assert!(calls("sqs:SendMessage", "hunter2").is_empty() && !scheduler.log().contains("hunter2"));

    let doctor =
        || longshore(&format!("doctor -n {} {}", namespace.name, AUTO.flags("main"))).as_role("scheduler");
    let report = doctor().json(0);
    assert_eq!(
        ["queues", "mirror", "lifecycle"].map(|check| &row(&report, check)["result"]),
        ["ok"; 3],
        "{report:#}"
    );
    aws::ecr("PutLifecyclePolicy", json!({"repositoryName": repository, "lifecyclePolicyText": LIFECYCLE}));
    assert_has(&row(&doctor().json(1), "lifecycle")["message"], &format!("rule 1 of {repository}"));

    // Late, repeated, unknown and damaged messages change nothing, and do not stay.
    let record = scheduler.reaches(&source, "Mirrored");
    let (id, failure) = (&record["status"]["task"]["id"], json!({"class": "Permanent", "message": "late"}));
    let late = |id: &Value| {
        json!({"version": 1, "kind": "completion", "id": id, "attempt": 1, "failure": failure}).to_string()
    };
    for body in [late(id), late(id), late(&json!("nobody/1")), "{\"version\": 1}".into(), "junk".into()] {
        aws::sqs("SendMessage", json!({"QueueUrl": queue, "MessageBody": body}));
    }
    eventually("the queue is empty", || is_empty(queue));
    assert_eq!(scheduler.records(), [record]);
    assert_all_allowed();
}

#[test]
fn a_task_that_needs_a_pull_secret_stays_in_the_cluster() {
    needs_node!();
    AUTO.output("PushPolicy");
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let (private, public) =
        (world.push("private:1", &Image::small()), world.source.push("public:1", &Image::small()));
    require_login(&world.from);
    namespace.kubectl(&format!("create secret docker-registry login --docker-server {} --docker-username team --docker-password hunter2", world.from.host));
    for (name, image) in [("private", &private), ("public", &public)] {
        let mut pod = pod_spec(image);
        pod["imagePullSecrets"] = json!([{"name": "login"}]);
        namespace.apply(&Namespace::workload("CronJob", name, pod));
    }

    start(&mut scheduler, "pusher", "private", &namespace, "--mirror-private");

    let queues = [&private, &public]
        .map(|image| scheduler.reaches(image, "Mirrored")["status"]["task"]["queue"].clone());
    assert_eq!(queues, ["InProcess", "Sqs"]);
    assert!([&private, &namespace.name].iter().all(|word| calls("sqs:SendMessageBatch", word).is_empty()));
    assert_all_allowed();
}

#[test]
fn refused_and_lost_tasks_are_sent_again_and_a_dead_one_shows_on_its_record() {
    needs_node!();
    AUTO.completions("faults");
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let [unlucky, doomed] = ["unlucky:1", "doomed:1"].map(|name| world.push(name, &Image::small()));
    let refused =
        json!({"Successful": [], "Failed": [{"Id": "0", "Code": "InternalError", "SenderFault": false}]});
    let lost = json!({"Successful": [{"Id": "0", "MessageId": "m", "MD5OfMessageBody": "0"}], "Failed": []});
    let (mut fates, about) = (vec![lost, refused], unlucky.clone());
    intercept(move |call| {
        call.is("sqs:SendMessageBatch", &about).then(|| fates.pop()).flatten().map(|fate| (200, fate))
    });
    namespace.deploy("CronJob", "unlucky", &unlucky);

    start(&mut scheduler, "scheduler", "faults", &namespace, "--copy-timeout 15s --attempts 9");
    assert!(scheduler.reaches(&unlucky, "Mirrored")["status"]["task"]["attempt"].as_u64() >= Some(3));

    // The function can never report this one's success, so its message is never deleted.
    intercept(|call| {
        (call.is("sqs:SendMessage", "doomed-1") && call.is("sqs:SendMessage", "output"))
            .then(|| (400, json!({"__type": "KmsDisabled"})))
    });
    start(&mut scheduler, "scheduler", "faults", &namespace, "--attempts 1");
    namespace.deploy("CronJob", "doomed", &doomed);
    assert_has(&scheduler.reaches(&doomed, "Failed")["status"]["conditions"][0]["message"], "dead-lettered");
    assert_all_allowed();
}

#[test]
fn a_rate_limit_holds_back_its_hosts_tasks_for_the_whole_stack() {
    needs_node!();
    AUTO.completions("limited");
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let [first, second, third] =
        ["first:1", "second:1", "third:1"].map(|name| world.push(name, &Image::small()));
    world.from.rule(|seen| {
        if seen.is("GET", "/manifests/") { reply(429, &[("retry-after", "3600")], "") } else { Fault::None }
    });
    namespace.deploy("CronJob", "first", &first);
    start(&mut scheduler, "scheduler", "limited", &namespace, "");
    assert_eq!(scheduler.reaches(&first, "RateLimited")["status"]["task"]["attempt"], 1);

    namespace.deploy("CronJob", "second", &second);
    eventually("its task is made", || {
        scheduler.reaches(&second, "Pending")["status"]["task"]["phase"] == "Pending"
    });
    let elsewhere = world.source.push("elsewhere:1", &Image::small());
    namespace.deploy("CronJob", "elsewhere", &elsewhere);
    scheduler.reaches(&elsewhere, "Mirrored");
    assert!(calls("sqs:SendMessageBatch", &second).is_empty());

    AUTO.send(&[&AUTO.task("third/1", &third, "neighbour")]);
    assert_eq!(AUTO.notices("neighbour", 1)[0]["failure"]["class"], "RateLimited");
    assert_eq!(
        (calls("s3:PutObject", "work/pauses/").is_empty(), world.from.seen("HEAD", "/third/").len()),
        (false, 0)
    );
    assert_all_allowed();
}

#[test]
fn wrong_queues_and_missing_aws_settings_are_refused_at_the_start() {
    needs_node!();
    let (tasks, completions) = (AUTO.output("TaskQueue"), AUTO.completions("main"));
    for (task_queue, completion_queue, cause) in
        [(completions, tasks, "one stack's"), (tasks, &format!("{completions}x"), "check --completion-queue")]
    {
        let run = longshore(&format!(
            "run --task-queue {task_queue} --completion-queue {completion_queue} --to {ECR}/mirror"
        ));
        assert_has(run.as_role("admin").exits(2).stderr, cause);
    }
    for (variable, cause) in [("AWS_ACCESS_KEY_ID", "no AWS credentials"), ("REGION", "set AWS_REGION")] {
        let mut scan = longshore("scan --eks-cluster any").as_role("admin");
        let names: Vec<_> = scan.command.get_envs().map(|(name, _)| name.to_owned()).collect();
        for name in names.iter().filter(|name| name.to_string_lossy().ends_with(variable)) {
            scan.command.env_remove(name);
        }
        assert_has(scan.exits(1).stderr, cause);
    }
}

#[test]
fn a_followed_push_reaches_pods_by_way_of_lambda_and_a_bad_one_is_rolled_back() {
    needs_node!();
    AUTO.completions("following");
    let (mut scheduler, world, namespace) = (Scheduler::reserve(), Registries::start(), Namespace::create());
    let [first, second, bad] = ["first", "second", "crash"].map(Image::runnable);
    let source = world.push("followed:1", &first);
    let pinned = |image: &Image| format!("{}@{}", AUTO.name_for(&source), image.digest);
    namespace.apply(&follower("Deployment", "web", pod_spec(&source), None));
    start(&mut scheduler, "scheduler", "following", &namespace, "");
    namespace.runs("web", 2, &pinned(&first));

    world.push("followed:1", &second);

    namespace.event("web", "Cycled");
    namespace.serves("web", &["second"; 2]);
    assert_eq!(namespace.image("deployment/web"), pinned(&second));
    assert!(calls("sqs:SendMessageBatch", &second.digest).iter().any(|call| call.role == "scheduler"));

    start(&mut scheduler, "scheduler", "following", &namespace, "--rollout-timeout 3s");
    world.push("followed:1", &bad);
    namespace.event("web", "RolledBack");
    namespace.runs("web", 2, &pinned(&second));
    assert_all_allowed();
}
