//! Reads the annotations of one Ingress, and reports those that nothing has read.

use std::collections::{BTreeMap, BTreeSet};

use super::controller::Controller;
use crate::{
    base::key::ObjectKey,
    tools::{files::Problem, migrate::input::Source},
};

pub(super) const PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// Those of an older release, and of F5's controller for nginx, which is another program.
const OTHER_PREFIXES: [&str; 3] = ["ingress.kubernetes.io/", "nginx.org/", "nginx.com/"];

/// These size nginx's own buffers and connections.
const TUNING: &str = "client-body-buffer-size proxy-buffering proxy-buffer-size proxy-buffers-number \
    proxy-busy-buffers-size proxy-max-temp-file-size proxy-request-buffering enable-rewrite-log http2-push-preload \
    auth-keepalive auth-keepalive-requests auth-keepalive-timeout auth-keepalive-share-vars";
/// One that has any of these in its name may refuse requests.
const GUARD_WORDS: [&str; 7] = ["auth", "snippet", "security", "owasp", "source-range", "jwt", "protect"];

/// How much is closed, because a guard cannot be carried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Closed {
    #[default]
    Nothing,
    Paths,
    /// Other Ingresses' paths too.
    Hosts,
}

pub(super) struct Annotations<'a> {
    /// `None` where only the controller's defaults are read.
    source: Option<&'a Source>,
    controller: &'a Controller<'a>,
    /// Without the prefix.
    own: BTreeMap<&'a str, &'a str>,
    read: BTreeSet<&'a str>,
    pub closed: Closed,
    pub problems: Vec<Problem>,
}

/// The object that `NAME` or `NAMESPACE/NAME` means, unless it is in another namespace.
pub(super) fn local_key(written: &str, namespace: &str) -> Option<ObjectKey> {
    let key: ObjectKey = written.parse().ok()?;
    (key.namespace.is_empty() || *key.namespace == *namespace).then(|| ObjectKey::new(namespace, key.name))
}

pub(super) fn is_among(words: &str, name: &str) -> bool {
    words.split_whitespace().any(|word| word == name)
}

/// Every annotation of an object, with its whole name.
pub(super) fn of(source: &Source) -> impl Iterator<Item = (&str, &str)> {
    let all = source.value["metadata"]["annotations"].as_object().into_iter().flatten();
    all.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?.trim())))
}

impl<'a> Annotations<'a> {
    pub(super) fn new(source: Option<&'a Source>, controller: &'a Controller<'a>) -> Self {
        let own = source
            .into_iter()
            .flat_map(of)
            .filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?, value)));
        let own = own.filter(|(_, value)| !value.is_empty()).collect();
        Self { source, controller, own, read: BTreeSet::new(), closed: Closed::Nothing, problems: Vec::new() }
    }

    /// The Ingress's own value.
    pub(super) fn own(&mut self, name: &str) -> Option<&'a str> {
        let (name, value) = self.own.get_key_value(name)?;
        self.read.insert(name);
        Some(value)
    }

    /// The Ingress's value, or else the controller's.
    pub(super) fn text(&mut self, name: &str) -> Option<&'a str> {
        self.own(name).or_else(|| self.controller.inherited(name))
    }

    pub(super) fn list(&mut self, name: &str) -> Option<Vec<&'a str>> {
        Some(split(self.text(name)?))
    }

    pub(super) fn flag(&mut self, name: &str) -> Option<bool> {
        self.parsed(name, "true or false", parse_flag)
    }

    pub(super) fn number(&mut self, name: &str) -> Option<u32> {
        self.parsed(name, "a whole number", |text| text.parse().ok())
    }

    /// As in nginx, a value that cannot be read leaves the default in force.
    pub(super) fn parsed<T>(
        &mut self,
        name: &str,
        form: &str,
        parse: impl Fn(&'a str) -> Option<T>,
    ) -> Option<T> {
        let value = parse(self.text(name)?);
        if value.is_none() {
            self.lose(name, &format!("must be {form}"));
        }
        value
    }

    /// Takes as read those whose names start in this way, which do nothing without another annotation.
    pub(super) fn skip(&mut self, start: &str) {
        self.read.extend(self.own.keys().filter(|name| name.starts_with(start)));
    }

    /// Reports an annotation, if the Ingress or the controller has it.
    pub(super) fn lose(&mut self, name: &str, cause: &str) {
        let problem = self.problem(name, cause);
        self.problems.extend(problem);
    }

    pub(super) fn note(&mut self, name: &str, message: &str) {
        let problem = self.problem(name, message);
        self.problems.extend(problem.map(Problem::into_note));
    }

    pub(super) fn close(&mut self, what: Closed, name: &str, cause: &str) {
        self.closed = self.closed.max(what);
        let effect = match what {
            Closed::Hosts => "Every path of this Ingress's hosts is closed",
            Closed::Paths | Closed::Nothing => "This Ingress's paths are closed",
        };
        self.lose(name, &format!("{cause}. {effect}"));
    }

    fn problem(&mut self, name: &str, message: &str) -> Option<Problem> {
        match self.own(name) {
            Some(_) => Some(self.source?.error(&format!("metadata.annotations.{PREFIX}{name}"), message)),
            None => self.controller.problem(name, message),
        }
    }

    pub(super) fn report_unread(&mut self) {
        const UNCARRIED: &str = "Berth has nothing like it";
        let is_guard = |name: &str| GUARD_WORDS.iter().any(|word| name.contains(word));
        let unread: Vec<_> = self.own.keys().copied().filter(|name| !self.read.contains(name)).collect();
        for name in unread {
            match name {
                _ if is_among(TUNING, name) => self.note(name, "tunes nginx itself, and is left out"),
                _ if is_guard(name) => self.close(Closed::Paths, name, UNCARRIED),
                _ => self.lose(name, UNCARRIED),
            }
        }
        let Some(source) = self.source else { return };
        for (name, _) in of(source).filter(|(name, _)| OTHER_PREFIXES.iter().any(|it| name.starts_with(it))) {
            let mut message = format!("is not under {PREFIX}, and is not carried");
            if is_guard(name) {
                self.closed = self.closed.max(Closed::Paths);
                message += ". This Ingress's paths are closed";
            }
            self.problems.push(source.error(&format!("metadata.annotations.{name}"), message));
        }
    }
}

pub(super) fn split(list: &str) -> Vec<&str> {
    let mut seen = BTreeSet::new();
    list.split(',').map(str::trim).filter(|item| !item.is_empty() && seen.insert(*item)).collect()
}

/// The spellings that Go reads.
pub(super) fn parse_flag(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Some(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Some(false),
        _ => None,
    }
}
