//! `infermux check`: loads what `serve` would, opens no port, and reports.

use std::path::Path;

use infermux_core::{Error, Result, Server, ServerOptions, VersionState, config, read_config_file};

use super::serve::ModelFlags;
use super::stores::StoreFlags;
use crate::logging::{self, Escaped, LogOptions};
use crate::runtimes::{RuntimeFlags, Runtimes};
use crate::shutdown::Shutdown;
use crate::{process, startup};

#[derive(clap::Args, Debug)]
#[command(
    after_help = "A TARGET may also be a lone config.pbtxt. The exit status is 0 if all is well, and 1 if not."
)]
pub struct Flags {
    #[command(flatten)]
    models: ModelFlags,
    #[command(flatten)]
    runtimes: RuntimeFlags,
    #[command(flatten)]
    stores: StoreFlags,
}

impl Flags {
    pub fn run(mut self) -> Result<u8> {
        // Errors are in the report. Warnings, such as of fields that do nothing, come through the log.
        let mut log = LogOptions::up_to(tracing::Level::WARN);
        log.levels.error = false;
        logging::start(&log)?;
        self.stores.install();

        let mut is_well = true;
        for path in self.models.targets.extract_if(.., |path| is_config(path)) {
            is_well &= check_config(&path).inspect_err(startup::print_error).is_ok();
        }
        if !self.models.targets.is_empty() {
            let runtimes = Runtimes::from(self.runtimes).build();
            let options = ServerOptions { fall_back: false, ..self.models.server_options()? };
            let tokio = process::tokio_runtime()?;
            let checked = tokio.block_on(async { check_models(Server::new(options, runtimes)).await });
            tokio.shutdown_background();
            is_well &= checked?;
        }
        Ok(u8::from(!is_well))
    }
}

fn is_config(path: &Path) -> bool {
    let is_saved_model = path.file_stem().is_some_and(|stem| stem == "saved_model");
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pbtxt")) && !is_saved_model
}

fn check_config(path: &Path) -> Result<()> {
    let warnings = config::validate(&read_config_file(path)?)?;
    for verdict in warnings.iter().map(|warning| format!("warning: {warning}")).chain(["ok".into()]) {
        startup::print(&format!("{}\n", Escaped(&format!("{}: {verdict}", path.display()))));
    }
    Ok(())
}

async fn check_models(server: Server) -> Result<bool> {
    server.start().await?;
    server.settled().await;
    let report = server.report();
    startup::print(&startup::models(&server, usize::MAX));
    // The verdict stands even if a model is slow to leave.
    let _ = tokio::time::timeout(Shutdown::default().timeout, server.stop()).await;
    if report.is_empty() {
        return Err(Error::invalid(startup::NOTHING_FOUND));
    }
    Ok(report.iter().all(|status| status.state == VersionState::Ready))
}
