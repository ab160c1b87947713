//! A model's rolling files. Before each new one, the oldest are deleted to keep all under the size limit.
//!
//! A file on a disk grows as lines come. An object cannot, so its lines wait in memory until it is complete.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use infermux_model::{Error, Result};
use infermux_store::objects;

use super::{Counts, Sample};
use crate::place::{Place, file_name};
use crate::settings::CaptureSettings;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_FILES: usize = 10_000;
const OLDEST_OPEN_FILE: Duration = Duration::from_secs(3600);
const OLDEST_UNSENT_OBJECT: Duration = Duration::from_secs(30);
const PREFIX: &str = "capture-";
const SUFFIX: &str = ".jsonl";

pub(super) struct Files<'a> {
    model: &'a str,
    place: Place,
    max_bytes: u64,
    counts: &'a Counts,
    /// Tells this process's files from those of other replicas.
    writer: u32,
    files_begun: u64,
    open: Option<File>,
    /// When the present file got its first line, and how many bytes it has with those in `unwritten`.
    began: Instant,
    bytes: u64,
    unwritten: Vec<u8>,
    unwritten_lines: u64,
    fault: Option<Error>,
}

impl<'a> Files<'a> {
    pub fn new(model: &'a str, settings: &CaptureSettings, counts: &'a Counts) -> Self {
        Self {
            model,
            place: settings.to.join(&file_name(model)),
            max_bytes: settings.max_bytes,
            counts,
            writer: fastrand::u32(..),
            files_begun: 0,
            open: None,
            began: Instant::now(),
            bytes: 0,
            unwritten: Vec::new(),
            unwritten_lines: 0,
            fault: None,
        }
    }

    fn file_limit(&self) -> u64 {
        (self.max_bytes / 4).min(MAX_FILE_BYTES)
    }

    pub fn push(&mut self, line: &[u8]) {
        let length = line.len() as u64;
        if length > self.file_limit() {
            self.counts.dropped.fetch_add(1, Relaxed);
            return;
        }
        if self.bytes + length > self.file_limit() {
            self.flush(true);
        }
        if self.bytes == 0 {
            self.began = Instant::now();
        }
        self.unwritten.extend_from_slice(line);
        (self.bytes, self.unwritten_lines) = (self.bytes + length, self.unwritten_lines + 1);
    }

    /// Writes what is due, and with `ends_file` everything.
    pub fn flush(&mut self, ends_file: bool) {
        let is_store = matches!(self.place, Place::Store(_));
        let oldest = if is_store { OLDEST_UNSENT_OBJECT } else { OLDEST_OPEN_FILE };
        let mut ends_file = ends_file || self.began.elapsed() >= oldest;
        if self.unwritten_lines > 0 && (ends_file || !is_store) {
            let (bytes, lines) =
                (std::mem::take(&mut self.unwritten), std::mem::take(&mut self.unwritten_lines));
            let fault = self.write(bytes).err();
            let count = if fault.is_none() { &self.counts.written } else { &self.counts.dropped };
            count.fetch_add(lines, Relaxed);
            if let Some(error) = fault.as_ref().filter(|_| fault != self.fault) {
                tracing::error!(model = %self.model, to = %self.place, %error, "capture: dropping samples");
            }
            ends_file |= fault.is_some();
            self.fault = fault;
        }
        if ends_file {
            (self.open, self.bytes) = (None, 0);
        }
    }

    fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        match self.place.clone() {
            Place::Folder(folder) => {
                self.append(&folder, &bytes).map_err(|error| Error::internal(error.to_string()))
            }
            Place::Store(url) => {
                for name in self.surplus(objects::list(&url)?) {
                    objects::delete(&format!("{url}/{name}"))?;
                }
                objects::write(&format!("{url}/{}", self.next_name()), bytes.into())
            }
        }
    }

    fn append(&mut self, folder: &Path, bytes: &[u8]) -> io::Result<()> {
        // An operator, or another replica that made room, may have deleted it.
        let open = self.open.take().filter(|file| file.metadata().is_ok_and(|it| it.nlink() > 0));
        let mut file = open.map_or_else(|| self.create(folder), Ok)?;
        let whole = file.metadata()?.len();
        if let Err(error) = file.write_all(bytes) {
            // A full disk must not leave half a line.
            return file.set_len(whole).and(Err(error));
        }
        self.open = Some(file);
        Ok(())
    }

    fn create(&mut self, folder: &Path) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let describe =
            |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len()));
        for name in self.surplus(fs::read_dir(folder)?.flatten().filter_map(describe).collect()) {
            match fs::remove_file(folder.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        OpenOptions::new().append(true).create_new(true).mode(0o600).open(folder.join(self.next_name()))
    }

    /// The files to delete to make room for a whole new one. Only those with names like ours count.
    fn surplus(&self, mut files: Vec<(String, u64)>) -> Vec<String> {
        files.retain(|(name, _)| name.starts_with(PREFIX) && name.ends_with(SUFFIX) && !name.contains('/'));
        files.sort_unstable_by(|a, b| b.cmp(a));
        let mut total = self.file_limit();
        let fitting = files.iter().take(MAX_FILES - 1).take_while(|(_, bytes)| {
            total = total.saturating_add(*bytes);
            total <= self.max_bytes
        });
        let kept = fitting.count();
        files.into_iter().skip(kept).map(|(name, _)| name).collect()
    }

    /// Names sort by time.
    fn next_name(&mut self) -> String {
        self.files_begun += 1;
        let time = Sample::time_now().replace(['-', ':'], "");
        format!("{PREFIX}{time}-{:08x}-{:06}{SUFFIX}", self.writer, self.files_begun)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_lines_are_kept_within_the_limit_and_other_files_are_left() {
        let (folder, counts) = (tempfile::tempdir().unwrap(), Counts::default());
        let settings =
            CaptureSettings { to: Place::Folder(folder.path().into()), share: 1.0, max_bytes: 1000 };
        let own = folder.path().join("m");
        fs::create_dir(&own).unwrap();
        fs::write(own.join("a-golden.jsonl"), "").unwrap();
        let kept = || {
            let mut paths: Vec<_> = fs::read_dir(&own).unwrap().map(|entry| entry.unwrap().path()).collect();
            paths.sort();
            paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect::<String>()
        };
        let mut files = Files::new("m", &settings, &counts);
        for number in 0..300 {
            files.push(format!("{number:09}\n").as_bytes());
            files.flush(false);
            assert!(kept().len() <= 1000);
        }
        files.push(&[b'x'; 251]);
        assert_eq!(kept(), (200..300).map(|number| format!("{number:09}\n")).collect::<Vec<_>>().concat());
        assert_eq!((counts.written.load(Relaxed), counts.dropped.load(Relaxed)), (300, 1));
        assert!(own.join("a-golden.jsonl").exists());
    }
}
