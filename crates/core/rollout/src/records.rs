//! Keeps each model's record where all replicas find it. A write succeeds only if nobody has written since
//! its read: in a folder by a lock, and in a bucket by the store's own conditional writes.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, Result};
use infermux_store::objects::{self, Revision};

use crate::content::stable_hash;
use crate::place::{Place, file_name};
use crate::record::Record;

const MAX_BYTES: u64 = 4 << 20;
const MAX_TRIES: u64 = 8;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Records {
    place: Place,
    /// Holds the last that was read of each record, for a start at which `place` does not answer.
    copies: Option<PathBuf>,
    has_conditional_writes: AtomicBool,
}

/// How often a replica turns to a record. A store charges for each request.
pub(crate) struct Pace {
    pub read_when_idle: Duration,
    pub read_in_trial: Duration,
    pub share_evidence: Duration,
}

/// A record as it was read.
struct Stored {
    bytes: Vec<u8>,
    revision: Option<Revision>,
}

impl Records {
    /// From `--state` and `--rollout-state`. `None` with neither.
    pub fn new(state: Option<&Path>, shared: Option<&Path>) -> Result<Option<Self>> {
        // The hyphens keep these apart from services' folders, which have Python's names.
        let (place, copies) = match (shared, state) {
            (Some(shared), state) => {
                let place = Place::of(shared)?;
                let folder = format!("rollout-copies/{:016x}", stable_hash(place.to_string().as_bytes()));
                (place, state.map(|state| state.join(folder)))
            }
            (None, Some(state)) => (Place::Folder(state.join("rollout-records")), None),
            (None, None) => return Ok(None),
        };
        Ok(Some(Self { place, copies, has_conditional_writes: AtomicBool::new(false) }))
    }

    pub fn check_outside(&self, repositories: &[PathBuf]) -> Result<()> {
        let copies = self.copies.clone().map(Place::Folder);
        let mut places = [&self.place].into_iter().chain(&copies);
        places.try_for_each(|place| place.check_outside(repositories, "the place for rollouts' records"))
    }

    pub fn pace(&self) -> Pace {
        let millis =
            if matches!(self.place, Place::Store(_)) { [15_000, 1000, 3000] } else { [1000, 200, 400] };
        let [read_when_idle, read_in_trial, share_evidence] = millis.map(Duration::from_millis);
        Pace { read_when_idle, read_in_trial, share_evidence }
    }

    /// Reads the record, and writes what `change` makes of it if that differs. `change` runs again if another
    /// replica wrote first. It fails with [`Code::Aborted`] if that goes on happening.
    pub fn update(
        &self,
        model: &str,
        change: impl Fn(Option<Record>) -> Option<Record>,
    ) -> Result<Option<Record>> {
        let file = self.place.join(&name_for(model));
        let failed = |verb: &str, error: Error| {
            let message = format!("cannot {verb} the rollout's record {file}: {}", error.message());
            Error::new(Code::Unavailable, message).with_any_hint(error.hint())
        };
        for attempt in 1..=MAX_TRIES {
            let stored = read(&file).map_err(|error| failed("read", error))?;
            let old = stored.as_ref().map(|stored| Record::parse(&stored.bytes)).transpose();
            let old = old.map_err(|cause| failed("read", Error::invalid(cause)))?;
            let Some(new) = change(old.clone()).filter(|new| Some(new) != old.as_ref()) else {
                return Ok(old);
            };
            if self.write_if(&file, to_json(&new)?, stored).map_err(|error| failed("write", error))? {
                return Ok(Some(new));
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(..10 << attempt.min(5))));
        }
        Err(Error::new(Code::Aborted, "other replicas keep changing the rollout's record")
            .with_hint("try again"))
    }

    pub fn last_known(&self, model: &str) -> Option<Record> {
        Record::parse(&read_file(&self.copies.as_ref()?.join(name_for(model))).ok()??).ok()
    }

    pub fn remember(&self, model: &str, record: &Record) {
        let Some((folder, json)) = self.copies.as_ref().zip(to_json(record).ok()) else { return };
        if let Err(error) = replace_if(&folder.join(name_for(model)), &json, |_| true) {
            tracing::warn!(%model, %error, "cannot keep a copy of the rollout's record in --state");
        }
    }

    fn write_if(&self, file: &Place, json: Vec<u8>, stored: Option<Stored>) -> Result<bool> {
        match file {
            Place::Folder(path) => {
                let expected = stored.map(|stored| stored.bytes);
                replace_if(path, &json, |present| present == expected).map_err(from_io)
            }
            Place::Store(url) => {
                self.check_conditional_writes()?;
                objects::write_if(url, json.into(), stored.and_then(|stored| stored.revision))
            }
        }
    }

    /// Some S3 servers ignore a write's condition, and then a rejection could be overwritten.
    fn check_conditional_writes(&self) -> Result<()> {
        let probe = self.place.join("conditional-write-test").to_string();
        let create = || objects::write_if(&probe, "infermux\n".into(), None);
        if !self.has_conditional_writes.load(Relaxed) && create()? && create()? {
            return Err(Error::invalid("the store ignores the conditions of writes")
                .with_hint("upgrade it, or keep the records in a shared folder"));
        }
        self.has_conditional_writes.store(true, Relaxed);
        Ok(())
    }
}

fn name_for(model: &str) -> String {
    format!("{}.json", file_name(model))
}

fn to_json(record: &Record) -> Result<Vec<u8>> {
    serde_json::to_vec(record).map_err(|error| Error::internal(error.to_string()))
}

fn from_io(error: io::Error) -> Error {
    Error::internal(error.to_string())
}

fn read(file: &Place) -> Result<Option<Stored>> {
    Ok(match file {
        Place::Folder(path) => {
            read_file(path).map_err(from_io)?.map(|bytes| Stored { bytes, revision: None })
        }
        Place::Store(url) => objects::read(url, MAX_BYTES)?
            .map(|(bytes, revision)| Stored { bytes: bytes.to_vec(), revision: Some(revision) }),
    })
}

fn read_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(|_| Some(bytes)),
    }
}

/// Readers take no lock, so the file is replaced whole.
fn replace_if(path: &Path, bytes: &[u8], is_expected: impl Fn(Option<Vec<u8>>) -> bool) -> io::Result<bool> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let (lock, began) = (File::create(path.with_extension("lock"))?, Instant::now());
    while let Err(error) = lock.try_lock() {
        if !matches!(error, TryLockError::WouldBlock) || began.elapsed() > LOCK_TIMEOUT {
            return Err(io::Error::other(error));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    if !is_expected(read_file(path)?) {
        return Ok(false);
    }
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder)?.sync_all().map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Identity;

    #[test]
    fn no_replicas_write_is_lost() {
        let folder = tempfile::tempdir().unwrap();
        let replica = || Records::new(Some(folder.path()), None).unwrap().unwrap();
        let count = |record: Option<Record>| {
            let mut record =
                record.unwrap_or_else(|| Record::seeded(Identity { version: 1, content: "a".into() }));
            record.step += 1;
            Some(record)
        };
        let write_ten = || (0..10).filter(|_| replica().update("../m", count).is_ok()).count() as u64;
        let written: u64 = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(write_ten)).map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert!(written >= 10);
        assert_eq!(replica().update("../m", |record| record).unwrap().unwrap().step, written);
        assert!(folder.path().join("rollout-records/..%2Fm.json").is_file());
    }
}
