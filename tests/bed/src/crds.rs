//! The CRDs that a bed can install: a release and channel of Gateway API's, and Berth's own from `crds/`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use futures::future::join_all;
use serde_json::Value;

use crate::{Bed, objects::documents, tools, wait::eventually};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Standard,
    Experimental,
}

/// A set of CRD files.
#[derive(Debug, Clone, Default)]
pub struct Crds(pub(crate) Vec<PathBuf>);

impl Crds {
    /// The release of Gateway API that Berth targets, as in `tests/conformance/go.mod`.
    pub const NEWEST: &str = "v1.7.0";
    pub const RELEASES: [&str; 3] = ["v1.5.1", "v1.6.3", Self::NEWEST];

    pub fn none() -> Self {
        Self::default()
    }

    /// What a bed has unless told otherwise: Berth's, and the newest experimental channel.
    pub fn all() -> Self {
        Self::gateway_api(Self::NEWEST, Channel::Experimental).and(Self::berth())
    }

    pub fn gateway_api(release: &str, channel: Channel) -> Self {
        tools::check_installed();
        let channel = if channel == Channel::Standard { "standard" } else { "experimental" };
        Self::in_directory(&tools::cache().join("gateway-api").join(release).join(channel))
            .without("vap_safeupgrades")
    }

    pub fn berth() -> Self {
        Self::in_directory(&tools::repository().join("crds"))
    }

    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    /// Less the file for a resource, such as `tlsroutes`.
    pub fn without(mut self, resource: &str) -> Self {
        self.0.retain(|file| !file.file_name().is_some_and(|name| name.to_string_lossy().contains(resource)));
        self
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.0
    }

    fn in_directory(directory: &Path) -> Self {
        let entries = fs::read_dir(directory).unwrap_or_else(|error| {
            panic!("cannot read {}: {error}. Run `./dev tools`.", directory.display())
        });
        let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
        files.sort();
        Self(files)
    }
}

impl Bed {
    /// Installs CRDs, or replaces them, and waits until they are served.
    pub async fn install(&self, crds: Crds) {
        let texts = crds.0.iter().map(|file| fs::read_to_string(file).expect("a readable CRD"));
        let definitions: Vec<Value> = texts.flat_map(|text| documents(&text)).collect();
        join_all(definitions.into_iter().map(async |mut definition| {
            drop_descriptions(&mut definition);
            self.apply(&definition).await;
            let name = definition["metadata"]["name"].as_str().expect("a CRD has a name");
            let kind = definition["spec"]["names"]["kind"].as_str().expect("a CRD has a kind");
            self.condition("CustomResourceDefinition", name, "Established", "True").await;
            eventually(&format!("{name} to be served"), async || {
                self.try_list(kind).await.context("listing")
            })
            .await;
        }))
        .await;
    }
}

/// Descriptions are most of a CRD's bytes, and of the time that the API server spends on it.
fn drop_descriptions(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, value| !(name == "description" && value.is_string()));
            fields.values_mut().for_each(drop_descriptions);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_descriptions),
        _ => {}
    }
}
