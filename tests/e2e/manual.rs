//! The examples in `docs/policies/`, so that the tests apply what the pages show.

use berth_testbed::{Value, repository};

/// Every manifest in a page's `yaml` blocks.
pub(crate) fn examples(page: &str) -> Vec<Value> {
    let path = repository().join("docs/policies").join(page);
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{page}: {error}"));
    let blocks = text.split("```yaml\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0));
    let parse = |block| serde_saphyr::from_multiple(block).unwrap_or_else(|error| panic!("{page}: {error}"));
    blocks.flat_map(parse).collect()
}

/// The manifest called `name`, put in a namespace.
pub(crate) fn example(page: &str, name: &str, namespace: &str) -> Value {
    let found = examples(page).into_iter().find(|example| example["metadata"]["name"] == name);
    let mut example = found.unwrap_or_else(|| panic!("{page} has no example called {name}"));
    example["metadata"]["namespace"] = namespace.into();
    example
}
