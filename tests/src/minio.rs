//! A real MinIO of a test's own, with one bucket, `backups`.

use std::{
    fs::File,
    process::{Command, Stdio},
};

use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{HTTP, Longshore, RUNTIME, eventually, free_port, process::Daemon, run};

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "minio"), ("AWS_SECRET_ACCESS_KEY", "minio-secret")];

pub struct Minio {
    pub url: String,
    process: Daemon,
    folder: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        Self::at("127.0.0.1")
    }

    /// Where pods reach it.
    pub fn on_node() -> Self {
        Self::at(&crate::cluster::node_address())
    }

    fn at(host: &str) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), format!("{host}:{}", free_port()));
        let mut server = Command::new("minio");
        server
            .args(["server", "--quiet", "--address", &address])
            .arg(folder.path().join("data"))
            .env("HOME", folder.path());
        server.envs([
            ("MINIO_ROOT_USER", KEYS[0].1),
            ("MINIO_ROOT_PASSWORD", KEYS[1].1),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        let process =
            server.stdout(Stdio::null()).stderr(File::create(folder.path().join("log")).unwrap()).spawn();
        let minio = Self { url: format!("http://{address}"), process: Daemon(process.unwrap()), folder };
        eventually("MinIO takes a bucket", || {
            std::net::TcpStream::connect(&address).is_ok() && minio.try_aws("s3 mb s3://backups").code == 0
        });
        minio
    }

    pub fn cpu_time(&self) -> f64 {
        self.process.cpu_time()
    }

    fn try_aws(&self, line: &str) -> crate::Output {
        let mut aws = Command::new("aws");
        aws.env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("HOME", self.folder.path())
            .envs(KEYS);
        aws.env("AWS_EC2_METADATA_DISABLED", "true").args([
            "--endpoint-url",
            &self.url,
            "--region",
            "us-east-1",
        ]);
        run(aws.args(line.split_whitespace()), "")
    }

    /// The AWS CLI.
    #[track_caller]
    pub fn aws(&self, line: &str) -> String {
        self.try_aws(line).exits(0).stdout
    }

    pub fn keys(&self, start: &str) -> Vec<String> {
        let listed = self
            .aws(&format!("s3api list-objects-v2 --bucket backups --prefix {start} --query Contents[].Key"));
        serde_json::from_str::<Option<_>>(&listed).unwrap().unwrap_or_default()
    }

    /// Lets anyone read the bucket, as [`Self::read`] needs.
    pub fn publish(&self) {
        let rule = json!({"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::backups/*"});
        self.aws(&format!(
            "s3api put-bucket-policy --bucket backups --policy {}",
            json!({"Version": "2012-10-17", "Statement": [rule]})
        ));
    }

    /// Far quicker than the CLI.
    pub fn read(&self, key: &str) -> Option<Bytes> {
        let get = HTTP.get(format!("{}/backups/{key}", self.url));
        RUNTIME.block_on(async {
            Some(get.send().await.unwrap().error_for_status().ok()?.bytes().await.unwrap())
        })
    }

    /// Multipart uploads that were neither completed nor aborted. MinIO lists them only by key.
    pub fn uploads(&self) -> usize {
        let folders =
            |path| std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        folders(self.folder.path().join("data/.minio.sys/multipart")).flat_map(folders).count()
    }

    /// Named `keys`.
    pub fn secret(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": Value::from_iter(KEYS)})
    }

    /// For an export's spec, with that Secret.
    pub fn storage(&self) -> Value {
        json!({"target": "S3", "s3": {"bucket": "backups", "region": "us-east-1", "endpoint": self.url, "secretName": "keys"}})
    }

    pub fn longshore(&self, line: &str) -> Longshore {
        let mut longshore = crate::longshore(line).env("LONGSHORE_S3_ENDPOINT", &self.url);
        longshore.command.envs(KEYS);
        longshore
    }
}
