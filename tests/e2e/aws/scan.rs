//! The scheduled scan, and `--eks-cluster`.

use longshore_tests::{
    Image, Namespace, Scheduler,
    aws::{self, EksCluster, assert_all_allowed, calls},
    eventually, longshore, pod_spec, run,
};
use serde_json::Value;

use super::AUTO;
use crate::{Registries, assert_has, row};

#[test]
fn the_schedule_mirrors_a_cluster_by_itself_and_has_its_scheduler_recheck() {
    needs_node!();
    let (flags, world, cluster) = (AUTO.flags("eks-one"), Registries::start(), EksCluster::start("eks-one"));
    let (old, new) = (Image::small(), Image::small());
    let (steady, moving) = (world.push("steady:1", &Image::small()), world.push("moving:1", &old));
    for (name, image) in [("steady", &steady), ("moving", &moving)] {
        cluster
            .kubectl("apply -f -", &Namespace::workload("Deployment", name, pod_spec(image)).to_string())
            .exits(0);
    }
    let scan = |name: &str| longshore(&format!("scan --eks-cluster {name}")).as_role("admin");
    assert_eq!(
        row(&scan("arn:aws:eks:us-east-1:000000000000:cluster/eks-one").json(0), &steady)["usedBy"][0]["name"],
        "steady"
    );
    EksCluster::alias("eks-one", "eks-other");
    assert_has(scan("eks-other").exits(1).stderr, "Unauthorized");

    // No scheduler is running, and the stack's other cluster does not exist.
    let digest = |source: &str| {
        run(std::process::Command::new("crane").args(["digest", &AUTO.name_for(source)]), "").stdout
    };
    eventually("both are mirrored", || digest(&moving).trim() == old.digest && !digest(&steady).is_empty());
    let inventory = calls("s3:PutObject", &moving)
        .into_iter()
        .find(|call| call.path.contains("/inventories/eks-one/20"))
        .unwrap();
    let inventory: Value = aws::cli(&format!("s3 cp s3:/{} -", inventory.path)).parse().unwrap();
    assert_eq!(
        (&inventory["version"], &row(&inventory, &moving)["usedBy"][0]["kind"]),
        (&1.into(), &"Deployment".into())
    );
    assert!(!calls("eks:DescribeCluster", "eks-gone").is_empty());

    let sealed =
        || calls("s3:PutObject", &moving).into_iter().find(|call| call.path.ends_with("/index.json"));
    eventually("an export is sealed", || {
        sealed().is_some_and(|call| call.path.contains("/exports/scans/eks-one/20"))
    });
    let export = format!("s3:/{}", sealed().unwrap().path.trim_end_matches("/index.json"));
    eventually("it is whole", || longshore(&format!("verify {export}")).as_role("admin").feed("").code == 0);

    cluster.kubectl("apply -f -", &longshore("crds").exits(0).stdout).exits(0);
    cluster.kubectl("wait --for condition=Established crd --all", "").exits(0);
    let mut scheduler = Scheduler::elsewhere();
    scheduler.start_with(&format!("--eks-cluster eks-one --rewrite off {flags}"), |run| run.as_role("admin"));
    let records = || cluster.kubectl("get mimg -o jsonpath={..status.digest}", "").stdout;
    eventually("the scheduler knows the first build", || records().contains(&old.digest));
    let copies = || {
        calls("sqs:SendMessageBatch", &steady)
            .iter()
            .filter(|call| call.input["QueueUrl"] == AUTO.output("TaskQueue"))
            .count()
    };
    let sent = copies();
    world.push("moving:1", &new);

    eventually("the scheduler knows the second", || records().contains(&new.digest));
    assert_eq!(copies(), sent);
    assert_all_allowed();
}
