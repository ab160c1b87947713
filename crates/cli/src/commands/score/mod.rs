//! `infermux score`: runs a model over a file of rows, with no server.

mod files;
mod scorer;

use std::fs::File;
use std::path::PathBuf;

use infermux_engine::{Error, ModelHandle, Result, Server, environment};
use infermux_table::{Format, ReadOptions, Stream};
use infermux_web::rows;
use tracing::Level;

use self::files::{Destinations, Tally};
use self::scorer::Scorer;
use super::offline;
use super::remote::{self, TableFlags};
use super::serve::ModelFlags;
use super::stores::StoreFlags;
use crate::logging::{self, LogOptions};
use crate::process;
use crate::runtimes::{RuntimeFlags, Runtimes};

/// The output was written, without some rows. 1 is any other failure, and 2 a wrong command line.
const SOME_REJECTED: u8 = 3;

#[derive(clap::Args, Debug)]
pub struct Flags {
    /// A model, as `serve` takes it
    #[arg(value_name = "TARGET")]
    target: PathBuf,

    #[command(flatten)]
    files: FileFlags,

    /// Which model, if the target holds several
    #[arg(long, value_name = "NAME")]
    model: Option<String>,

    /// A TOML file of settings for each model
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    runtimes: RuntimeFlags,
    #[command(flatten)]
    stores: StoreFlags,
}

#[derive(clap::Args, Debug)]
#[group(skip)]
struct FileFlags {
    /// The rows: a .csv, .tsv, .jsonl or .parquet file
    #[arg(value_name = "INPUT")]
    input: PathBuf,

    /// Where the answers go: a .csv, .jsonl or .parquet file
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Columns of the input to copy beside the answers, such as an id
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    keep: Vec<String>,

    /// Where rows that cannot be scored go, as CSV [default: the output's name, with .rejected.csv]
    #[arg(long, value_name = "FILE")]
    rejected: Option<PathBuf>,

    #[command(flatten)]
    table: TableFlags,
}

impl Flags {
    pub fn run(self) -> Result<u8> {
        // A mistake in a file's name is told before the model's load is waited for.
        let (input, format) = self.files.open_input()?;
        let destinations =
            Destinations::new(&self.files.input, &self.files.output, self.files.rejected.as_deref())?;

        logging::start(&LogOptions::up_to(Level::WARN))?;
        process::release_memory_promptly();
        self.stores.install();
        let (options, traffic) = ModelFlags::of(self.target, self.config).options_and_traffic()?;
        for name in traffic.with_rollout() {
            remote::note(&format!("`rollout` of '{name}' has no effect here: its verdicts are not read"));
        }
        let mut runtimes = Runtimes::from(self.runtimes);
        // A Python model uses one core for each worker. On a GPU, more workers would only fill its memory.
        if infermux_gpu::gpus().unwrap_or_default().is_empty() {
            runtimes.python.workers.get_or_insert(environment::cores());
        }
        let score = async |server, model| self.files.score(server, model, input, format, &destinations).await;
        let tally = offline::run(options, runtimes, self.model.as_deref(), score)?;
        destinations.publish(tally)?;
        Ok(if tally.rejected > 0 { SOME_REJECTED } else { 0 })
    }
}

impl FileFlags {
    fn open_input(&self) -> Result<(File, Format)> {
        let name = self.input.display();
        let file = File::open(&self.input)
            .map_err(|cause| Error::invalid(format!("cannot open {name}: {cause}")))?;
        let format = Format::of_path(&self.input).ok_or_else(|| {
            Error::invalid(format!("the format of {name} is not known"))
                .with_hint("its name must end in .csv, .tsv, .jsonl or .parquet")
        })?;
        Ok((file, format))
    }

    async fn score(
        self,
        server: Server,
        model: ModelHandle,
        input: File,
        format: Format,
        destinations: &Destinations,
    ) -> Result<Tally> {
        let (signature, layout) = rows::layout(&model, None)?;
        let options = ReadOptions { keep: self.keep.clone(), ..self.table.options() };
        let name = self.input.display().to_string();
        let stream = Stream::open(input, format, &layout, options)
            .map_err(|error| rows::error(error).prefixed(format_args!("{name}: ")))?;
        stream.decoder().notes().iter().for_each(|text| remote::note(text));
        let scorer = Scorer { server, model, signature, input_name: name, keep: self.keep };
        scorer.run(stream, destinations.sink()?).await
    }
}
