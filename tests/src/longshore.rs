//! The real binary, run as a user would.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Output, eventually, kubectl, process::Daemon, run, tool};

pub struct Longshore {
    pub command: Command,
    home: TempDir,
}

/// Cargo puts it beside a benchmark, and one folder above a test.
pub fn binary() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let mut candidates = own.ancestors().skip(1).take(2).map(|folder| folder.join("longshore"));
    candidates.find(|path| path.is_file()).expect("longshore is not built; use make test")
}

/// With `line`'s words as arguments, and none of this machine's logins, proxies or clusters.
pub fn longshore(line: &str) -> Longshore {
    let (mut command, home) = (Command::new(binary()), TempDir::new().unwrap());
    command.args(line.split_whitespace()).env_clear().env("HOME", home.path()).current_dir(home.path());
    command.env("PATH", format!("{}:/usr/bin:/bin", home.path().display()));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.envs(std::env::var("SANDBOX_DIR").map(|sandbox| ("KUBECONFIG", format!("{sandbox}/kubeconfig"))));
    Longshore { command, home }
}

impl Longshore {
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// The same command, for another build.
    pub fn by(mut self, program: &Path) -> Self {
        let (old, mut command) = (&self.command, Command::new(program));
        let variables = old.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command.args(old.get_args()).env_clear().envs(variables).current_dir(self.home.path());
        self.command = command;
        self
    }

    /// The same command, allowed only so many open files.
    pub fn with_open_files(mut self, limit: usize) -> Self {
        let (old, mut command) = (&self.command, Command::new("/bin/sh"));
        let variables = old.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#)]).arg(old.get_program());
        command.args(old.get_args()).env_clear().envs(variables).current_dir(self.home.path());
        self.command = command;
        self
    }

    /// Writes an executable file into its home folder, which is its working folder and on its PATH.
    pub fn file(self, name: &str, content: &str) -> Self {
        let path = self.home.path().join(name);
        // Written by another process: a file that this one had open could not be run by a child.
        run(Command::new("install").args(["-D", "/dev/stdin"]).arg(path), content).exits(0);
        self
    }

    pub fn feed(mut self, input: &str) -> Output {
        run(&mut self.command, input)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        self.feed("").exits(code)
    }

    pub fn spawn(mut self) -> Running {
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(self.home.path().join(name)).unwrap());
        Running {
            process: Daemon(self.command.stdout(stdout).stderr(stderr).spawn().unwrap()),
            home: self.home,
        }
    }

    /// Its `-o json` result.
    #[track_caller]
    pub fn json(self, code: i32) -> Value {
        self.env("LONGSHORE_OUTPUT", "json").exits(code).json()
    }
}

/// In the background, until this is dropped.
pub struct Running {
    process: Daemon,
    home: TempDir,
}

impl Running {
    pub fn stdout(&self) -> String {
        fs::read_to_string(self.home.path().join("stdout")).unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("stderr")).unwrap()
    }

    /// Sends SIGTERM, and returns the exit code.
    pub fn stop(&mut self) -> Option<i32> {
        self.signal("TERM");
        self.wait()
    }

    pub fn signal(&self, name: &str) {
        tool(&format!("busybox kill -{name} {}", self.process.0.id()));
    }

    /// Returns the exit code.
    pub fn wait(&mut self) -> Option<i32> {
        self.process.0.wait().unwrap().code()
    }

    /// The bytes that it has read from files and sockets, which can be asked until it is waited for.
    pub fn bytes_read(&self) -> u64 {
        let counts = fs::read_to_string(format!("/proc/{}/io", self.process.0.id())).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap()
    }

    pub fn cpu_time(&self) -> f64 {
        self.process.cpu_time()
    }

    /// The most MiB that it has had resident, or `None` once it has ended.
    pub fn peak_memory(&self) -> Option<u64> {
        self.mib_in_status("VmHWM:")
    }

    /// The MiB that are resident now, apart from its code. How much of a debug build's code
    /// is resident depends on the page cache.
    pub fn data_memory(&self) -> Option<u64> {
        self.mib_in_status("RssAnon:")
    }

    fn mib_in_status(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).ok()?;
        Some(status.split_once(field)?.1.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
    }
}

/// `longshore run`. A cluster has one scheduler, so tests that need it take turns.
pub struct Scheduler {
    running: Option<Running>,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Scheduler {
    fn in_turn() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // An earlier test's exports would wait for their scheduler, and the next would take them up.
        let names = || {
            kubectl("get cie -A --no-headers -o custom-columns=:metadata.namespace,:metadata.name", "").stdout
        };
        eventually("no export is left", || {
            kubectl("delete cie -A --all --wait=false", "");
            let release = |name| {
                kubectl(
                    &format!(r#"patch cie -n {name} --type merge -p {{"metadata":{{"finalizers":null}}}}"#),
                    "",
                )
            };
            names().lines().map(release).count() == 0
        });
        kubectl("delete blueprints --all", "");
        Self { running: None, _turn: Some(turn) }
    }

    /// Waits for its turn, installs the CRDs, and leaves no record from an earlier test.
    pub fn reserve() -> Self {
        let scheduler = Self::in_turn();
        kubectl("apply -f -", &longshore("crds").exits(0).stdout).exits(0);
        eventually("the CRDs are served", || {
            kubectl("delete mirroredimages,imagepins -A --all --wait=false", "").code == 0
        });
        scheduler
    }

    /// The same, for one that brings its own.
    pub(crate) fn without_crds() -> Self {
        let scheduler = Self::in_turn();
        kubectl("delete --ignore-not-found -f -", &longshore("crds").exits(0).stdout).exits(0);
        scheduler
    }

    /// For a cluster of the test's own.
    pub fn elsewhere() -> Self {
        Self { running: None, _turn: None }
    }

    pub fn start(&mut self, options: &str) {
        self.start_with(options, |run| run);
    }

    pub fn start_with(&mut self, options: &str, prepare: impl FnOnce(Longshore) -> Longshore) {
        self.kill();
        // With a Lease of its own, it need not wait for that of one that was killed to run out.
        let instance = format!("test-{:08x}", fastrand::u32(..));
        self.running =
            Some(prepare(longshore(&format!("run {options}")).env("LONGSHORE_INSTANCE", &instance)).spawn());
        eventually("the scheduler starts", || self.log().contains("leading"));
    }

    pub fn kill(&mut self) {
        self.running = None;
    }

    /// Sends SIGTERM, and returns the exit code.
    pub fn stop(&mut self) -> Option<i32> {
        self.running.take().unwrap().stop()
    }

    pub fn log(&self) -> String {
        self.running.iter().map(Running::log).collect()
    }

    pub fn records(&self) -> Vec<Value> {
        kubectl("get mirroredimages -o json", "").exits(0).json()["items"].as_array().unwrap().clone()
    }

    /// Waits until the record for `source` has this reason in its Ready condition.
    #[track_caller]
    pub fn reaches(&self, source: &str, state: &str) -> Value {
        let mut found = None;
        eventually(&format!("{source} is {state}"), || {
            let there = |record: &Value| {
                record["spec"]["source"] == source && record["status"]["conditions"][0]["reason"] == state
            };
            found = self.records().into_iter().find(there);
            found.is_some()
        });
        found.unwrap()
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.log(), kubectl("get mimg,cie,cimg -A -o yaml", "").stdout);
        }
    }
}
