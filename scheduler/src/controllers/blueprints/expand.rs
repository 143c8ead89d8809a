//! Puts an object's name and fields into a parsed manifest. What is put in is never looked at again.

use serde_json::{Map, Value};

/// Where Kubernetes takes only text: in these maps and lists, and in these fields.
const TEXT_COLLECTIONS: [&str; 9] =
    ["annotations", "args", "command", "data", "labels", "matchLabels", "nodeSelector", "selector", "values"];
const TEXT_FIELDS: [&str; 5] = ["image", "key", "name", "path", "value"];

pub(super) struct Scope<'a> {
    pub placeholder: &'a str,
    pub name: &'a str,
    pub namespace: &'a str,
    pub spec: &'a Value,
}

/// The path in a `${spec.…}` that `text` starts with, and the text after it.
fn field(text: &str) -> Option<(&str, &str)> {
    let is_step =
        |step: &str| !step.is_empty() && step.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    text.strip_prefix("${spec.")?.split_once('}').filter(|(path, _)| path.split('.').all(is_step))
}

impl Scope<'_> {
    /// With a `password`, `%s` and `%%` count too.
    pub(super) fn text(&self, mut rest: &str, password: Option<&str>) -> Result<String, String> {
        let words = [(self.placeholder, self.name), ("${namespace}", self.namespace)];
        let words: Vec<_> = words
            .into_iter()
            .chain(password.into_iter().flat_map(|password| [("%s", password), ("%%", "%")]))
            .collect();
        let mut done = String::new();
        while let Some(next) = rest.chars().next() {
            if let Some((path, after)) = field(rest) {
                let value = self.look_up(path)?;
                done += &value.as_str().map_or_else(|| value.to_string(), Into::into);
                rest = after;
            } else if let Some((word, meaning)) =
                words.iter().find(|(word, _)| !word.is_empty() && rest.starts_with(word))
            {
                done += meaning;
                rest = &rest[word.len()..];
            } else {
                done.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        Ok(done)
    }

    pub(super) fn map(&self, map: &Map<String, Value>, under: &str) -> Result<Value, String> {
        let is_text = |key: &str| TEXT_COLLECTIONS.contains(&under) || TEXT_FIELDS.contains(&key);
        map.iter()
            .map(|(key, value)| Ok((self.text(key, None)?, self.value(value, key, is_text(key))?)))
            .collect()
    }

    /// A value that is nothing but one field keeps that field's type, as a port must.
    fn value(&self, value: &Value, key: &str, is_text: bool) -> Result<Value, String> {
        match value {
            Value::String(text) => match field(text) {
                Some((path, "")) if !is_text => self.look_up(path).cloned(),
                _ => self.text(text, None).map(Value::from),
            },
            Value::Array(items) => {
                items.iter().map(|item| self.value(item, key, TEXT_COLLECTIONS.contains(&key))).collect()
            }
            Value::Object(map) => self.map(map, key),
            other => Ok(other.clone()),
        }
    }

    fn look_up(&self, path: &str) -> Result<&Value, String> {
        let found =
            self.spec.pointer(&format!("/{}", path.replace('.', "/"))).filter(|value| !value.is_null());
        found.ok_or(format!("it has no spec.{path}; set that, or give it a default in the CRD"))
    }
}
