//! Loads a booster's own file, or a worker's export of a pickle, and leaves the rest to the library.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use infermux_gpu::{Auto, Placement};
use infermux_model::{Code, Error, Executor, Interface, Loaded, ModelSource, Result, Runtime, Signature};
use infermux_system::environment;
use infermux_tensor::schema::{Category, Column, ColumnType, Schema};
use infermux_wire::inference::ModelConfig;

use crate::ensemble::Ensemble;
use crate::executor::TreeModel;
use crate::fil::Fil;
use crate::files::{self, ReadError, export};
use crate::outputs::Output;
use crate::rows::RowReader;
use crate::signatures;

const MOST_FILE_BYTES: u64 = 4 << 30;

pub fn booster(source: &ModelSource, library: &dyn Runtime) -> Result<Loaded> {
    let fil = Fil::read(&source.config)?;
    let settings = &source.options.table;
    let options = files::Options {
        uses_all_trees: fil.is_some(),
        takes_codes: fil.is_some(),
        settings: Some(settings),
    };
    let read = read_file(&source.path)?.and_then(|bytes| files::read(&bytes, options));
    let files::Booster { mut ensemble, columns, early_stopping } = match read {
        Ok(booster) => booster,
        Err(ReadError::Invalid { cause, hint }) => {
            return Err(Error::new(Code::FailedPrecondition, format!("the model cannot be read: {cause}"))
                .with_hint(hint));
        }
        Err(ReadError::NotCovered(form)) => {
            tracing::info!(model = %source.name, "its library will run it, since the file has {form}");
            return library
                .load(source)
                .map_err(|error| error.prefixed(format!("the file has {form}, so it needs its library: ")));
        }
    };
    let placement = Placement::new(&source.config, Auto::Cpu, infermux_gpu::visible)?;
    if placement.uses_gpus() {
        tracing::warn!(model = %source.name, "`instance_group.kind` is KIND_GPU, but tree and classic models run on the CPU");
    }
    let is_coded: Vec<_> = columns.iter().map(|column| column.kind == ColumnType::Category).collect();
    let schema = Schema::new(columns).and_then(|schema| schema.with_settings(settings));
    let schema = Arc::new(schema.map_err(|error| Error::invalid(error.to_string()))?);
    let outputs = match fil {
        Some(fil) => vec![fil.output(&mut ensemble, &source.config)?],
        None => Output::usual(&ensemble),
    };
    // The settings may give categories to a column that was fitted on their codes.
    let has_categories = |(column, is_coded): (&Column, bool)| is_coded || !column.categories.is_empty();
    let model = Parts {
        signatures: signatures::own(&schema, &outputs),
        coded: schema.columns().iter().zip(is_coded).map(has_categories).collect(),
        labels: Vec::new(),
        engine: engine("embedded".into(), early_stopping),
        config: placement.config,
        ensemble,
        schema,
        outputs,
    };
    model.assemble(source)
}

/// The worker loads and describes the model as ever. If it also exports it, it is stopped.
pub fn exported(source: &ModelSource, library: &dyn Runtime) -> Result<Loaded> {
    let Ok(folder) = tempfile::tempdir() else { return library.load(source) };
    let path = folder.path().join("trees.ubj");
    let in_worker = library.load(&ModelSource { export_path: Some(path.clone()), ..source.clone() })?;
    let (Interface::Table(schema), true) = (&in_worker.interface, path.exists()) else {
        return Ok(in_worker);
    };
    let export = match read_file(&path)?.and_then(|bytes| export::read(&bytes)) {
        Ok(export) if export.ensemble.features == schema.columns().len() => export,
        Ok(_) => return Ok(in_worker),
        Err(ReadError::NotCovered(cause) | ReadError::Invalid { cause, .. }) => {
            tracing::info!(model = %source.name, cause, "its library will run it, since its trees cannot be exported");
            return Ok(in_worker);
        }
    };
    let mut coded = vec![false; schema.columns().len()];
    export.coded.iter().for_each(|&place| coded[place] = true);
    let model = Parts {
        outputs: Output::described(in_worker.signatures.first().map_or(&[][..], |it| &it.outputs[..])),
        schema: Arc::clone(schema),
        signatures: in_worker.signatures,
        engine: engine(format!("embedded, exported by {}", in_worker.engine), export.early_stopping),
        config: in_worker.config.unwrap_or_else(|| source.config.clone()),
        ensemble: export.ensemble,
        labels: export.labels,
        coded,
    };
    model.assemble(source)
}

fn read_file(path: &Path) -> Result<std::result::Result<Vec<u8>, ReadError>> {
    let unreadable =
        |error| Error::new(Code::FailedPrecondition, format!("the model's file cannot be read: {error}"));
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    if size > MOST_FILE_BYTES {
        return Ok(Err(ReadError::NotCovered(format!("more than {} GiB", MOST_FILE_BYTES >> 30))));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(Ok(bytes))
}

fn engine(name: String, early_stopping: Option<String>) -> String {
    early_stopping.into_iter().fold(name, |name, rounds| format!("{name} ({rounds})"))
}

struct Parts {
    ensemble: Ensemble,
    schema: Arc<Schema>,
    /// For each column, whether the trees read its categories' codes.
    coded: Vec<bool>,
    /// Empty if classes are counted from 0.
    labels: Vec<Category>,
    outputs: Vec<Output>,
    /// As they are with no configuration.
    signatures: Vec<Signature>,
    config: ModelConfig,
    engine: String,
}

impl Parts {
    fn assemble(self, source: &ModelSource) -> Result<Loaded> {
        let Self { ensemble, schema, coded, labels, mut outputs, mut signatures, mut config, engine } = self;
        if !(config.input.is_empty() && config.output.is_empty()) {
            signatures.truncate(1);
            for signature in &mut signatures {
                if !source.options.no_auto_complete {
                    signatures::complete(&mut config, signature);
                }
                signatures::follow(&config, &schema, signature, &mut outputs)?;
            }
        }
        let rows = signatures.iter().map(|it| RowReader::new(Arc::clone(&schema), &coded, it)).collect();
        let model = TreeModel { ensemble, rows, outputs, labels };
        Ok(Loaded {
            signatures,
            interface: Interface::Table(schema),
            instances: infermux_triton_config::instance_count(&config).unwrap_or_else(environment::cores),
            config: Some(config),
            ..Loaded::new(engine, Executor::Batch(Box::new(model)))
        })
    }
}
