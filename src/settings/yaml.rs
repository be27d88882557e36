//! YAML documents as settings, so that each value keeps its line.

use rustc_hash::FxHashMap;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::tree::{Setting, Value};
use crate::base::{Origin, Result};

const DEEPEST: usize = 64;
/// Values that anchors and aliases may copy, in one file.
const MOST_COPIED: usize = 1_000_000;

/// A list or table that is still open.
struct Open {
    setting: Setting,
    anchor: usize,
    /// In a table, the key that waits for its value.
    key: Option<(String, Origin)>,
}

fn size(setting: &Setting) -> (usize, usize) {
    let of_setting = 1 + if let Value::Text(text) = &setting.value { text.len() / 64 } else { 0 };
    let inner = setting.entries().iter().map(size);
    inner.fold((of_setting, 0), |(values, depth), (more, deeper)| (values + more, depth.max(deeper + 1)))
}

/// A key whose value is null is left out.
pub fn documents(text: &str, file: &Origin) -> Result<Vec<Setting>> {
    let (mut parser, mut open, mut documents) = (Parser::new_from_str(text), Vec::<Open>::new(), Vec::new());
    let (mut anchors, mut copied) = (FxHashMap::<usize, Setting>::default(), 0);
    loop {
        let (event, marker) = parser.next_token().map_err(|error| {
            let cause = format!("this is not valid YAML: {}", error.info());
            file.line(error.marker().line() as u64).problem(cause, "correct this line; indent with spaces, not tabs")
        })?;
        let origin = file.line(marker.line() as u64);
        let too_much = || {
            let cause =
                format!("it nests more than {DEEPEST} deep, or its aliases stand for over {MOST_COPIED} values");
            origin.problem(cause, "write it out more plainly")
        };
        let is_alias = matches!(event, Event::Alias(_));
        let mut begin =
            |value, anchor| open.push(Open { setting: Setting::new("", value, &origin), anchor, key: None });
        let (done, anchor) = match event {
            Event::StreamEnd => return Ok(documents),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                let is_list = matches!(event, Event::SequenceStart(..));
                begin(if is_list { Value::List(Vec::new()) } else { Value::Table(Vec::new()) }, anchor);
                if open.len() > DEEPEST { return Err(too_much()) } else { continue }
            }
            Event::SequenceEnd | Event::MappingEnd => {
                open.pop().map_or((None, 0), |node| (Some(node.setting), node.anchor))
            }
            Event::Scalar(text, TScalarStyle::Plain, ..) if ["", "~", "null"].contains(&text.as_str()) => (None, 0),
            Event::Scalar(text, _, anchor, _) => (Some(Setting::text("", &text, &origin)), anchor),
            Event::Alias(anchor) => (anchors.get(&anchor).cloned(), 0),
            _ => continue,
        };
        if let Some(setting) = done.as_ref().filter(|_| is_alias || anchor > 0) {
            let (values, depth) = size(setting);
            copied += values;
            if copied > MOST_COPIED || depth + open.len() > DEEPEST {
                return Err(too_much());
            }
            anchors.insert(anchor, setting.clone());
        }
        match open.last_mut() {
            None => documents.extend(done),
            Some(Open { setting: Setting { value: Value::List(items), .. }, .. }) => items.extend(done),
            Some(Open { setting, key, .. }) => match (key.take(), done) {
                (None, name) => *key = Some((name.map_or(Ok(String::new()), |name| name.as_text())?, origin)),
                (Some((key, _)), Some(merged)) if key == "<<" => {
                    let inherited = merged.items().iter().flat_map(Setting::entries).cloned();
                    setting.entries_mut().splice(..0, inherited);
                }
                (Some((key, origin)), value) => {
                    setting.entries_mut().extend(value.map(|value| Setting { key, origin, ..value }))
                }
            },
        }
    }
}
