//! Copies and exports, beside crane and skopeo.

use std::time::{Duration, Instant};

use longshore_tests::{Image, Minio, PLATFORM, noise, tool};

use crate::{
    MB, RUNS,
    images::{FAR, Families, NEAR, Set, Site},
    judge,
    link::{Link, Shape, Traffic},
    median,
    tools::{Home, OURS, SKOPEO, Tool, names, timed},
};

const SIGNED: Tool = Tool::Longshore("");
/// Each peer is also tried at the second and third, and counts at its best.
const WIDTHS: [usize; 3] = [16, 8, 40];

#[derive(Clone, Copy, Default)]
struct Sample {
    seconds: f64,
    memory: f64,
    source: Traffic,
    mirror: Traffic,
    /// Of the busier registry.
    cpu: f64,
}

/// Copies each of `sets` in turn into one new mirror, and checks every digest.
fn sample(with: Tool, source: &Site, sets: &[&Set], near: Shape) -> Vec<Sample> {
    let (mirror, home) = (Site::new(near), Home::new());
    let pass = |set: &&Set| {
        let cpu = || [source, &mirror].map(|site| site.registry.cpu_time());
        source.link.traffic();
        let (before, (seconds, memory)) = (cpu(), with.copy(set, &mirror, &home));
        let cpu = (cpu()[0] - before[0]).max(cpu()[1] - before[1]);
        for (name, digest) in &set.images {
            assert_eq!(mirror.registry.digest_of(&mirror.registry.name_for(name)), *digest, "{with:?}");
        }
        Sample { seconds, memory, source: source.link.traffic(), mirror: mirror.link.traffic(), cpu }
    };
    sets.iter().map(pass).collect()
}

/// For each pass, the run whose time is the median.
fn typical(runs: &[Vec<Sample>]) -> Vec<Sample> {
    let of_pass = |pass: usize| {
        let seconds = median(runs.iter().map(|run| run[pass].seconds));
        runs.iter().map(|run| run[pass]).find(|sample| sample.seconds == seconds).unwrap()
    };
    (0..runs[0].len()).map(of_pass).collect()
}

fn measure(with: Tool, source: &Site, sets: &[&Set], near: Shape) -> Vec<Sample> {
    typical(&[(); RUNS].map(|()| sample(with, source, sets, near)))
}

/// For each pass, the faster peer's seconds.
fn peers(source: &Site, sets: &[&Set]) -> Vec<f64> {
    let mut best = vec![f64::MAX; sets.len()];
    for peer in [Tool::Crane, Tool::Skopeo] {
        let trials = WIDTHS.map(|width| (peer(width), sample(peer(width), source, sets, NEAR)));
        for (pass, best) in best.iter_mut().enumerate() {
            let (with, first) =
                trials.iter().min_by(|a, b| a.1[pass].seconds.total_cmp(&b.1[pass].seconds)).unwrap();
            let runs: Vec<_> = (1..RUNS)
                .map(|_| sample(*with, source, &sets[..=pass], NEAR))
                .chain([first[..=pass].into()])
                .collect();
            let Sample { seconds, source, .. } = typical(&runs)[pass];
            println!(
                "  pass {pass}, {with:?}: {seconds:.2} s, {} MB in {} requests at the source",
                source.bytes / MB,
                source.requests
            );
            *best = best.min(seconds);
        }
    }
    best
}

/// The least that the source's link allows: a new connection and `trips` requests in turn, and the
/// bytes over `connections`.
fn link_time(shape: Shape, trips: u32, bytes: usize, connections: usize) -> f64 {
    (shape.round_trip * (2 + trips)).as_secs_f64() + bytes as f64 / (shape.rate * connections as f64)
}

fn compare(what: &str, ours: &Sample, link: f64, peer: f64, factor: f64) {
    let Sample { seconds, memory, cpu, source, mirror } = ours;
    let figure = format!(
        "{seconds:.2} s, {:.1}× the peer's {peer:.2} s; limit {:.2} s (link {link:.2}, CPU {cpu:.2}); {memory:.0} MiB; {} and {} requests",
        peer / seconds,
        link.max(*cpu),
        source.requests,
        mirror.requests,
    );
    judge(what, figure, &format!("{factor}×"), peer / seconds >= factor);
}

/// Headers and manifests pass too, so it allows for those.
fn moved(what: &str, ours: &Sample, expected: usize) {
    let [down, up] = [ours.source.bytes, ours.mirror.bytes];
    let figure = format!(
        "{} MB down and {} MB up, of {} MB, in {:.2} s (CPU {:.2})",
        down / MB,
        up / MB,
        expected / MB,
        ours.seconds,
        ours.cpu
    );
    judge(what, figure, "each new byte once", down.max(up) < expected + 2 * MB);
}

