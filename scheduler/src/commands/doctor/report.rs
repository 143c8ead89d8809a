use std::fmt;

use longshore_oci::text::printable;
use serde::Serialize;

const NAMED: usize = 5;

#[derive(Serialize)]
pub(super) struct Report {
    pub checks: Vec<Check>,
}

#[derive(Clone, Serialize)]
pub(super) struct Check {
    name: &'static str,
    result: Finding,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Finding {
    Ok,
    Warning,
    Failed,
}

impl Check {
    pub(super) fn ok(name: &'static str, message: impl ToString) -> Self {
        Self { name, result: Finding::Ok, message: message.to_string(), fix: None }
    }

    pub(super) fn warning(name: &'static str, message: impl ToString, fix: impl ToString) -> Self {
        Self { result: Finding::Warning, fix: Some(fix.to_string()), ..Self::ok(name, message) }
    }

    pub(super) fn failed(name: &'static str, message: impl ToString, fix: impl ToString) -> Self {
        Self { result: Finding::Failed, ..Self::warning(name, message, fix) }
    }
}

/// The first few, and how many more.
pub(super) fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(NAMED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

impl Report {
    pub(super) fn has_failed(&self) -> bool {
        self.checks.iter().any(|check| check.result == Finding::Failed)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, result, message, fix } in &self.checks {
            let result = match result {
                Finding::Ok => "ok",
                Finding::Warning => "warning",
                Finding::Failed => "FAILED",
            };
            writeln!(f, "{result:9}{name:13}{}", printable(message))?;
            fix.iter().try_for_each(|fix| writeln!(f, "{:22}Fix: {fix}", ""))?;
        }
        Ok(())
    }
}
