//! The `hosts.toml` that sends containerd's pulls here.

use std::{
    collections::BTreeSet,
    fmt,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::Context;
use longshore_oci::Host;
use serde::Serialize;
use serde_json::json;

use super::Names;
use crate::cli::Serve;

const MARK: &str = "# Written by longshore serve.\n";
/// Output may end up in a log, so it never has the real one.
const PLACEHOLDER: &str = "BASE64-OF-USERNAME:PASSWORD";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hosts {
    url: String,
    registries: BTreeSet<Host>,
    hosts_toml: String,
    /// Set if clients must log in.
    #[serde(skip)]
    username: Option<String>,
}

impl Hosts {
    pub(super) fn new(url: String, names: &Names, options: &Serve, has_login: bool) -> Self {
        // A JSON string is a TOML string too.
        let (table, mut lines) = (format!("host.{}", json!(url)), Vec::new());
        lines.extend([format!("[{table}]"), r#"  capabilities = ["pull", "resolve"]"#.into()]);
        if let Some(path) = options.tls_cert.as_ref().and_then(|path| std::path::absolute(path).ok()) {
            let key = if options.hosts_dir.is_some() { "ca" } else { "# ca" };
            lines.push(format!("  {key} = {}", json!(path.to_string_lossy())));
        }
        if has_login {
            lines.extend([
                format!("  [{table}.header]"),
                format!(r#"    authorization = "Basic {PLACEHOLDER}""#),
            ]);
        }
        let username = has_login.then(|| options.username.clone());
        Self { url, registries: names.hosts(), hosts_toml: lines.join("\n") + "\n", username }
    }

    pub(super) fn write(&self, folder: &Path, login: Option<&str>) -> anyhow::Result<()> {
        let text = MARK.to_owned() + &self.hosts_toml.replace(PLACEHOLDER, login.unwrap_or_default());
        for host in &self.registries {
            let folder = folder.join(host.to_string());
            replace(&folder, &text)
                .with_context(|| format!("cannot write {}/hosts.toml", folder.display()))?;
        }
        Ok(())
    }
}

/// A file that someone else wrote is kept beside the new one.
fn replace(folder: &Path, text: &str) -> io::Result<()> {
    let [path, draft, kept] =
        ["hosts.toml", "hosts.toml.new", "hosts.toml.before-longshore"].map(|name| folder.join(name));
    fs::create_dir_all(folder)?;
    if fs::read(&path).is_ok_and(|old| !old.starts_with(MARK.as_bytes())) {
        fs::copy(&path, &kept)?;
        tracing::info!("the earlier {} is now {}", path.display(), kept.display());
    }
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)?
        .write_all(text.as_bytes())?;
    fs::rename(draft, path)
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(username) = &self.username {
            writeln!(f, "# After Basic, put the base64 of {}.", json!(format!("{username}:YOUR-PASSWORD")))?;
        }
        writeln!(f, "# On each node, save this as:")?;
        self.registries
            .iter()
            .try_for_each(|host| writeln!(f, "#   /etc/containerd/certs.d/{host}/hosts.toml"))?;
        f.write_str(&self.hosts_toml)
    }
}
