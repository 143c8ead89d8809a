use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use super::{Credential, Keyring, Login, place, without_scheme};
use crate::{Error, ErrorKind, Host, Repository, Result, slots::Slots, text};

const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HELPER_BYTES: u64 = 1 << 20;
/// How long an answer is reused, and so how soon a rotated password is noticed.
const REUSE: Duration = Duration::from_secs(60);
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

/// What a helper said, and when.
type Answer = (Instant, Result<Option<Credential>>);

/// The operator's own Docker config file, whose credential helpers are run.
pub struct DockerConfig {
    path: PathBuf,
    answers: Slots<Host, Option<Answer>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    auths: Option<BTreeMap<String, Login>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

impl DockerConfig {
    /// Uses `$DOCKER_CONFIG/config.json`, or `~/.docker/config.json`. It need not exist.
    pub fn from_env() -> Result<Self> {
        let folder = env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let folder = folder.or_else(|| Some(env::home_dir()?.join(".docker")));
        let path = folder.map(|folder| folder.join("config.json")).unwrap_or_default();
        read(&path)?;
        Ok(Self { path, answers: Slots::default() })
    }

    async fn look_up(&self, host: &Host) -> Result<Option<Credential>> {
        let file = read(&self.path)?;
        let helper = entry(&file.cred_helpers, host).or(file.creds_store.as_ref());
        let stored = entry(&file.auths, host).and_then(Login::credential);
        match helper.filter(|name| !name.is_empty()) {
            None => Ok(stored),
            Some(name) => match ask_helper(name, host).await {
                Err(error) if stored.is_none() => Err(error),
                answer => Ok(answer.ok().flatten().or(stored)),
            },
        }
    }
}

#[async_trait]
impl Keyring for DockerConfig {
    async fn credentials(&self, repository: &Repository) -> Result<Vec<Credential>> {
        let mut slot = self.answers.lock(repository.host().clone()).await;
        let (_, answer) = match slot.take().filter(|(asked, _)| asked.elapsed() < REUSE) {
            Some(recent) => slot.insert(recent),
            None => slot.insert((Instant::now(), self.look_up(repository.host()).await)),
        };
        answer.clone().map(Vec::from_iter)
    }
}

fn read(path: &Path) -> Result<File> {
    let contents = if path.exists() { text::read_file(path)? } else { String::new() };
    if contents.trim().is_empty() {
        return Ok(File::default());
    }
    serde_json::from_str(&contents).map_err(|error| {
        let (path, place) = (path.display(), place(&error));
        Error::invalid(format!("{path} is not a Docker config file ({place}); mend it or set DOCKER_CONFIG"))
    })
}

fn entry<'a, T>(entries: &'a Option<BTreeMap<String, T>>, host: &Host) -> Option<&'a T> {
    let entries = entries.as_ref()?;
    let names_host =
        |key: &str| without_scheme(key).split('/').next()?.parse().ok().filter(|h: &Host| h == host);
    entries
        .get(&host.to_string())
        .or_else(|| entries.iter().find_map(|(key, value)| names_host(key).map(|_| value)))
}

async fn ask_helper(name: &str, host: &Host) -> Result<Option<Credential>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    let program = format!("docker-credential-{name}");
    let server = if host.is_docker_hub() { DOCKER_HUB_KEY.into() } else { host.to_string() };
    let failed = |cause: &str| Error::new(ErrorKind::Denied, format!("`{program} get` for {server} {cause}"));
    let output = tokio::time::timeout(HELPER_TIMEOUT, run(&program, &server)).await;
    let output = output.map_err(|_| failed("timed out; run it by hand to see why"))?.map_err(|error| {
        failed(&format!("failed: {error}; install it, or take it out of Docker's config.json"))
    })?;
    match serde_json::from_str::<Answer>(&output) {
        Ok(answer) if answer.secret.is_empty() => Ok(None),
        Ok(answer) if answer.username == "<token>" => Ok(Some(Credential::IdentityToken(answer.secret))),
        Ok(answer) => Ok(Some(Credential::Basic { username: answer.username, password: answer.secret })),
        Err(_) if output.contains("credentials not found") => Ok(None),
        Err(_) => Err(failed("gave no credentials; run it by hand to see why")),
    }
}

async fn run(program: &str, input: &str) -> std::io::Result<String> {
    let mut command = Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn()?;
    let mut output = String::new();
    if let Some(mut stdin) = child.stdin.take() {
        // A helper may answer without reading, so a closed pipe is no failure.
        stdin.write_all(input.as_bytes()).await.ok();
    }
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_HELPER_BYTES).read_to_string(&mut output).await?;
    }
    child.wait().await?;
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn look_up(contents: &str, host: &str) -> Result<Option<Credential>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        DockerConfig { path: file.path().into(), answers: Slots::default() }.look_up(&host.parse()?).await
    }

    #[tokio::test]
    async fn finds_docker_hub_under_its_old_name() {
        let file = "\u{feff}{\"auths\": {\"https://index.docker.io/v1/\": {\"auth\": \"bWU6YTpi\"}}}";
        let expected = Credential::Basic { username: "me".into(), password: "a:b".into() };
        assert_eq!(look_up(file, "docker.io").await.unwrap(), Some(expected));
        assert_eq!(look_up(file, "quay.io").await.unwrap(), None);
    }

    #[tokio::test]
    async fn a_broken_file_is_never_quoted() {
        let error = look_up(r#"{"auths": {"h.io": "hunter2"}}"#, "h.io").await.unwrap_err().to_string();
        assert!(error.contains("line 1") && !error.contains("hunter2"), "{error}");
    }
}
