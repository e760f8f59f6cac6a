//! Keeps the last port records seen, and the ports in quarantine, on disk in sled.
//!
//! In a cluster it is disposable. A miss never means that a port is free, so every fault here is logged and
//! survived. Format 1 has these keys:
//!
//! | key | value |
//! |---|---|
//! | `format` | `1` |
//! | `record/NAMESPACE/NAME` | the record's text, which names its own format |
//! | `released/` and a [`Slot`] as JSON | a [`Released`](super::Released) as JSON |

use std::{
    fs, io, panic,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use tracing::{error, info, warn};

use super::{Memo, Slot};

const FORMAT_KEY: &str = "format";
const FORMAT: &str = "1";
const RECORD: &str = "record/";
const RELEASED: &str = "released/";
const MEMORY_BYTES: u64 = 2 << 20;
const MOST_IN_BATCH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CacheError {
    #[error("{0}")]
    Unusable(io::Error),
    #[error("it is in format {0:?}, and this release reads format {FORMAT}")]
    Format(String),
    #[error("it is corrupt: {0}")]
    Corrupt(String),
}

impl From<sled::Error> for CacheError {
    fn from(error: sled::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        match error {
            // Among these is the lock of another process, whose data must be left alone.
            sled::Error::Io(error) if !matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) => {
                Self::Unusable(error)
            }
            other => Self::Corrupt(other.to_string()),
        }
    }
}

/// Writes on a thread of its own, so that a slow disk delays nothing. Dropping it waits for the writes.
pub struct Cache {
    writer: Option<(mpsc::Sender<Vec<Memo>>, thread::JoinHandle<()>)>,
}

impl Cache {
    /// Opens the cache and returns what it holds. One that cannot be used holds and keeps nothing.
    pub fn open(directory: &Path) -> (Self, Vec<Memo>) {
        match Self::try_open(directory) {
            Ok((cache, memos)) => {
                info!(directory = %directory.display(), entries = memos.len(), "opened the port cache");
                (cache, memos)
            }
            Err(error) => {
                warn!(
                    directory = %directory.display(),
                    %error,
                    "cannot use the port cache, so running without one: ports stay where they are, but a restart \
                     forgets which are in quarantine; set --cache-dir to a writable directory of this replica's own"
                );
                (Self { writer: None }, Vec::new())
            }
        }
    }

    /// For a caller that has no other record of the ports.
    pub(crate) fn try_open(directory: &Path) -> Result<(Self, Vec<Memo>), CacheError> {
        let path = directory.join("ports");
        let (database, memos) = match load(&path) {
            Err(error @ CacheError::Corrupt(_)) => {
                let aside = move_aside(&path).map_err(CacheError::Unusable)?;
                warn!(%error, moved_to = %aside.display(), "starting with an empty port cache");
                load(&path)?
            }
            other => other?,
        };
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name("port-cache".into()).spawn(move || {
            // The replica does not end for this, since the same file could make sled panic after each restart.
            if panic::catch_unwind(panic::AssertUnwindSafe(|| write_all(&database, &receiver))).is_err() {
                error!("the thread that writes the port cache died; ports stay where they are");
            }
        });
        Ok((Self { writer: Some((sender, thread.map_err(CacheError::Unusable)?)) }, memos))
    }

