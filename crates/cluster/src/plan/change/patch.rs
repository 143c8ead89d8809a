//! A change, in the terms of the API server.

use serde_json::{Value, json};

use super::Change;
use crate::workload::marks;

impl Change {
    /// Pointers into the workload, each with the value that its pods are to have.
    pub(crate) fn fields(&self) -> Vec<(String, Option<Value>)> {
        let secrets = self.secrets.iter().map(|names| {
            let list = names.iter().map(|name| json!({"name": name})).collect();
            (
                format!("{}/spec/imagePullSecrets", self.workload.kind.template()),
                (!names.is_empty()).then_some(list),
            )
        });
        self.edits
            .iter()
            .map(|edit| (edit.pointer.clone(), Some(json!(edit.to))))
            .chain(secrets)
            .chain(self.restart.clone().map(|(pointer, value)| (pointer, Some(value))))
            .collect()
    }

    /// As a JSON patch.
    pub(crate) fn patch(&self) -> Value {
        let record = self.record.iter().map(|record| {
            (marks::RECORD, record.as_ref().and_then(|record| serde_json::to_string(record).ok()))
        });
        let annotations = self.annotations.clone().into_iter().chain(record);
        let mut steps = Vec::from_iter(self.guard.clone());
        steps.extend((!self.annotated).then(|| set("/metadata/annotations", json!({}))));
        for (path, value) in
            annotations.map(|(key, text)| (pointer(key), text.map(Value::from))).chain(self.fields())
        {
            // Removing a key that is not there is an error, so it is added first.
            let removal = value.is_none().then(|| json!({"op": "remove", "path": path}));
            steps.extend([set(&path, value.unwrap_or(json!("")))].into_iter().chain(removal));
        }
        steps.into()
    }
}

pub(super) fn set(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

pub(super) fn pointer(annotation: &str) -> String {
    format!("/metadata/annotations/{}", annotation.replace('/', "~1"))
}
