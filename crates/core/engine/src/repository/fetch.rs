//! Brings a version from a store to the local disk, just before it loads.
//!
//! Nothing else downloads, so only what the version policy and the loading mode ask for is fetched.

use std::sync::Arc;
use std::time::Duration;

use infermux_model::{Error, Result};
use infermux_system::files::{is_code, is_ignored};
use infermux_system::storage;

use super::catalog::Location;
use super::listing::{Listing, version_number};

impl Listing {
    /// This listing as it reads from a local copy of one version. `None` if it is local already.
    /// It waits until the version's objects have been left alone for `quiet`.
    pub(super) fn fetch(&self, number: i64, quiet: Duration) -> Result<Option<Self>> {
        let Some((store, url)) = storage::remote(self.location.path()) else { return Ok(None) };
        let failed = |error: Error| error.prefixed(format_args!("cannot download {url}: "));
        let (location, version, fetched) = match &self.location {
            Location::Versions { leading_zeros, namespace, .. } => {
                let name = self.versions.get(&number).and_then(|path| path.file_name()?.to_str());
                let name = name.unwrap_or_default();
                // Only a configuration or code can refer to the files beside the versions.
                let holds_code = |object: &storage::Object| is_code(object.path.as_ref());
                let shares =
                    self.is_configured || store.objects(&format!("{url}/{name}")).iter().any(holds_code);
                let wanted = |path: &str| match path.split_once('/') {
                    Some((first, _)) if version_number(first, true).is_some() => first == name,
                    Some((first, _)) if is_ignored(first.as_ref()) => false,
                    _ => shares,
                };
                let fetched = store.fetch(url, &wanted, quiet).map_err(failed)?;
                let (folder, leading_zeros) = (fetched.path.clone(), *leading_zeros);
                let location = Location::Versions { folder, leading_zeros, namespace: namespace.clone() };
                (location, fetched.path.join(name), fetched)
            }
            _ => {
                let fetched = store.fetch(url, &|_| true, quiet).map_err(failed)?;
                (
                    Location::Lone { path: fetched.path.clone(), version: number },
                    fetched.path.clone(),
                    fetched,
                )
            }
        };
        let (versions, upload) = ([(number, version)].into(), Some(Arc::new(fetched.folder)));
        Ok(Some(Self { location, versions, upload, hub_id: store.hub_id(url), ..self.clone() }))
    }

    /// Rewrites the paths in an error about `copy` as this listing's URL, since the copy is temporary.
    pub(super) fn translate(&self, copy: &Self, error: &Error) -> Error {
        let [local, url] = [copy, self].map(|listing| listing.location.path().to_string_lossy());
        error.clone().with_message(error.message().replace(&*local, &url))
    }
}
