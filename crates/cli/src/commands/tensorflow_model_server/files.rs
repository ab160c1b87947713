//! The text-format files that the flags name, and following the one that lists the models.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use infermux_engine::{Batching, Error, ModelOptions, Result, Server, storage};
use infermux_server::net::tls::{Pem, Tls, configure};
use infermux_server::reload;
use infermux_tfserving::config::{self, Reloader};
use infermux_wire::tensorflow::serving::{ModelServerConfig, SslConfig};
use infermux_wire::text;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

pub fn read<M: prost::Name + Default>(path: impl AsRef<Path>) -> Result<M> {
    let path = path.as_ref();
    // One byte too many is enough for the parser to refuse it.
    let bytes = storage::read(path, text::MAX_SIZE as u64 + 1)?;
    text::parse(&bytes).map_err(|fault| {
        let error = Error::invalid(format!("{}:{}: {}", path.display(), fault.position, fault.message));
        error.with_any_hint(fault.hint)
    })
}

/// Reads the file that a flag names. An empty name, as a script's unset variable gives, is none.
pub fn read_named<M: prost::Name + Default>(path: &str) -> Result<Option<M>> {
    (!path.is_empty()).then(|| read(path)).transpose()
}

/// Follows an SSLConfig. The parser's own message is left out, since it may quote the private key.
pub fn tls(path: &Path) -> Result<Tls> {
    let file = path.to_owned();
    Tls::follow(vec![file.clone()], move |texts| {
        let ssl: SslConfig = text::parse(&texts[0]).map_err(|fault| {
            Error::invalid(format!("{}:{}: this is not an SSLConfig", file.display(), fault.position))
                .with_hint(r"its fields are server_key, server_cert, custom_ca and client_verify; write a new line as \n")
        })?;
        let [chain, key, authority] = [&ssl.server_cert, &ssl.server_key, &ssl.custom_ca]
            .map(|text| Pem { file: &file, text: text.as_bytes() });
        configure(chain, key, ssl.client_verify.then_some(authority))
    })
}

/// Makes a version batch if, and as, its own folder says.
pub fn batch_by_version(folder: &Path, options: &mut ModelOptions) -> Result<()> {
    let path = folder.join("batching_params.pbtxt");
    options.batching = match path.exists() {
        true => Batching::Fixed(config::batching(&read(path)?)?),
        false => Batching::Off,
    };
    Ok(())
}

/// Applies the model list at each `interval`, or without one just once, for the sake of its errors.
/// Applying it even when it is unchanged undoes what clients have asked for, as TensorFlow Serving does.
pub fn follow(
    server: Server,
    path: PathBuf,
    first: ModelServerConfig,
    reloader: Reloader,
    interval: Option<Duration>,
) -> Result<()> {
    let (tokio, mut applying) = (Handle::current(), None::<JoinHandle<()>>);
    let (mut entry_faults, model_faults) = (Vec::new(), Arc::new(Mutex::default()));
    let mut apply = move |config: Result<&ModelServerConfig>, _is_change| {
        let (specs, faults) = match config {
            Ok(config) => reloader.read(config),
            Err(fault) => return log_new(&mut entry_faults, vec![fault]),
        };
        log_new(&mut entry_faults, faults);
        // A load may take minutes, and the next edit does not wait for it.
        applying.iter().for_each(JoinHandle::abort);
        let (server, known) = (server.clone(), model_faults.clone());
        applying = Some(tokio.spawn(async move {
            let fault = server.set_models(specs).await.err();
            log_new(&mut known.lock(), fault.into_iter().collect());
        }));
    };
    apply(Ok(&first), true);
    let followed = path.clone();
    match interval {
        Some(interval) => reload::poll(vec![followed], interval, first, move || read(&path), apply),
        None => reload::catch_up(&followed, first, move || read(&path), apply),
    }
}

fn log_new(known: &mut Vec<Error>, faults: Vec<Error>) {
    for error in faults.iter().filter(|fault| !known.contains(fault)) {
        tracing::error!(%error, "error in --model_config_file; other models keep serving");
    }
    *known = faults;
}
