//! Chooses a model's interpreter: that of its `EXECUTION_ENV_PATH`, or else the server's.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;
use std::{env, iter};

use infermux_model::{Code, Error, ModelSource, Result};
use infermux_system::environment;
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::options::{PythonOptions, parameter};

const PARAMETER: &str = "EXECUTION_ENV_PATH";
const MODEL_DIRECTORY: &str = "$$TRITON_MODEL_DIRECTORY";
const MAX_UNPACKED_SIZE: u64 = 64 << 30;

pub struct Interpreter {
    pub program: PathBuf,
    pub variables: Vec<(&'static str, OsString)>,
    _unpacked: Option<Arc<TempDir>>,
}

/// Unpacked environments, shared by the models that name one archive and removed with the last.
#[derive(Default)]
pub struct Archives(Mutex<HashMap<(PathBuf, u64, SystemTime), Weak<TempDir>>>);

pub fn choose(source: &ModelSource, options: &PythonOptions, archives: &Archives) -> Result<Interpreter> {
    let Some(written) = parameter(&source.config, PARAMETER) else {
        let program = environment::find_interpreter(options.interpreter.as_deref())?;
        return Ok(Interpreter { program, variables: Vec::new(), _unpacked: None });
    };
    let path = match written.strip_prefix(MODEL_DIRECTORY) {
        Some(rest) => source.model_dir.join(rest.trim_start_matches('/')),
        None => PathBuf::from(written),
    };
    activate(&path, archives).map_err(|cause| {
        Error::new(Code::FailedPrecondition, format!("{PARAMETER} '{written}' cannot be used: {cause}"))
            .with_hint("name a virtual or conda environment's folder, or a conda-pack archive of one")
    })
}

fn activate(path: &Path, archives: &Archives) -> io::Result<Interpreter> {
    let path = fs::canonicalize(path)?;
    let unpacked = if path.is_dir() { None } else { Some(archives.unpack(&path)?) };
    let prefix = unpacked.as_deref().map_or(&*path, TempDir::path);
    let program =
        ["bin/python3", "bin/python"].iter().map(|name| prefix.join(name)).find(|path| path.is_file());
    let program = program.ok_or_else(|| io::Error::other("it has no bin/python"))?;
    let mut variables = vec![("PATH", prepended("PATH", prefix.join("bin"))?)];
    if prefix.join("pyvenv.cfg").exists() {
        variables.push(("VIRTUAL_ENV", prefix.into()));
    } else {
        variables.push(("CONDA_PREFIX", prefix.into()));
        variables.push(("LD_LIBRARY_PATH", prepended("LD_LIBRARY_PATH", prefix.join("lib"))?));
    }
    Ok(Interpreter { program, variables, _unpacked: unpacked })
}

fn prepended(variable: &str, folder: PathBuf) -> io::Result<OsString> {
    let old = env::var_os(variable).filter(|value| !value.is_empty());
    env::join_paths(iter::once(folder).chain(old.iter().flat_map(env::split_paths))).map_err(io::Error::other)
}

impl Archives {
    fn unpack(&self, archive: &Path) -> io::Result<Arc<TempDir>> {
        let file = File::open(archive)?;
        let status = file.metadata()?;
        let key = (archive.to_owned(), status.len(), status.modified()?);
        let mut known = self.0.lock();
        if let Some(folder) = known.get(&key).and_then(Weak::upgrade) {
            return Ok(folder);
        }
        let folder = Arc::new(tempfile::Builder::new().prefix("infermux-env-").tempdir()?);
        let mut file = BufReader::new(file);
        let contents: Box<dyn Read> = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            _ => Box::new(file),
        };
        // `unpack` writes nothing outside the folder, whatever paths and links the archive holds.
        tar::Archive::new(contents.take(MAX_UNPACKED_SIZE)).unpack(folder.path()).map_err(|error| {
            io::Error::other(format!(
                "it is not a whole tar or tar.gz archive of at most 64 GiB ({})",
                error.kind()
            ))
        })?;
        known.retain(|_, folder| folder.strong_count() > 0);
        known.insert(key, Arc::downgrade(&folder));
        Ok(folder)
    }
}
