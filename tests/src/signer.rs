use std::process::Command;

use tempfile::TempDir;

use crate::{Output, run};

/// A key pair, and tools that run beside it and contact no transparency log.
pub struct Signer(TempDir);

impl Signer {
    pub fn generate() -> Self {
        let signer = Self(TempDir::new().unwrap());
        signer.run("cosign generate-key-pair").exits(0);
        signer
    }

    pub fn run(&self, line: &str) -> Output {
        let words: Vec<_> = line.split_whitespace().collect();
        run(
            Command::new(words[0])
                .args(&words[1..])
                .current_dir(&self.0)
                .env("HOME", self.0.path())
                .env("COSIGN_PASSWORD", ""),
            "",
        )
    }

    pub fn sign(&self, image: &str) {
        let offline = "--tlog-upload=false --use-signing-config=false --new-bundle-format=false";
        self.run(&format!("cosign sign --yes --key cosign.key {offline} {image}")).exits(0);
    }

    pub fn verifies(&self, image: &str) -> bool {
        self.run(&format!(
            "cosign verify --key cosign.pub --insecure-ignore-tlog --new-bundle-format=false {image}"
        ))
        .code
            == 0
    }
}