pub(crate) fn shared() {
    let (source, families) = (Site::new(FAR), Families::new());
    let first = source.push("app", &families.images());
    let (ours, signed) = [OURS, SIGNED].map(|with| measure(with, &source, &[&first, &first], NEAR)).into();
    let peer = peers(&source, &[&first, &first]);
    compare("first", &ours[0], link_time(FAR, 4, first.bytes(None), 16), peer[0], 3.0);
    moved("first", &ours[0], first.bytes(None));
    judge("first", format!("{:.0} MiB", ours[0].memory), "64 MiB", ours[0].memory <= 64.0);
    compare("unchanged", &ours[1], link_time(FAR, 1, 0, 1), peer[1], 4.0);
    judge(
        "unchanged",
        format!("{} manifest GETs", ours[1].source.manifest_gets),
        "none",
        ours[1].source.manifest_gets == 0,
    );
    println!("with signatures: first {:.2} s, unchanged {:.2} s", signed[0].seconds, signed[1].seconds);

    let later = |stem| {
        let run = |()| {
            let (mirror, home, old) = (Site::new(NEAR), Home::new(), source.push("app", &families.images()));
            OURS.copy(&old, &mirror, &home);
            let new = source.push(stem, &families.images());
            let (_, before) =
                ([&source, &mirror].map(|site| site.link.traffic()), mirror.registry.cpu_time());
            let (seconds, memory) = OURS.copy(&new, &mirror, &home);
            new.images.iter().for_each(|(name, digest)| {
                assert_eq!(mirror.registry.digest_of(&mirror.registry.name_for(name)), *digest)
            });
            let cpu = mirror.registry.cpu_time() - before;
            vec![Sample {
                seconds,
                memory,
                source: source.link.traffic(),
                mirror: mirror.link.traffic(),
                cpu,
            }]
        };
        typical(&[(); RUNS].map(run))[0]
    };
    let tops = source.push("spare", &families.images()).bytes(Some(&first));
    moved("new top layers", &later("app"), tops);
    moved("new images on known bases", &later("other"), tops);
}

pub(crate) fn distinct() {
    let source = Site::new(FAR);
    let set = source
        .push("app", &[(); 40].map(|()| Image::oci(PLATFORM, &[noise(5 * MB), noise(2 * MB), noise(MB)])));
    let (ours, peer) = (measure(OURS, &source, &[&set], NEAR), peers(&source, &[&set]));
    compare("nothing shared", &ours[0], link_time(FAR, 3, set.bytes(None), 16), peer[0], 1.0);
}

pub(crate) fn large() {
    let (slow, open) = (Shape { rate: 25e6, ..FAR }, Shape { round_trip: Duration::ZERO, rate: f64::MAX });
    let source = Site::new(slow);
    let set = source.push("large", &[Image::oci(PLATFORM, &[noise(1 << 30)])]);
    let ours = measure(OURS, &source, &[&set], open)[0];
    // Each spends its time waiting on one connection, so one run of both at once does no harm.
    let [crane, skopeo] = std::thread::scope(|scope| {
        let (source, set) = (&source, &set);
        [Tool::Crane(1), Tool::Skopeo(1)]
            .map(|with| scope.spawn(move || sample(with, source, &[set], open)[0].seconds))
            .map(|run| run.join().unwrap())
    });
    println!("  crane {crane:.2} s, skopeo {skopeo:.2} s");
    compare("one layer", &ours, link_time(slow, 3, 1 << 30, 8), crane.min(skopeo), 3.0);
    judge("one layer", format!("{:.0} MiB", ours.memory), "128 MiB", ours.memory <= 128.0);
}

pub(crate) fn export() {
    let source = Site::new(FAR);
    let set = source.push("app", &Families::new().images());
    let bucket = || {
        let minio = Minio::start();
        (format!("http://{}", Link::to(minio.url.trim_start_matches("http://"), NEAR).host), minio)
    };
    let ours = [(); RUNS].map(|()| {
        let (url, minio) = bucket();
        let (_, before) = (source.link.traffic(), minio.cpu_time());
        let (seconds, memory) = timed(minio.longshore(&format!(
            "export --no-signatures --s3-endpoint {url} --to s3://backups/a {}",
            names(&set)
        )));
        let cpu = minio.cpu_time() - before;
        assert_eq!(minio.longshore("verify s3://backups/a").json(0)["images"], 40);
        vec![Sample { seconds, memory, source: source.link.traffic(), cpu, ..Sample::default() }]
    });
    // Writers of one index.json would lose entries, so each has its own, over shared blobs.
    let skopeo = |width| {
        let ((url, minio), home, began) = (bucket(), Home::new(), Instant::now());
        let at = format!("{}/layout", home.0.path().display());
        std::fs::create_dir(&at).unwrap();
        let lines = set.images.iter().enumerate().map(|(number, (name, _))| {
            format!("{SKOPEO} --dest-shared-blob-dir {at}/blobs docker://{name} oci:{at}/{number}")
        });
        home.run_all(lines, width);
        minio.aws(&format!("--endpoint-url {url} s3 sync --quiet {at} s3://backups/a"));
        let seconds = began.elapsed().as_secs_f64();
        set.images
            .iter()
            .for_each(|(_, digest)| drop(tool(&format!("test -f {at}/blobs/{}", digest.replace(':', "/")))));
        seconds
    };
    let (width, first) =
        WIDTHS.map(|width| (width, skopeo(width))).into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
    println!("  skopeo, {width} at once, and then aws s3 sync");
    let peer = median((1..RUNS).map(|_| skopeo(width)).chain([first]));
    compare("export", &typical(&ours)[0], link_time(FAR, 4, set.bytes(None), 16), peer, 3.0);
}