    pub fn store(&self, memos: Vec<Memo>) {
        if let Some((sender, _)) = self.writer.as_ref().filter(|_| !memos.is_empty()) {
            // The thread ends early only by a panic in sled, which has been logged.
            let _ = sender.send(memos);
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

/// Keeps the latest corrupt cache for inspection, and no earlier one, so that they cannot fill the disk.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_extension("corrupt");
    if aside.exists() {
        fs::remove_dir_all(&aside)?;
    }
    fs::rename(path, &aside)?;
    Ok(aside)
}

fn load(path: &Path) -> Result<(sled::Db, Vec<Memo>), CacheError> {
    let attempt = || {
        let database =
            sled::Config::new().path(path).cache_capacity(MEMORY_BYTES).flush_every_ms(None).open()?;
        if let Some(format) = database.get(FORMAT_KEY)?.filter(|format| **format != *FORMAT.as_bytes()) {
            return Err(CacheError::Format(String::from_utf8_lossy(&format).into_owned()));
        }
        database.insert(FORMAT_KEY, FORMAT)?;
        database.flush()?;
        let mut memos = Vec::new();
        for entry in database.iter() {
            let (key, value) = entry?;
            if key != FORMAT_KEY.as_bytes() {
                let unreadable = || CacheError::Corrupt(format!("entry {:?}", String::from_utf8_lossy(&key)));
                memos.push(decode(&key, &value).ok_or_else(unreadable)?);
            }
        }
        Ok((database, memos))
    };
    // sled asserts on some kinds of damage instead of returning an error.
    panic::catch_unwind(attempt).unwrap_or_else(|_| Err(CacheError::Corrupt("sled could not read it".into())))
}

fn decode(key: &[u8], value: &[u8]) -> Option<Memo> {
    let (key, value) = (str::from_utf8(key).ok()?, str::from_utf8(value).ok()?);
    if let Some(gateway) = key.strip_prefix(RECORD) {
        return Some(Memo::Record(gateway.parse().ok()?, Some(value.parse().ok()?)));
    }
    let slot: Slot = serde_json::from_str(key.strip_prefix(RELEASED)?).ok()?;
    Some(Memo::Released(slot, Some(serde_json::from_str(value).ok()?)))
}

fn encode(memo: Memo) -> (String, Option<String>) {
    match memo {
        Memo::Record(gateway, record) => {
            (format!("{RECORD}{gateway}"), record.map(|record| record.to_string()))
        }
        Memo::Released(slot, released) => (
            format!("{RELEASED}{}", serde_json::json!(slot)),
            released.map(|released| serde_json::json!(released).to_string()),
        ),
    }
}

/// Atomic unless there are very many, as at a start: sled frees none of the pages that it replaces within a batch.
fn write(database: &sled::Db, memos: Vec<Memo>) -> sled::Result<()> {
    if memos.len() > MOST_IN_BATCH {
        return memos.into_iter().try_for_each(|memo| write(database, vec![memo]));
    }
    let mut batch = sled::Batch::default();
    for memo in memos {
        match encode(memo) {
            (key, Some(value)) => batch.insert(key.as_bytes(), value.as_bytes()),
            (key, None) => batch.remove(key.as_bytes()),
        }
    }
    database.apply_batch(batch)
}

fn write_all(database: &sled::Db, receiver: &mpsc::Receiver<Vec<Memo>>) {
    let mut failing = false;
    while let Ok(first) = receiver.recv() {
        let mut waiting = [first].into_iter().chain(receiver.try_iter());
        let result = waiting.try_for_each(|memos| write(database, memos)).and_then(|()| database.flush());
        if let (Err(error), false) = (&result, failing) {
            warn!(%error, "cannot write the port cache; ports stay where they are");
        }
        failing = result.is_err();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::key::{ListenerPort, Transport},
        ports::Released,
    };

    const RECORD_TEXT: &str = "v1 controller=c class=berth TCP/80=berth:0,12345,granted";

    fn memos() -> Vec<Memo> {
        let gateway: crate::base::key::ObjectKey = "team-a/web".parse().unwrap();
        let slot = Slot { fleet: "berth:0".parse().unwrap(), transport: Transport::Udp, port: 10053 };
        let released = Released { gateway: gateway.clone(), listener: ListenerPort::udp(53), at: 1700 };
        vec![Memo::Record(gateway, Some(RECORD_TEXT.parse().unwrap())), Memo::Released(slot, Some(released))]
    }

    /// sled's background threads hold the lock for a moment after the database is dropped.
    fn reopen(directory: &Path) -> (Cache, Vec<Memo>) {
        for _ in 0..1000 {
            match Cache::try_open(directory) {
                Err(CacheError::Unusable(_)) => thread::sleep(std::time::Duration::from_millis(10)),
                other => return other.unwrap(),
            }
        }
        panic!("the cache stayed locked");
    }

    fn filled() -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        Cache::open(directory.path()).0.store(memos());
        directory
    }

    #[test]
    fn entries_of_format_1_are_read_and_written_unchanged() {
        let stored = [
            ("record/team-a/web", RECORD_TEXT),
            (
                r#"released/{"fleet":"berth:0","port":10053,"transport":"UDP"}"#,
                r#"{"at":1700,"gateway":"team-a/web","listener":"UDP/53"}"#,
            ),
        ];
        for ((key, value), memo) in stored.into_iter().zip(memos()) {
            assert_eq!(decode(key.as_bytes(), value.as_bytes()), Some(memo.clone()));
            assert_eq!(encode(memo), (key.to_owned(), Some(value.to_owned())));
        }
    }

    #[test]
    fn what_was_stored_and_not_deleted_is_there_after_a_restart() {
        let directory = filled();
        let (cache, held) = reopen(directory.path());
        assert_eq!(held, memos());
        cache.store(vec![Memo::Record("team-a/web".parse().unwrap(), None)]);
        drop(cache);
        assert_eq!(reopen(directory.path()).1, memos()[1..]);
    }

    #[test]
    fn the_record_of_a_move_keeps_both_placements_across_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        let text =
            format!("{} other=berth,berth:1,switching TCP/80=23456,granted", RECORD_TEXT.replace("v1", "v2"));
        let moving = vec![Memo::Record("a/web".parse().unwrap(), Some(text.parse().unwrap()))];
        Cache::open(directory.path()).0.store(moving.clone());
        assert_eq!(reopen(directory.path()).1, moving);
    }

