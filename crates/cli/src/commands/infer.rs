//! `infermux infer`: one request, from files.

use std::path::PathBuf;

use infermux_client::Spec;
use infermux_client::files::{self, Format};
use infermux_engine::{Error, Result};

use super::remote::{self, FileFlags, ModelFlags, TextFlags, error};

/// How many of a photo's classes are printed, unless `--classification` says.
const SHOWN_CLASSES: u32 = 5;

#[derive(clap::Args, Debug)]
pub struct Flags {
    #[command(flatten)]
    model: ModelFlags,

    /// A .npy, .npz, JSON, CSV, Parquet, JPEG, PNG or WebP file, - for standard input, or JSON itself
    #[arg(value_name = "[NAME=]INPUT", allow_negative_numbers = true, conflicts_with = "TextFlags")]
    inputs: Vec<String>,

    /// Save the outputs as .json, .csv, .npy or .npz
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print the outputs whole, as JSON
    #[arg(long)]
    json: bool,

    /// Get each output's N highest scores with their labels, or with 0 its values [default: 5 to print a photo's, if it has labels]
    #[arg(long, value_name = "N")]
    classification: Option<u32>,

    /// Chat with a language model. Repeat it for further turns; - reads one from each line of standard input
    #[arg(
        long,
        value_name = "MESSAGE",
        allow_hyphen_values = true,
        conflicts_with_all = ["inputs", "output", "json", "classification", "protocol", "TextFlags"]
    )]
    chat: Vec<String>,

    #[command(flatten)]
    texts: TextFlags,

    #[command(flatten)]
    files: FileFlags,
}

impl Flags {
    pub fn run(self) -> Result<u8> {
        if !self.chat.is_empty() {
            let chat = async { super::chat::run(self.model.connect_for_chat().await?, &self.chat).await };
            return remote::block_on(1, chat).map(|()| 0);
        }
        let format = self.output.as_deref().map(Format::of).transpose().map_err(error)?;
        let outputs = remote::block_on(1, async {
            let mut client = self.model.connect().await?;
            let requests = match self.texts.read(usize::MAX)? {
                Some(requests) => vec![requests.concat()],
                None if self.inputs.is_empty() && !client.inputs().is_empty() => {
                    let message =
                        format!("no input was given; the model takes {}", Spec::list(client.inputs()));
                    return Err(
                        Error::invalid(message).with_hint("see the examples in `infermux infer --help`")
                    );
                }
                None => self.files.read(&mut client, &self.inputs, true)?,
            };
            let [inputs] = requests.as_slice() else {
                return Err(Error::invalid(format!(
                    "the file holds {} requests, and one is sent",
                    requests.len()
                )));
            };
            match self.classification {
                Some(classes) => client.set_classes(classes).map_err(error)?,
                None if !self.json && format.is_none() => {
                    return client.infer_with_labels(inputs, SHOWN_CLASSES).await.map_err(error);
                }
                None => {}
            }
            client.infer(inputs).await.map_err(error)
        })?;
        if let Some((path, format)) = self.output.zip(format) {
            remote::save(&path, &format.write(&outputs).map_err(error)?)?;
        }
        let shown = match format {
            _ if self.json => Format::Json.write(&outputs),
            Some(_) => Ok(files::shapes(&outputs).into()),
            None => files::summary(&outputs).map(Into::into),
        };
        remote::save("-".as_ref(), &shown.map_err(error)?)?;
        Ok(0)
    }
}
