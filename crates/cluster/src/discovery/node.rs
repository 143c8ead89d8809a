//! A document as written: untyped, and with the line of each value.

use std::{collections::BTreeMap, rc::Rc};

use super::Fault;

pub(super) const MAX_DEPTH: usize = 200;
/// For a whole file. Keys count, and an alias counts as what it stands for.
const MAX_VALUES: usize = 10_000_000;
/// So much text counts as one more value, which takes about as much memory.
const VALUE_BYTES: usize = 64;

/// The values that a file has had so far. They are counted before room is made for them.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    pub(super) fn spend(&mut self, values: usize, line: usize) -> Result<(), Fault> {
        self.0 = self.0.saturating_add(values);
        if self.0 > MAX_VALUES {
            return Err((
                line,
                format!("the file expands to over {MAX_VALUES} values; split it, or use fewer aliases"),
            ));
        }
        Ok(())
    }
}

fn weight(text: &str) -> usize {
    1 + text.len() / VALUE_BYTES
}

pub(super) struct Node {
    pub line: usize,
    pub content: Content,
    /// What it costs a [`Budget`].
    pub values: usize,
    depth: usize,
}

pub(super) enum Content {
    Null,
    /// Numbers and booleans too: no field that we read is one.
    Text(String),
    List(Vec<Rc<Node>>),
    Map(BTreeMap<String, Rc<Node>>),
}

pub(super) fn too_deep(line: usize) -> Fault {
    (line, format!("values nest over {MAX_DEPTH} deep; flatten them"))
}

impl Node {
    /// Refuses a node that could not be walked in a bounded stack.
    pub(super) fn new(line: usize, content: Content) -> Result<Rc<Self>, Fault> {
        let own = match &content {
            Content::Text(text) => weight(text),
            Content::Map(fields) => 1 + fields.keys().map(|key| weight(key)).sum::<usize>(),
            Content::Null | Content::List(_) => 1,
        };
        let mut node = Self { line, content, depth: 0, values: 0 };
        (node.depth, node.values) =
            node.children().fold((0, own), |(depth, values): (usize, usize), child| {
                (depth.max(child.depth + 1), values.saturating_add(child.values))
            });
        if node.depth > MAX_DEPTH { Err(too_deep(line)) } else { Ok(Rc::new(node)) }
    }

    /// Follows a JSON pointer through maps.
    pub(super) fn at(&self, pointer: &str) -> Option<&Self> {
        pointer.split('/').skip(1).try_fold(self, |node, key| node.fields()?.get(key).map(Rc::as_ref))
    }

    pub(super) fn text_at(&self, pointer: &str) -> Option<&str> {
        if let Content::Text(text) = &self.at(pointer)?.content { Some(text) } else { None }
    }

    pub(super) fn fields(&self) -> Option<&BTreeMap<String, Rc<Self>>> {
        if let Content::Map(fields) = &self.content { Some(fields) } else { None }
    }

    pub(super) fn items(&self) -> &[Rc<Self>] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub(super) fn children(&self) -> impl Iterator<Item = &Rc<Self>> {
        self.items().iter().chain(self.fields().into_iter().flat_map(BTreeMap::values))
    }
}
