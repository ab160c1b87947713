//! Looks for all that is wrong with a model's files, where a load stops at the first thing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use infermux_tensor::Name;
use infermux_wire::inference::ModelConfig;

use super::Repository;
use super::catalog::{Location, Origin};
use super::listing::{ConfigSource, Listing, config_file, ensure_named, read_config_file};
use super::loader::STACK_BYTES;
use crate::config::{Finding, Review, Stage};
use crate::model::{declares_shapes, mismatches};
use crate::{ModelSource, Server, Signature};

/// The backends whose files describe their own tensors.
const SELF_DESCRIBING: [&str; 2] = ["onnxruntime", "tensorflow"];

/// For the operator's eyes only.
#[derive(Debug, Default)]
pub struct Diagnosis {
    /// The model's folder, or its lone file.
    pub path: PathBuf,
    pub config_file: Option<PathBuf>,
    /// Of that file, with what else was found to be wrong.
    pub review: Review,
}

impl Server {
    /// It blocks. A model that `has_failed` is read again, to compare its tensors with those configured.
    pub fn diagnose(&self, name: &Name, has_failed: bool) -> Diagnosis {
        let origin = self.0.state.lock().models.get(name).and_then(|model| model.origin.clone());
        let Some(origin) = origin else { return Diagnosis::default() };
        let path = origin.location.path().to_owned();
        let is_folder = matches!(origin.location, Location::Versions { .. });
        let config_file = config_file(&path, self.0.options.config_name.as_deref()).filter(|_| is_folder);
        let bytes = config_file.as_deref().and_then(|file| read_config_file(file).ok());
        let mut review = bytes.as_deref().map(Review::of).unwrap_or_default();
        if let Some(config) = review.config.clone().filter(|_| has_failed) {
            review.add_refusals();
            if let Err(error) = ensure_named(&config, name) {
                review.add("name", error);
            }
            self.0.compare_with_files(name, &origin, &config, &mut review);
        }
        Diagnosis { path, config_file, review }
    }
}

impl Repository {
    fn compare_with_files(
        self: &Arc<Self>,
        name: &Name,
        origin: &Origin,
        config: &ModelConfig,
        review: &mut Review,
    ) {
        let named = Arc::new(ModelConfig { name: name.to_string(), ..config.clone() });
        let is_astray =
            review.findings.iter().any(|it| it.error.message().starts_with("`default_model_filename`"));
        let Ok(listing) = Listing::read(name, &origin.location, ConfigSource::Given(&named)) else { return };
        let problem = listing.problem(name, &self.formats);
        review.findings.extend(problem.map(|error| Finding { position: None, error }));
        let Some(&version) = listing.versions.keys().next_back().filter(|_| !is_astray) else { return };
        let Ok(copy) = listing.fetch(version, Duration::ZERO) else { return };
        let local = copy.as_ref().unwrap_or(&listing);
        let Some(folder) = local.versions.get(&version) else { return };
        let choice = match self.formats.choose(config, &local.location, folder) {
            Ok(choice) if SELF_DESCRIBING.contains(&choice.format.backend) => choice,
            Ok(_) => return,
            Err(error) => {
                let position = review.place_of(error.message());
                return review.findings.push(Finding { position, error: listing.translate(local, &error) });
            }
        };
        let source = ModelSource {
            name: name.clone(),
            version,
            format: choice.format,
            model_dir: local.location.path().into(),
            path: choice.path,
            files: Default::default(),
            config: ModelConfig::clone(&named),
            options: origin.settings.options.clone(),
            run_limit: origin.settings.run_limit.unwrap_or(self.options.run_limit),
            server: Server(self.clone(), None),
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
                    compare_tensors(config, real, &source.model_dir, review);
                }
            }
            Some(Err(error)) => {
                review.findings.push(Finding { position: None, error: listing.translate(local, &error) })
            }
            None => {}
        }
    }
}

fn compare_tensors(config: &ModelConfig, real: &Signature, model_dir: &Path, review: &mut Review) {
    // A `max_batch_size` that could not be read must not make every shape wrong as well.
    let is_about_size = |finding: &Finding| finding.error.to_string().contains("`max_batch_size`");
    let is_size_lost = config.max_batch_size <= 0 && review.findings.iter().any(is_about_size);
    let batched = is_size_lost.then(|| ModelConfig { max_batch_size: i32::MAX, ..config.clone() });
    let readings = std::iter::once(config).chain(&batched).map(|it| (it, mismatches(it, real, model_dir)));
    let Some((config, found)) = readings.min_by_key(|(_, found)| found.len()) else { return };
    found.into_iter().for_each(|(path, error)| review.add(&path, error));
    if declares_shapes(config) {
        review.add_broken_rules(config, Stage::Completed);
    }
}
