//! `infermux check`: loads what a server would, opens no port, and reports.

mod columns;
mod deployment;
mod differences;
mod facts;
mod inferred;
mod peer_files;
mod problems;
mod report;
mod trial;
mod warnings;

use std::sync::Arc;

use clap::ArgMatches;
use infermux_engine::{Diagnosis, Error, Model, Result, Server, VersionState, VersionStatus, storage};
use infermux_server::shutdown::Shutdown;

use self::deployment::Deployment;
use self::facts::Facts;
use self::problems::Problem;
use self::report::Report;
use self::warnings::Warnings;
use super::serve::ModelFlags;
use super::stores::StoreFlags;
use crate::logging::Escaped;
use crate::runtimes::RuntimeFlags;
use crate::{process, startup};

#[derive(clap::Args, Debug)]
pub struct Flags {
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    models: ModelFlags,
    #[command(flatten)]
    runtimes: RuntimeFlags,
    #[command(flatten)]
    stores: StoreFlags,
}

#[derive(clap::Args, Debug)]
struct OutputFlags {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// Print the inferred config.pbtxt of each model, or of the one named. Problems go to standard error
    #[arg(long, value_name = "MODEL", num_args = 0..=1, require_equals = true, conflicts_with = "json")]
    #[arg(default_missing_value = "")]
    print_config: Option<String>,

    /// Send no made-up request, as for Python code that has side effects
    #[arg(long)]
    no_inference: bool,
}

impl Flags {
    pub fn run(self, given: &ArgMatches) -> Result<u8> {
        let warnings = Warnings::collect()?;
        let mut report = Report::default();
        if let Some(mut deployment) =
            Deployment::find(self.models, self.runtimes, &self.stores, given, &mut report)
        {
            let runtimes = deployment.take_runtimes().build();
            let tokio = process::tokio_runtime()?;
            tokio.block_on(async {
                let server = Server::new(std::mem::take(&mut deployment.server), runtimes);
                let check = Check { server, deployment, warnings, output: &self.output };
                check.run(&mut report).await;
            });
            tokio.shutdown_background();
        }
        match &self.output.print_config {
            Some(name) => report.print_configs(name),
            None if self.output.json => report.print_json(),
            None => report.print(),
        }
        Ok(u8::from(!report.is_ok()))
    }
}

struct Check<'a> {
    server: Server,
    deployment: Deployment,
    warnings: Warnings,
    output: &'a OutputFlags,
}

impl Check<'_> {
    async fn run(&self, report: &mut Report) {
        let started = self.server.start().await;
        // A cached copy would hide an unreachable store.
        if let Some(error) = started.err().or_else(|| storage::fallbacks().into_values().next()) {
            return report.add(Problem::error(&error));
        }
        let print_line = |line: &str| startup::print_stderr(&format!("{}\n", Escaped(line)));
        startup::with_progress(&self.server, self.server.settled(), print_line).await;
        let statuses = self.server.report();
        if statuses.is_empty() {
            report.add(Problem::error(&Error::invalid(startup::NOTHING_FOUND)));
        }
        report.table = startup::table(&self.server, usize::MAX);
        for versions in statuses.chunk_by(|a, b| a.name == b.name) {
            self.check_model(versions, report).await;
        }
        self.warnings.take_all().iter().for_each(|text| report.add(Problem::warning(text)));
        // The report is complete even if a model is slow to unload.
        let _ = tokio::time::timeout(Shutdown::default().timeout, self.server.stop()).await;
    }

    async fn check_model(&self, versions: &[VersionStatus], report: &mut Report) {
        let Some(name) = versions.first().map(|status| status.name.clone()) else { return };
        let has_failed = versions.iter().any(|status| status.error.is_some());
        let (server, of) = (self.server.clone(), name.clone());
        let diagnosis = tokio::task::spawn_blocking(move || server.diagnose(&of, has_failed)).await;
        let diagnosis = diagnosis.unwrap_or_default();
        let mut problems = problems::of_model(&diagnosis, versions, self.warnings.take(&name));
        for status in versions {
            let mut facts = Facts::of(status, &diagnosis);
            if let Some(model) = self.server.model_of(status).filter(|_| status.state == VersionState::Ready)
            {
                self.examine(&model, &diagnosis, &mut facts, report).await;
                problems.extend(facts.refusal());
            }
            report.models.push(facts);
        }
        problems.into_iter().for_each(|problem| report.add(problem.of(&name)));
    }

    async fn examine(
        &self,
        model: &Arc<Model>,
        diagnosis: &Diagnosis,
        facts: &mut Facts,
        report: &mut Report,
    ) {
        facts.describe(model, diagnosis, self.deployment.onnx_engine);
        if !self.output.no_inference && self.output.print_config.is_none() {
            facts.inference = trial::run(&self.server, model).await;
        }
        differences::of(model, diagnosis, &self.deployment).for_each(|it| report.add_difference(it));
    }
}
