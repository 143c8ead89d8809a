//! The processes that are killed, and started again as a kubelet would.

use std::{fs, process::Command};

use longshore_tests::{Daemon, Running, eventually, free_port, kubectl, longshore, run, sandbox};
use serde_json::json;

use crate::{
    audit::MAX_ROLLOUTS,
    world::{BY_RUNNER, World},
};

pub(crate) struct Processes<'a> {
    world: &'a World,
    port: u16,
    scheduler: Option<Running>,
    runner: Option<Running>,
    api_server: Option<Daemon>,
    /// Of those that have ended.
    logs: String,
}

impl<'a> Processes<'a> {
    pub(crate) fn start(world: &'a World) -> Self {
        // Its pods find no node, so that the one runner is ours to kill.
        let spec = json!({"maxReplicas": 1, "tasks": {"hosts": [world.sources[BY_RUNNER].host], "kinds": ["replicate"]},
            "podTemplate": {"spec": {"nodeSelector": {"no": "node"}}}});
        let pool = json!({"apiVersion": "longshore.io/v1alpha1", "kind": "RunnerPool", "metadata": {"name": "soak"}, "spec": spec});
        eventually("the pool is taken", || kubectl("create -f -", &pool.to_string()).code == 0);
        Self {
            world,
            port: free_port(),
            scheduler: None,
            runner: None,
            api_server: None,
            logs: String::new(),
        }
    }

    pub(crate) fn revive(&mut self) {
        let (world, url) = (self.world, format!("http://127.0.0.1:{}", self.port));
        let start = |line: String| {
            longshore(&format!("{line} --log-level debug --timeout 3s"))
                .file(".docker/config.json", &world.logins())
        };
        for process in [&mut self.scheduler, &mut self.runner] {
            self.logs
                .extend(process.take_if(|running| running.peak_memory().is_none()).map(|ended| ended.log()));
        }
        self.scheduler.get_or_insert_with(|| {
            // With a Lease of its own, it need not wait for the last one's to run out.
            let line = format!(
                "run -n {} {} --instance soak-{} --mirror-private --max-rollouts {MAX_ROLLOUTS} \
                 --copy-timeout 15s --refresh 5s --retry-interval 3s --attempts 2 \
                 --runner-url {url} --runner-listen 127.0.0.1:{} --runner-image none.test/runner",
                world.namespace.name,
                world.stack.flags("default"),
                fastrand::u32(..),
                self.port
            );
            start(line).as_role("admin").spawn()
        });
        if self.runner.is_none()
            && let Some(token) = token()
        {
            let line = format!("runner --scheduler {url} --pool default/soak --name soak");
            self.runner = Some(start(line).env("LONGSHORE_TOKEN", &token).spawn());
        }
    }

    pub(crate) fn kill_scheduler(&mut self) {
        self.logs.extend(self.scheduler.take().map(|running| running.log()));
    }

    pub(crate) fn kill_runner(&mut self) {
        self.logs.extend(self.runner.take().map(|running| running.log()));
    }

    /// And builds. The sandbox shows only its own processes.
    pub(crate) fn kill_functions(&self) {
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            if fs::read_to_string(entry.path().join("comm")).is_ok_and(|name| name == "bootstrap\n") {
                kill(entry.file_name().to_str().unwrap());
            }
        }
    }

    /// It comes back with no history, so a watch that resumes is told that it has expired.
    pub(crate) fn restart_api_server(&mut self) {
        let first = || fs::read_to_string(format!("{}/apiserver.pid", sandbox())).unwrap().trim().to_owned();
        let id = self.api_server.as_ref().map_or_else(first, |server| server.0.id().to_string());
        let line = fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap();
        let log = format!("{}/apiserver.log", sandbox());
        kill(&id);
        eventually("the API server has gone", || fs::read_link(format!("/proc/{id}/exe")).is_err());
        let start = || {
            let mut server = Command::new("kube-apiserver");
            server.args(line.split_terminator('\0').skip(1)).current_dir(sandbox());
            Daemon(server.stderr(fs::File::create(&log).unwrap()).spawn().unwrap())
        };
        let server = self.api_server.insert(start());
        eventually("the API server is back", || {
            // It ends if any step of its start fails, and counts on being started again.
            if let Some(status) = server.0.try_wait().unwrap() {
                let said = fs::read_to_string(&log).unwrap();
                let causes: Vec<_> = said.lines().filter(|line| line.starts_with(['E', 'F'])).collect();
                eprintln!("the API server ended with {status}: {:?}", causes.last());
                *server = start();
            }
            kubectl("get --raw /readyz", "").code == 0
        });
    }

    pub(crate) fn logs(&self) -> String {
        let living = self.scheduler.iter().chain(&self.runner).map(Running::log);
        living.fold(self.logs.clone(), |all, log| all + &log)
    }
}

impl Drop for Processes<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}\n{}",
                self.logs(),
                kubectl("get mimg,imagepins,cie,cimg,runnerpools -A", "").stdout
            );
        }
    }
}

/// The pool's, once the scheduler has made it.
pub(crate) fn token() -> Option<String> {
    let found = kubectl("get secret soak-runner -o go-template={{.data.token|base64decode}}", "");
    (found.code == 0).then_some(found.stdout)
}

/// It may have ended by itself.
fn kill(id: &str) {
    run(Command::new("busybox").args(["kill", "-KILL", id]), "");
}
