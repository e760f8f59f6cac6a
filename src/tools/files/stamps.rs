//! Polls paths to see whether any has changed.
//!
//! Polling is the one way that also sees a link being swapped, as the kubelet does, and edits to a mounted
//! folder.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// The inode, the size and the time of the last change. A folder's changes when its entries do.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Stamps(Vec<(PathBuf, Stamp)>);

impl Stamps {
    /// Before it is read, so that no edit falls between.
    pub(super) fn add(&mut self, path: &Path) {
        let stamp = fs::metadata(path).ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
        self.0.push((path.to_owned(), stamp));
    }

    /// Of the same paths, now.
    pub(crate) fn again(&self) -> Self {
        let mut now = Self::default();
        self.0.iter().for_each(|(path, _)| now.add(path));
        now
    }
}
