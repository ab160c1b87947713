//! Downloads objects into the cache, many at once and large ones in parts, and checks each.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use infermux_model::{Code, Error, Result};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::cache::{Cache, Draft, object_name};
use crate::checksum::Checksum;
use crate::faults;
use crate::source::{FOLDER_MARK, Item, Source};

pub const FILES_AT_ONCE: usize = 8;
const REQUESTS_AT_ONCE: usize = 16;
const PART_BYTES: u64 = 16 << 20;
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);
/// A response that delivers less in twice its store's read timeout counts as stalled.
const LEAST_PROGRESS: u64 = 16 << 10;
/// A try that delivered this much is not counted as a retry, so that a poor link still finishes.
const GOOD_PROGRESS: u64 = 1 << 20;
/// How long a draft that someone else holds may stay unwritten before we download the object too.
const STALLED_DRAFT_TIMEOUT: Duration = Duration::from_secs(10);

static REQUESTS: Semaphore = Semaphore::const_new(REQUESTS_AT_ONCE);
/// Draws nothing unless standard error is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub struct Download {
    /// What is being fetched, for the log.
    pub url: String,
    /// The bucket that the keys belong to.
    pub place: String,
    pub source: Arc<dyn Source>,
    pub cache: Arc<Cache>,
    pub verifies: bool,
}

/// What an answer said of its whole object.
struct Described {
    checksum: Option<Checksum>,
    is_gzipped: bool,
}

impl Download {
    /// Puts each object at its destination, and returns whether any had to be downloaded.
    pub async fn all(&self, files: Vec<(PathBuf, Item)>) -> Result<bool> {
        let missing =
            block_in_place(|| self.place_cached(files)).map_err(|error| self.cache.fault(&error))?;
        if missing.is_empty() {
            return Ok(false);
        }
        let needs: Vec<_> = missing.iter().map(|(_, item)| (self.name(item), item.bytes)).collect();
        block_in_place(|| self.cache.make_room(&needs))?;

        let (started, count) = (Instant::now(), missing.len());
        let bytes = missing.iter().fold(0, |sum: u64, (_, item)| sum.saturating_add(item.bytes));
        let bar = &self.bar(bytes);
        bar.tick();
        let one = |(destination, item): (PathBuf, Item)| async move {
            let name = item.key.rsplit('/').next().unwrap_or_default();
            self.one(&item, &destination, bar).await.map_err(|error| error.prefixed(format_args!("{name}: ")))
        };
        stream::iter(missing).map(one).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        bar.finish_and_clear();
        let ms = started.elapsed().as_millis() as u64;
        BARS.suspend(|| tracing::info!(url = self.url, files = count, bytes, ms, "downloaded"));
        Ok(true)
    }

    /// Links the cached objects and returns the rest. Linked ones count as in use, so making room cannot evict them.
    fn place_cached(&self, files: Vec<(PathBuf, Item)>) -> std::io::Result<Vec<(PathBuf, Item)>> {
        let mut missing = Vec::new();
        for (destination, item) in files {
            destination.parent().map_or(Ok(()), fs::create_dir_all)?;
            if destination.ends_with(FOLDER_MARK) {
                continue;
            } else if item.bytes == 0 {
                File::create_new(destination)?;
            } else if !self.cache.link(&self.name(&item), item.bytes, &destination)? {
                missing.push((destination, item));
            }
        }
        Ok(missing)
    }

    fn name(&self, item: &Item) -> String {
        object_name(&self.place, item)
    }

