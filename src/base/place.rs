//! Where in the cluster an Envoy runs.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

/// The default is an Envoy of which nothing is known.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Place {
    pub zone: Option<Arc<str>>,
    pub node: Option<Arc<str>>,
    /// In proportion, how many of its fleet's pods each zone has. Empty if that is unknown.
    pub fleet: BTreeMap<Arc<str>, u32>,
}