    #[test]
    fn more_than_a_batch_holds_is_all_stored() {
        let directory = tempfile::tempdir().unwrap();
        let record = |at| Memo::Record(format!("a/{at:04}").parse().unwrap(), RECORD_TEXT.parse().ok());
        let many: Vec<_> = (0..=MOST_IN_BATCH).map(record).collect();
        Cache::open(directory.path()).0.store(many.clone());
        assert_eq!(reopen(directory.path()).1, many);
    }

    #[test]
    fn a_corrupt_cache_is_moved_aside_and_a_new_one_works() {
        let directory = filled();
        fs::write(directory.path().join("ports/snap.00000000FFFFFFFF"), "").unwrap();
        let (cache, held) = reopen(directory.path());
        assert_eq!(held, []);
        assert!(directory.path().join("ports.corrupt/db").exists());
        cache.store(memos());
        drop(cache);
        assert_eq!(reopen(directory.path()).1, memos());
    }

    #[test]
    fn a_cache_that_another_process_has_open_is_left_alone() {
        let directory = filled();
        let first = reopen(directory.path());
        assert!(matches!(Cache::try_open(directory.path()), Err(CacheError::Unusable(_))));
        drop(first);
        assert_eq!(reopen(directory.path()).1, memos());
    }

    #[test]
    fn a_cache_of_a_later_format_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let database = sled::open(directory.path().join("ports")).unwrap();
        database.insert(FORMAT_KEY, "2").unwrap();
        database.flush().unwrap();
        drop(database);
        let unlocked = |_| {
            thread::sleep(std::time::Duration::from_millis(10));
            Cache::try_open(directory.path()).err().filter(|error| !matches!(error, CacheError::Unusable(_)))
        };
        assert!(matches!((0..1000).find_map(unlocked), Some(CacheError::Format(format)) if format == "2"));
        assert!(!directory.path().join("ports.corrupt").exists());
    }
}
