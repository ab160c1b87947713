//! Looks for all that is wrong with a model's files, where a load stops at the first thing.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use infermux_system::files::Fingerprint;
use infermux_tensor::Name;
use infermux_triton_config::{Declared, Finding, Review, stays_inside};

use super::Repository;
use super::catalog::{Location, Origin};
use super::listing::{ConfigSource, Listing, config_file, read_config_file};
use super::loader::STACK_BYTES;

/// Holds server paths, so it is never shown to clients.
#[derive(Debug, Default)]
pub struct Diagnosis {
    /// The model's folder, or its lone file.
    pub path: PathBuf,
    pub config_file: Option<PathBuf>,
    /// Of that file, with what else was found to be wrong.
    pub review: Review,
    /// The fields of that file that a load would warn of, or refuse on this machine.
    pub warnings: Vec<String>,
}

impl Repository {
    pub fn diagnose(self: &Arc<Self>, name: &Name, has_failed: bool) -> Diagnosis {
        let origin = self.state.lock().models.get(name).and_then(|model| model.origin.clone());
        let Some(origin) = origin else { return Diagnosis::default() };
        let path = origin.location.path().to_owned();
        let is_folder = matches!(origin.location, Location::Versions { .. });
        let config_file = config_file(&path, self.options.config_name.as_deref()).filter(|_| is_folder);
        let bytes = config_file.as_deref().and_then(|file| read_config_file(file).ok());
        let mut review = bytes.as_deref().map(Review::of).unwrap_or_default();
        if let Some(declared) = review.config.clone().filter(|_| has_failed).map(Declared::from) {
            review.add_refusals();
            if let (Err(error), None) = (declared.ensure_named(name), origin.location.namespace()) {
                review.add("name", error);
            }
            self.compare_with_files(name, &origin, declared.named(name), &mut review);
        }
        Diagnosis { path, config_file, warnings: review.warnings(&self.formats.all()), review }
    }

    fn compare_with_files(
        self: &Arc<Self>,
        name: &Name,
        origin: &Origin,
        declared: Declared,
        review: &mut Review,
    ) {
        let (leaves_folder, declared) = (!stays_inside(declared.filename()), Arc::new(declared));
        let Ok(listing) =
            Listing::read(name, &origin.location, ConfigSource::Given(&declared), &self.formats)
        else {
            return;
        };
        let problem = listing.problem(name, &self.formats);
        review.findings.extend(problem.map(|error| Finding { position: None, error }));
        let Some(&version) = listing.versions.keys().next_back().filter(|_| !leaves_folder) else { return };
        let Ok(copy) = listing.fetch(version, Duration::ZERO) else { return };
        let local = copy.as_ref().unwrap_or(&listing);
        let Some(folder) = local.versions.get(&version) else { return };
        let choice = match self.formats.choose(&declared, &local.location, folder) {
            Ok(choice) if choice.format.describes_tensors => choice,
            Ok(_) => return,
            Err(error) => {
                let position = review.place_of(error.message());
                return review.findings.push(Finding { position, error: listing.translate(local, &error) });
            }
        };
        let Ok((source, _)) =
            self.source(name, version, local, &origin.settings, &choice, Fingerprint::default())
        else {
            return;
        };
        let runtime = choice.runtime;
        let load = || {
            let _tokio = self.tokio.enter();
            runtime.load(&source).map(|loaded| loaded.signatures)
        };
        let loaded = thread::scope(|scope| {
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, load).ok()?.join().ok()
        });
        match loaded {
            Some(Ok(signatures)) => {
                if let Some(real) = signatures.first() {
                    review.add_mismatches(real, &source.model_dir);
                }
            }
            Some(Err(error)) => {
                review.findings.push(Finding { position: None, error: listing.translate(local, &error) })
            }
            None => {}
        }
    }
}