    fn bar(&self, bytes: u64) -> ProgressBar {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
        let bar = BARS.add(ProgressBar::new(bytes)).with_finish(ProgressFinish::AndClear);
        bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())).with_message(self.url.clone())
    }

    /// A draft to download into, or `None` if another load or server has brought the object meanwhile.
    async fn claim(&self, item: &Item, destination: &Path) -> std::io::Result<Option<Draft>> {
        let name = self.name(item);
        let (mut number, mut seen, mut since) = (0, None, Instant::now());
        loop {
            let draft = self.cache.claim(&name, number)?;
            if block_in_place(|| self.cache.link(&name, item.bytes, destination))? {
                return Ok(None);
            } else if draft.is_some() {
                return Ok(draft);
            }
            let progress = self.cache.progress(&name, number);
            if progress != seen {
                (seen, since) = (progress, Instant::now());
            } else if since.elapsed() > STALLED_DRAFT_TIMEOUT {
                tracing::warn!(
                    url = self.url,
                    key = item.key,
                    "no longer waiting for a download that has stalled"
                );
                (number, since) = (number + 1, Instant::now());
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn one(&self, item: &Item, destination: &Path, bar: &ProgressBar) -> Result<()> {
        let on_disk = |error| self.cache.fault(&error);
        let Some(draft) = self.claim(item, destination).await.map_err(on_disk)? else {
            bar.inc(item.bytes);
            return Ok(());
        };
        let starts = (0..item.bytes).step_by(PART_BYTES as usize);
        let parts = stream::iter(starts)
            .map(|start| self.part(item, start..item.bytes.min(start + PART_BYTES), &draft.file, bar))
            .buffer_unordered(REQUESTS_AT_ONCE);
        let described: Vec<_> = parts.try_collect().await?;
        let is_gzipped = described.iter().any(|part| part.is_gzipped);
        let checksum = item.checksum.clone().or_else(|| described.into_iter().find_map(|part| part.checksum));
        block_in_place(|| match checksum.filter(|_| self.verifies) {
            Some(checksum) if !checksum.matches(&draft.file).map_err(on_disk)? => {
                Err(Error::new(Code::DataLoss, "it does not match the store's checksum").with_hint(
                    "upload it again; if this store's ETags are not digests, give --no-store-checksums",
                ))
            }
            _ if is_gzipped => {
                let bytes = draft.decoded_size().map_err(|_| faults::not_gzip())?;
                self.cache.make_room_for(bytes)?;
                draft.publish_decoded(destination).map_err(on_disk)
            }
            _ => draft.publish(destination).map_err(on_disk),
        })
    }

    async fn part(
        &self,
        item: &Item,
        mut range: Range<u64>,
        file: &File,
        bar: &ProgressBar,
    ) -> Result<Described> {
        let _permit = REQUESTS.acquire().await;
        let mut tries = 0;
        loop {
            let start = range.start;
            let ended = self.resume(item, &mut range, file, bar).await;
            tries += u32::from(range.start - start < GOOD_PROGRESS);
            match ended {
                Err(error) if error.code() == Code::Unavailable && tries < TRIES && !range.is_empty() => {
                    tokio::time::sleep(PAUSE * tries).await
                }
                ended => return ended,
            }
        }
    }

    /// Writes `range`, and takes off it what has been written.
    async fn resume(
        &self,
        item: &Item,
        range: &mut Range<u64>,
        file: &File,
        bar: &ProgressBar,
    ) -> Result<Described> {
        let mut answer =
            self.source.get(&item.key, (*range != (0..item.bytes)).then(|| range.clone())).await?;
        if answer.etag.is_some() && item.etag.is_some() && answer.etag != item.etag {
            return Err(faults::changed());
        }
        let limit = self.source.read_timeout() * 2;
        let (mut mark, mut marked) = (range.start, Instant::now());
        loop {
            if range.start - mark >= LEAST_PROGRESS {
                (mark, marked) = (range.start, Instant::now());
            }
            let next = timeout(limit.saturating_sub(marked.elapsed()), answer.body.try_next()).await;
            let Some(chunk) = next.map_err(|_| faults::stalled())?? else { break };
            let length = chunk.len() as u64;
            if length > range.end - range.start {
                return Err(Error::new(Code::DataLoss, "the store sent more than it had listed"));
            }
            file.write_all_at(&chunk, range.start).map_err(|error| self.cache.fault(&error))?;
            range.start += length;
            bar.inc(length);
        }
        match range.is_empty() {
            true => Ok(Described { checksum: answer.checksum, is_gzipped: answer.is_gzipped }),
            false => Err(Error::new(Code::Unavailable, "the store sent less than it had listed")),
        }
    }
}
