//! The functions, as a release `sam build` makes them.

use std::{fs, net::TcpListener, process::Command, time::Instant};

use longshore_tests::{
    Image,
    aws::{Stack, sam_build},
    has_node, noise, tool,
};

use crate::{
    MB,
    images::{FAR, Families, Site},
    judge, median,
    tools::names,
};

/// The largest that any function's process has been. The sandbox shows only its own processes.
fn peak_mib() -> u64 {
    let statuses = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path().join("status")).ok());
    let peak = |status: String| status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok();
    statuses
        .filter(|status| status.starts_with("Name:\tbootstrap"))
        .filter_map(peak)
        .max()
        .expect("a running function")
        / 1024
}

/// Milliseconds until it connects to the runtime's API. Nothing else of AWS is called before that.
fn start(function: &str) -> f64 {
    let (runtime, mut command) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Command::new(sam_build().join(function).join("bootstrap")),
    );
    let ours = [
        ("STACK", "s"),
        ("BUCKET", "b"),
        ("TASK_QUEUE", "http://127.0.0.1:1/0/s-tasks"),
        ("TO", "m.example.com/m"),
        ("STRATEGY", "auto"),
        ("CODEBUILD_PROJECT", "p"),
        ("CODEBUILD_TIMEOUT", "30"),
        ("ECR_SCAN_ON_PUSH", "false"),
        ("ECR_IMMUTABLE_TAGS", "false"),
        ("REPLICATE_EXTERNAL_REPOS", "false"),
    ];
    let lambdas = [
        ("REGION", "us-east-1"),
        ("ACCESS_KEY_ID", "a"),
        ("SECRET_ACCESS_KEY", "b"),
        ("EC2_METADATA_DISABLED", "true"),
        ("LAMBDA_FUNCTION_NAME", "f"),
        ("LAMBDA_FUNCTION_MEMORY_SIZE", "1024"),
        ("LAMBDA_FUNCTION_VERSION", "1"),
        ("LAMBDA_RUNTIME_API", &runtime.local_addr().unwrap().to_string()),
    ];
    command
        .env_clear()
        .envs(ours.map(|(name, value)| (format!("LONGSHORE_{name}"), value)))
        .envs(lambdas.map(|(name, value)| (format!("AWS_{name}"), value)));
    let (began, mut process) = (Instant::now(), command.spawn().unwrap());
    let took = runtime.accept().map(|poll| (began.elapsed(), poll)).unwrap();
    process.kill().and(process.wait()).unwrap();
    took.0.as_secs_f64() * 1000.0
}

pub(crate) fn run() {
    for function in ["Replicate", "Export", "Scan"] {
        let (took, zip) =
            (median([(); 15].map(|()| start(function))), tempfile::NamedTempFile::new().unwrap());
        tool(&format!(
            "python -m zipfile -c {} {}",
            zip.path().display(),
            sam_build().join(function).join("bootstrap").display()
        ));
        let size = zip.as_file().metadata().unwrap().len() as f64 / MB as f64;
        judge(
            function,
            format!("first poll after {took:.0} ms, and a zip of {size:.1} MB"),
            "50 ms and 15 MB",
            took < 50.0 && size < 15.0,
        );
    }
    if !has_node() {
        return println!("The deployed function was not run, for that needs root.");
    }
    let (source, mirror, families) = (Site::new(FAR), longshore_tests::Registry::start(), Families::new());
    let stack = Stack::deploy("bench", &["Strategy=direct", &format!("MirrorHost={}", mirror.host)]);
    let copy = |images: &[(String, String)]| {
        for (name, digest) in images {
            stack.send(&[&stack.task("bench/1", name, "default")]);
            let completion = stack.notices("default", 1).remove(0);
            assert_eq!(mirror.digest_of(&stack.name_for(name)), *digest, "{completion}");
        }
    };
    let (old, new) = (source.push("old", &families.images()), source.push("new", &families.images()));
    longshore_tests::longshore(&format!("sync --to {} {}", stack.output("Mirror"), names(&old))).exits(0);
    source.link.traffic();
    copy(&new.images);
    let (moved, tops) = (source.link.traffic().bytes, new.bytes(Some(&old)));
    judge(
        "40 invocations on known bases",
        format!("{} MB down, of {} MB", moved / MB, tops / MB),
        "each new byte once",
        moved < tops + 2 * MB,
    );

    copy(&source.push("large", &[Image::oci("linux/amd64", &[noise(2 << 30)])]).images);
    judge("a layer of 2 GiB", format!("a peak of {} MiB", peak_mib()), "128 MiB", peak_mib() < 128);
}
