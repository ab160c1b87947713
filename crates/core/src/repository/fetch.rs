//! Brings a version from a store to the local disk, just before it loads.
//!
//! Nothing else downloads, so only what the version policy and the loading mode ask for is fetched.

use std::sync::Arc;
use std::time::Duration;

use infermux_tensor::Name;

use super::catalog::Location;
use super::fingerprint::{Fingerprint, is_ignored};
use super::listing::{Listing, version_number};
use super::state::{Blocked, Version};
use super::{Loading, Repository};
use crate::{Code, Error, Result, storage};

/// The longest pause between tries while the store is away or the disk is full.
const PAUSE_FOR_PASSING_FAULTS: Duration = Duration::from_secs(15);
/// Damaged objects are paid for at each try.
const PAUSE_FOR_DAMAGE: Duration = Duration::from_secs(3600);

impl Listing {
    /// This listing as it reads from a local copy of one version. `None` if it is local already.
    pub(super) fn fetch(&self, number: i64) -> Result<Option<Self>> {
        let Some((store, url)) = storage::remote(self.location.path()) else { return Ok(None) };
        let failed = |error: Error| error.prefixed(format_args!("cannot download {url}: "));
        let (location, version, fetched) = match &self.location {
            Location::Versions { leading_zeros, .. } => {
                let name = self.versions.get(&number).and_then(|path| path.file_name()?.to_str());
                let name = name.unwrap_or_default();
                // Only a configuration or Python code can refer to the files beside the versions.
                let is_python = |object: &storage::Object| object.path.ends_with(".py");
                let shares =
                    self.is_configured || store.objects(&format!("{url}/{name}")).iter().any(is_python);
                let wanted = |path: &str| match path.split_once('/') {
                    Some((first, _)) if version_number(first, true).is_some() => first == name,
                    Some((first, _)) if is_ignored(first.as_ref()) => false,
                    _ => shares,
                };
                let fetched = store.fetch(url, &wanted).map_err(failed)?;
                let (folder, leading_zeros) = (fetched.path.clone(), *leading_zeros);
                (Location::Versions { folder, leading_zeros }, fetched.path.join(name), fetched)
            }
            _ => {
                let fetched = store.fetch(url, &|_| true).map_err(failed)?;
                (
                    Location::Lone { path: fetched.path.clone(), version: number },
                    fetched.path.clone(),
                    fetched,
                )
            }
        };
        let (versions, upload) = ([(number, version)].into(), Some(Arc::new(fetched.folder)));
        Ok(Some(Self { location, versions, upload, ..self.clone() }))
    }

    /// Makes an error about `copy` speak of this listing's URL, since the copy goes with the load.
    pub(super) fn translate(&self, copy: &Self, error: &Error) -> Error {
        let [local, url] = [copy, self].map(|listing| listing.location.path().to_string_lossy());
        let translated = Error::new(error.code(), error.message().replace(&*local, &url));
        translated.with_any_hint(error.hint())
    }
}

impl Repository {
    /// Records a failed download. It says nothing of the files, so it is tried again whatever the
    /// limit on retries, unless a client asked for the load and has been told.
    pub(super) fn postpone(
        self: &Arc<Self>,
        (name, number): (Name, i64),
        version: &mut Version,
        error: Error,
        fingerprint: Fingerprint,
    ) {
        if version.error.as_ref() != Some(&error) {
            tracing::error!(model = %name, version = number, %error, "failed to load");
        }
        let longest =
            if error.code() == Code::DataLoss { PAUSE_FOR_DAMAGE } else { PAUSE_FOR_PASSING_FAULTS };
        let pause = Duration::from_secs(2u64.saturating_pow(version.failures)).min(longest);
        version.failures += 1;
        version.error = Some(error);
        version.blocked = Some(Blocked { fingerprint, will_retry: false });
        if matches!(self.options.loading, Loading::Explicit(_)) {
            return;
        }
        let (repository, failures) = (self.clone(), version.failures);
        self.tokio.spawn(async move {
            tokio::time::sleep(pause).await;
            repository.update(|state| {
                if let Some(version) = state.edit(&name).versions.get_mut(&number) {
                    let is_latest = version.failures == failures;
                    version.blocked.take_if(|blocked| is_latest && blocked.fingerprint == fingerprint);
                }
            });
        });
    }
}
