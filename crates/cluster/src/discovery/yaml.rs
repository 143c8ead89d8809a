//! Builds documents from the parser's events. A serde reader would lose the lines.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use granit_parser::{Event, Parser, ScalarStyle};

use super::{
    Fault,
    node::{Budget, Content, MAX_DEPTH, Node, too_deep},
};

/// A list or map whose end has not come yet.
struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    children: Vec<Rc<Node>>,
}

/// Hands over each document as it ends, so that only one is in memory.
pub(super) fn read(text: &str, mut each: impl FnMut(&Node) -> Result<(), Fault>) -> Result<(), Fault> {
    // The parser numbers each definition, so a redefined anchor is a new one.
    let mut anchors = HashMap::new();
    let (mut open, mut budget) = (Vec::<Open>::new(), Budget::default());
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|error| (error.marker().line(), format!("this is not YAML: {}", error.info())))?;
        let line = span.start.line();
        let is_end = matches!(event, Event::SequenceEnd | Event::MappingEnd);
        let (node, anchor) = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() > MAX_DEPTH => {
                return Err(too_deep(line));
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                open.push(Open {
                    line,
                    anchor,
                    is_map: matches!(event, Event::MappingStart(..)),
                    children: Vec::new(),
                });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { line, anchor, is_map, children }) = open.pop() else { continue };
                (Node::new(line, if is_map { map(&children) } else { Content::List(children) })?, anchor)
            }
            Event::Scalar(text, style, anchor, tag) => {
                let null = style == ScalarStyle::Plain
                    && tag.is_none()
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (
                    Node::new(line, if null { Content::Null } else { Content::Text(text.into_owned()) })?,
                    anchor,
                )
            }
            Event::Alias(anchor) => (
                anchors
                    .get(&anchor)
                    .cloned()
                    .ok_or((line, "an alias is inside its own anchor".to_owned()))?,
                0,
            ),
            Event::DocumentEnd => {
                anchors.clear();
                continue;
            }
            _ => continue,
        };
        // What a list or map holds has been counted already.
        budget.spend(if is_end { 1 } else { node.values }, line)?;
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => each(&node)?,
        }
    }
    Ok(())
}

/// A map's own keys beat merged ones, and an earlier merged map beats a later.
fn map(children: &[Rc<Node>]) -> Content {
    let (mut fields, mut merged) = (BTreeMap::new(), Vec::new());
    for [key, value] in children.as_chunks().0 {
        match key.text_at("") {
            Some("<<") => {
                merged.extend([value].into_iter().chain(value.items()).filter_map(|node| node.fields()))
            }
            Some(key) => drop(fields.insert(key.to_owned(), value.clone())),
            None => {}
        }
    }
    for (key, value) in merged.into_iter().flatten() {
        fields.entry(key.clone()).or_insert_with(|| value.clone());
    }
    Content::Map(fields)
}
