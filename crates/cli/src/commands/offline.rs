//! Runs one model with no listener, for `score` and `replay`.

use infermux_engine::{Code, Error, Loading, ModelHandle, Result, Server, ServerOptions, VersionChoice};
use infermux_server::shutdown::{Shutdown, Signals};

use crate::logging::Escaped;
use crate::runtimes::Runtimes;
use crate::{process, startup};

/// Loads the model `name`, or the target's only one, for `work`. A signal interrupts either.
pub(super) fn run<T>(
    mut options: ServerOptions,
    runtimes: Runtimes,
    name: Option<&str>,
    work: impl AsyncFnOnce(Server, ModelHandle) -> Result<T>,
) -> Result<T> {
    // An older version in the place of a broken one would pass unnoticed.
    (options.fall_back, options.retries, options.settle) = (false, 0, Default::default());
    if let Some(name) = name {
        options.loading = Loading::Explicit(vec![name.into()]);
    }
    let (runtimes, tokio) = (runtimes.build(), process::tokio_runtime()?);
    let ended = tokio.block_on(async {
        let (server, mut signals) = (Server::new(options, runtimes), Signals::listen()?);
        let work = async { work(server.clone(), load(&server, name).await?).await };
        let ended = tokio::select! {
            ended = work => ended,
            _ = signals.next() => Err(Error::new(Code::Cancelled, "interrupted, so nothing was written")),
        };
        let _ = tokio::time::timeout(Shutdown::default().timeout, server.stop()).await;
        ended
    });
    tokio.shutdown_background();
    ended
}

async fn load(server: &Server, name: Option<&str>) -> Result<ModelHandle> {
    server.start().await?;
    let tell = |line: &str| startup::print_stderr(&format!("{}\n", Escaped(line)));
    startup::with_progress(server, server.settled(), tell).await;
    let report = server.report();
    let mut names: Vec<_> = report.iter().map(|status| status.name.as_str()).collect();
    names.dedup();
    let name = match (name, &names[..]) {
        (Some(name), _) | (None, &[name]) => name,
        (None, []) => return Err(Error::invalid(startup::NOTHING_FOUND)),
        (None, _) => {
            let error = Error::invalid(format!("the target holds several models: {}", names.join(", ")));
            return Err(error.with_hint("choose one with `--model NAME`"));
        }
    };
    match report.iter().filter(|status| status.name == name).find_map(|status| status.error.clone()) {
        Some(error) => Err(error.prefixed(format_args!("model '{name}' did not load: "))),
        None => server.resolve_ready(name, &VersionChoice::Latest),
    }
}
