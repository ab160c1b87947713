//! Turns the objects of one version into a folder on disk, all of them or none.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use infermux_model::{Code, Error, Result};
use infermux_system::storage::Fetched;

use crate::address::join;
use crate::download::{Download, FILES_AT_ONCE};
use crate::root::Root;
use crate::source::Item;
use crate::{Stores, external_data, faults, threads};

impl Stores {
    /// `path` leads from `root` to `url`.
    pub(crate) fn fetch_whole(
        &self,
        url: &str,
        root: &Arc<Root>,
        path: &str,
        wanted: &dyn Fn(&str) -> bool,
        quiet: Duration,
    ) -> Result<Fetched> {
        let choose = || -> Vec<(String, Item)> {
            let listed = root.listed.lock();
            let items = listed.iter().flat_map(|listed| listed.snapshot.under(path));
            items
                .filter(|(below, _)| wanted(below))
                .map(|(below, item)| (below.into(), item.clone()))
                .collect()
        };
        let chosen = choose();
        let (place, source, settles_at, is_fallback) = {
            let listed = root.listed.lock();
            let listed = listed.as_ref().filter(|_| !chosen.is_empty()).ok_or_else(faults::changed)?;
            (
                listed.address.place.to_string(),
                listed.source.clone(),
                listed.snapshot.settles_at(path, wanted, quiet),
                listed.is_fallback,
            )
        };
        let confirm = || {
            let (root, path) = (root.clone(), path.to_owned());
            threads::run(async move { root.list(&path).await })?;
            let tags = |items: &[(String, Item)]| -> Vec<_> {
                items.iter().map(|(below, item)| (below.clone(), item.tag())).collect()
            };
            if tags(&choose()) == tags(&chosen) { Ok(()) } else { Err(faults::changed()) }
        };
        if let Some(settles_at) = settles_at {
            std::thread::sleep(settles_at.saturating_duration_since(Instant::now()));
            confirm()?;
        }

        let cache = self.cache.open()?;
        let folder = cache.new_view()?;
        let local = folder.path().join(url.rsplit('/').next().unwrap_or_default());
        let destination = |below: &str| if below.is_empty() { local.clone() } else { local.join(below) };
        let files = chosen.iter().map(|(below, item)| (destination(below), item.clone())).collect();
        let verifies = self.options.verifies_checksums;
        let download = Download { url: url.into(), place, source, cache, verifies };
        let (has_downloaded, external) = match threads::run(download_all(download, files)) {
            Ok(brought) => brought,
            Err(error) if matches!(error.code(), Code::Aborted | Code::NotFound) => {
                confirm()?;
                return Err(Error::new(Code::Unavailable, error.message()));
            }
            Err(error) => return Err(error),
        };
        if has_downloaded {
            // A long download gives an upload that had paused the time to go on.
            confirm()?;
        }
        if !is_fallback {
            root.record(path, &chosen, &external);
        }
        Ok(Fetched { path: local, folder })
    }
}

/// Returns whether anything had to be downloaded, and the external data that came with a lone graph.
async fn download_all(download: Download, files: Vec<(PathBuf, Item)>) -> Result<(bool, Vec<Item>)> {
    let is_graph = |item: &Item| item.is_lone && item.key.to_ascii_lowercase().ends_with(".onnx");
    let graph = files.iter().find(|(_, item)| is_graph(item)).cloned();
    let downloaded = download.all(files).await?;
    let Some((file, item)) = graph else { return Ok((downloaded, Vec::new())) };

    let locations = tokio::task::block_in_place(|| external_data::locations(&file));
    let locations = locations.map_err(|error| download.cache.fault(&error))?;
    let folder = item.key.rsplit_once('/').unwrap_or_default().0;
    let find = |location: String| {
        let (key, destination, source) =
            (join(folder, &location), file.with_file_name(location), &download.source);
        // If it is absent, the runtime says so.
        async move { Ok(source.head(&key).await?.map(|item| (destination, item))) }
    };
    let found: Result<Vec<_>> = stream::iter(locations).map(find).buffered(FILES_AT_ONCE).try_collect().await;
    let data: Vec<_> = found?.into_iter().flatten().filter(|(destination, _)| *destination != file).collect();
    let external = data.iter().map(|(_, item)| item.clone()).collect();
    Ok((download.all(data).await? || downloaded, external))
}
