//! Cuts the deepest parts out of a YAML or JSON text, so that one deep object does not cost the others in its file.

use serde_saphyr::granit_parser::{Event, Parser, options};

/// So far above the deepest spec that Berth uses, even within a `List`, that one which was cut is always refused.
pub(super) const CUT_DEPTH: usize = 72;
/// What the API server takes, and a `List` around it.
const MAX_DEPTH: usize = 10_002;

/// Every line keeps its number. `None` if the text is not YAML, or is deeper than any object can be.
pub(super) fn cut(text: &str) -> Option<String> {
    let options =
        options! { flow_nesting_limit: MAX_DEPTH, block_nesting_limit: MAX_DEPTH, emit_comments: false };
    // `text[..copied]` has been dealt with, and the collection that is being left out begins at `start`.
    let (mut kept, mut copied, mut start, mut depth) = (String::new(), 0, 0, 0);
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.ok()?;
        match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                depth += 1;
                if depth == CUT_DEPTH {
                    start = span.start.byte_offset()?;
                }
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                if depth == CUT_DEPTH {
                    // The end of a block has no text, and is placed where the next thing begins.
                    let is_flow = text.get(start..)?.starts_with(['{', '[']);
                    let end = if is_flow { span.end } else { span.start }.byte_offset()?;
                    let removed = text.get(start..end)?.trim_end();
                    kept += text.get(copied..start)?;
                    kept += &blank(removed, is_flow);
                    copied = start + removed.len();
                }
                depth -= 1;
            }
            _ => {}
        }
    }
    Some(kept + text.get(copied..)?)
}

/// A block becomes null. A flow collection becomes an empty one that ends in the same column.
fn blank(collection: &str, is_flow: bool) -> String {
    let lines = "\n".repeat(collection.matches('\n').count());
    let column = collection.rsplit_once('\n').map_or(0, |(_, last)| last.len().saturating_sub(1));
    if is_flow { format!("{{{lines}{}}}", " ".repeat(column)) } else { lines }
}
