//! Parses a YAML or JSON file into objects, and keeps the line of every field.
//!
//! Scalars are read as kubectl reads them, by YAML 1.1: `no` is a boolean and `0644` is octal.

use std::{fmt, sync::Arc};

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{
    Error, MessageFormatter, Spanned, UserMessageFormatter, budget::BudgetBreach, granit_parser::ErrorKind,
};

use super::{
    Problem,
    depth::{CUT_DEPTH, cut},
    origin::{Lines, Origin},
    problem::clipped,
};
use crate::base::json;

/// Of one file.
pub(super) const MAX_BYTES: usize = 32 << 20;
const MAX_DEPTH: usize = CUT_DEPTH + 4;
const MAX_NODES: usize = 2_000_000;
/// How many values a file's aliases may stand for together.
const MAX_REPEATED: usize = 100_000;

#[derive(Debug, Clone)]
pub struct Document {
    pub value: Value,
    pub origin: Origin,
}

/// Empty documents are left out, and a `List` gives its items.
pub fn parse(file: &Arc<str>, bytes: &[u8]) -> Result<Vec<Document>, Box<Problem>> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem::in_file(file, None, format!("is larger than {} MiB", MAX_BYTES >> 20)).into());
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.find(char::REPLACEMENT_CHARACTER).map(|at| newlines(&text[..at]) + 1);
        return Err(Problem::in_file(file, line, "is not text in UTF-8").into());
    }
    let options = || {
        serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_nodes: MAX_NODES,
                max_events: 4 * MAX_NODES,
                max_documents: MAX_NODES,
                max_total_scalar_bytes: MAX_BYTES,
                max_aliases: MAX_REPEATED,
                max_merge_keys: MAX_REPEATED,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_REPEATED },
            legacy_octal_numbers: true,
            emit_comments: false,
            // It would quote the file, and the file may hold a key.
            with_snippet: false,
        }
    };
    let (list, text) = match json_stream(&text) {
        Some(list) => (true, list.into()),
        None => (false, text),
    };
    let read = |text: &str| serde_saphyr::from_multiple_with_options(text, options()).map_err(Box::new);
    let roots: Vec<Spanned<Node>> = read(&text)
        .or_else(|error| is_too_deep(&error).then(|| cut(&text)).flatten().map_or(Err(error), |it| read(&it)))
        .map_err(|error| unreadable(file, &text, &error))?;
    let mut documents = Vec::new();
    for Node(value, lines) in roots.into_iter().map(Node::located) {
        match value {
            Value::Array(items) if list => flatten_all(file, items, lines, &mut documents),
            value => flatten(file, value, lines, &mut documents),
        }
    }
    Ok(documents)
}

fn newlines(text: &str) -> u32 {
    text.bytes().filter(|byte| *byte == b'\n').count() as u32
}

/// JSON objects one after another, as jq prints them, are not YAML. This makes a list of them, on the same lines.
fn json_stream(text: &str) -> Option<String> {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut pieces = Vec::new();
    while text[objects.byte_offset()..].trim_start().starts_with('{') {
        let start = objects.byte_offset();
        objects.next()?.ok()?;
        pieces.push(&text[start..objects.byte_offset()]);
    }
    (pieces.len() > 1 && objects.next().is_none()).then(|| format!("[{}]", pieces.join(",")))
}

fn is_too_deep(error: &Error) -> bool {
    // The scanner reads ahead of the budget, and has a higher limit of its own.
    let by_scanner = |msg: &str| msg == ErrorKind::RecursionLimitExceeded.to_string();
    matches!(error.budget_breach(), Some(BudgetBreach::Depth { .. }))
        || matches!(error.original_error(), Error::ExternalMessage { msg, .. } if by_scanner(msg))
}

fn unreadable(file: &Arc<str>, text: &str, error: &Error) -> Problem {
    let line = error.location().map(|location| location.line() as u32).filter(|line| *line > 0);
    let templated =
        line.and_then(|line| text.lines().nth(line as usize - 1)).is_some_and(|it| it.contains("{{"));
    let message = match (error.original_error(), error.budget_breach()) {
        _ if is_too_deep(error) => "is nested too deep".to_owned(),
        (_, Some(BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. })) => {
            format!("has more than {MAX_NODES} values")
        }
        (Error::AliasReplayLimitExceeded { .. } | Error::AliasReplayStackDepthExceeded { .. }, _)
        | (_, Some(_)) => {
            format!("its aliases stand for more than {MAX_REPEATED} values or {} MiB", MAX_BYTES >> 20)
        }
        _ if templated => "is a template and not YAML: render it first, as with `helm template`".to_owned(),
        (cause, None) => {
            format!("is not valid YAML: {}", clipped(&UserMessageFormatter.format_message(cause)))
        }
    };
    Problem::in_file(file, line, message)
}

/// The items of a list of one kind, such as a `ServiceList`, need not repeat their kind.
fn flatten(file: &Arc<str>, mut value: Value, lines: Lines, documents: &mut Vec<Document>) {
    let of = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let (Some(kind), Some(items)) = (of, value.get_mut("items").filter(|it| it.is_array() || it.is_null()))
    else {
        return documents.push(Document { value, origin: Origin { file: file.clone(), lines } });
    };
    let Value::Array(mut items) = items.take() else { return };
    for item in items.iter_mut().filter_map(Value::as_object_mut).filter(|_| !kind.is_empty()) {
        item.entry("kind").or_insert_with(|| kind.as_str().into());
        item.entry("apiVersion").or_insert_with(|| value["apiVersion"].clone());
    }
    let lines = lines.inner.into_iter().find(|(name, _)| &**name == "items").unwrap_or_default().1;
    flatten_all(file, items, lines, documents);
}

fn flatten_all(file: &Arc<str>, items: Vec<Value>, lines: Lines, documents: &mut Vec<Document>) {
    for (item, (_, lines)) in items.into_iter().zip(lines.inner) {
        flatten(file, item, lines, documents);
    }
}

struct Node(Value, Lines);

impl Node {
    fn located(spanned: Spanned<Self>) -> Self {
        let Self(value, lines) = spanned.value;
        Self(value, Lines { line: spanned.referenced.line() as u32, ..lines })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node(value.into(), Lines::default()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_str(&str));

    /// kubectl sends `80.0` as `80`.
    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        let whole = value as i64;
        Ok(Node(if whole as f64 == value { whole.into() } else { value.into() }, Lines::default()))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node(Value::Null, Lines::default()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Node, A::Error> {
        let (mut items, mut inner) = (Vec::new(), Vec::new());
        while let Some(Node(item, lines)) = sequence.next_element()?.map(Node::located) {
            items.push(item);
            inner.push((Box::default(), lines));
        }
        Ok(Node(items.into(), Lines { line: 0, inner }))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let (mut fields, mut inner) = (Map::new(), Vec::new());
        while let Some((name, Node(value, lines))) = map.next_entry::<Spanned<String>, Node>()? {
            inner.push((name.value.as_str().into(), Lines { line: name.defined.line() as u32, ..lines }));
            fields.insert(json::harmless_name(name.value), value);
        }
        Ok(Node(fields.into(), Lines { line: 0, inner }))
    }
}
