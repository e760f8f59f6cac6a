//! Reads the documents of every file, folder and pipe that `-f PATH...` names.

use std::{
    collections::HashSet,
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Assume, Document, Loaded, Problem, Stamps,
    documents::{MAX_BYTES, parse},
};
use crate::translate::Settings;

/// Of all the files together.
const MAX_TOTAL_BYTES: usize = 128 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "sources")]
pub(crate) struct Sources {
    /// A file of YAML or JSON, a folder of them, or - for standard input. It may be repeated
    #[arg(long = "filename", short = 'f', value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Read the folders within folders too
    #[arg(long, short = 'R')]
    pub recursive: bool,
    /// The namespace of objects that name none [default: default]
    #[arg(long, short, value_parser = parse_namespace)]
    pub namespace: Option<String>,
}

fn parse_namespace(text: &str) -> Result<String, &'static str> {
    let valid = super::admission::is_namespace(text);
    valid.then(|| text.to_owned()).ok_or("must be up to 63 lower-case letters, digits and hyphens")
}

/// Each input that could not be read.
#[derive(Debug, thiserror::Error)]
pub(crate) struct Unreadable {
    pub problems: Vec<Problem>,
    /// Some path could not be opened or had no objects. Otherwise the fault is in what the files say.
    pub is_missing: bool,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot read the manifests")?;
        self.problems.iter().try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

impl Sources {
    pub(crate) fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    pub(crate) fn load(&self, settings: Settings, assume: Assume) -> Result<Loaded, Unreadable> {
        Ok(Loaded::new(self.read()?, self.namespace(), settings, assume))
    }

    /// There is at least one. A file that is named twice is read once.
    pub(crate) fn read(&self) -> Result<Vec<Document>, Unreadable> {
        self.read_stamped().0
    }

    /// Also what will tell that reading again could give something else.
    pub(crate) fn read_stamped(&self) -> (Result<Vec<Document>, Unreadable>, Stamps) {
        let mut reading = Reading { recursive: self.recursive, ..Reading::default() };
        self.paths.iter().for_each(|path| reading.path(path));
        let Reading { documents, mut problems, skipped_folders, mut is_missing, stamps, .. } = reading;
        if documents.is_empty() && problems.is_empty() {
            is_missing = true;
            let hint = if skipped_folders { ": add -R to read the folders within" } else { "" };
            let empty = |path: &PathBuf| Problem::in_file(&name(path), None, format!("has no objects{hint}"));
            problems.extend(self.paths.iter().map(empty));
        }
        let is_whole = !documents.is_empty() && problems.is_empty();
        (if is_whole { Ok(documents) } else { Err(Unreadable { problems, is_missing }) }, stamps)
    }

    pub(crate) fn has_standard_input(&self) -> bool {
        self.paths.iter().any(|path| is_standard_input(path))
    }
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn name(path: &Path) -> Arc<str> {
    if is_standard_input(path) { "(standard input)".into() } else { path.to_string_lossy().into() }
}

#[derive(Default)]
struct Reading {
    recursive: bool,
    /// With links followed, so that a cycle of them ends.
    seen: HashSet<PathBuf>,
    bytes: usize,
    skipped_folders: bool,
    is_missing: bool,
    stamps: Stamps,
    documents: Vec<Document>,
    problems: Vec<Problem>,
}

impl Reading {
    fn path(&mut self, path: &Path) {
        self.stamps.add(path);
        if self.bytes > MAX_TOTAL_BYTES || !self.seen.insert(path.canonicalize().unwrap_or(path.to_owned())) {
            return;
        }
        let read = if is_standard_input(path) {
            self.file(path, io::stdin().lock())
        } else if path.is_dir() {
            self.folder(path)
        } else {
            fs::File::open(path).and_then(|file| self.file(path, file))
        };
        if let Err(error) = read {
            let is_url = path.to_string_lossy().contains("://");
            let cause =
                if is_url { "URLs are not fetched: pipe it to -f -".into() } else { error.to_string() };
            self.problems.push(Problem::in_file(&name(path), None, cause));
            self.is_missing = true;
        }
    }

    /// Hidden entries are an editor's, Git's or the kubelet's.
    fn folder(&mut self, folder: &Path) -> io::Result<()> {
        let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
        entries.sort_by_key(fs::DirEntry::file_name);
        for path in entries.iter().map(fs::DirEntry::path) {
            let is_manifest = path.file_stem().is_some_and(|stem| stem != "kustomization")
                && path
                    .extension()
                    .is_some_and(|it| EXTENSIONS.iter().any(|ours| it.eq_ignore_ascii_case(ours)));
            match path.is_dir() {
                true if self.recursive => self.path(&path),
                true => self.skipped_folders = true,
                // Opening a pipe could wait for ever. A link that leads nowhere is reported.
                false if is_manifest && (path.is_file() || !path.exists()) => self.path(&path),
                false => {}
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, file: impl Read) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.bytes += file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if self.bytes > MAX_TOTAL_BYTES {
            return Err(io::Error::other(format!("takes the input past {} MiB", MAX_TOTAL_BYTES >> 20)));
        }
        match parse(&name(path), &bytes) {
            Ok(documents) => self.documents.extend(documents),
            Err(problem) => self.problems.push(*problem),
        }
        Ok(())
    }
}
