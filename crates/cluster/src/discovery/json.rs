//! JSON has a reader of its own, because YAML refuses some of it: values one after another, as
//! `jq` prints them, surrogate pairs, and long keys.

use std::{collections::BTreeMap, rc::Rc};

use serde_json::{Deserializer, value::RawValue};

use super::{
    Fault,
    node::{Budget, Content, MAX_DEPTH, Node, too_deep},
};

/// Refuses text with too many values, before any room is made for them.
pub(super) fn weigh(text: &str) -> Result<(), Fault> {
    // Each value or key has one of these next to it. Lines count too, since each is remembered.
    let values = text.bytes().filter(|byte| b",:[{".contains(byte)).count();
    Budget::default().spend(values.max(text.lines().count()), 1)
}

pub(super) fn read(text: &str) -> Result<Vec<Rc<Node>>, Fault> {
    let lines = text.split('\n').map(|line| line.as_ptr().addr()).collect::<Vec<_>>();
    let invalid = |error: serde_json::Error| (error.line(), format!("this is not JSON: {error}"));
    Deserializer::from_str(text).into_iter().map(|value| node(value.map_err(invalid)?, &lines, 0)).collect()
}

/// `value` is a slice of the file, so its address among those of the `lines` gives its line.
fn node(value: &RawValue, lines: &[usize], depth: usize) -> Result<Rc<Node>, Fault> {
    let text = value.get();
    let line = lines.partition_point(|start| *start <= text.as_ptr().addr());
    let invalid = |error: serde_json::Error| (line, format!("this is not JSON: {error}"));
    let child = |value| node(value, lines, depth + 1);
    let content = match text.as_bytes() {
        _ if depth > MAX_DEPTH => return Err(too_deep(line)),
        [b'{', ..] => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(invalid)?;
            Content::Map(
                fields
                    .into_iter()
                    .map(|(key, value)| Ok((key, child(value)?)))
                    .collect::<Result<_, Fault>>()?,
            )
        }
        [b'[', ..] => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
            Content::List(items.into_iter().map(child).collect::<Result<_, _>>()?)
        }
        b"null" => Content::Null,
        _ => Content::Text(serde_json::from_str(text).unwrap_or_else(|_| text.into())),
    };
    Node::new(line, content)
}
