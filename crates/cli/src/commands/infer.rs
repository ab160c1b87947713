//! `infermux infer`: one request, from files.

use std::path::PathBuf;

use infermux_client::Spec;
use infermux_client::files::{self, Format};
use infermux_engine::{Error, Result};

use super::remote::{self, FileFlags, ModelFlags, TextFlags, error};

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

    /// Chat with a language model. Repeat it for further turns; - reads one from each line of standard input
    #[arg(
        long,
        value_name = "MESSAGE",
        allow_hyphen_values = true,
        conflicts_with_all = ["inputs", "output", "json", "protocol", "TextFlags"]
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
            if let Some(requests) = self.texts.read(usize::MAX)? {
                return client.infer(&requests.concat()).await.map_err(error);
            }
            if self.inputs.is_empty() && !client.inputs().is_empty() {
                let message = format!("no input was given; the model takes {}", Spec::list(client.inputs()));
                return Err(Error::invalid(message).with_hint("see the examples in `infermux infer --help`"));
            }
            match self.files.read(&client, &self.inputs, true)?.as_slice() {
                [inputs] => client.infer(inputs).await.map_err(error),
                many => {
                    Err(Error::invalid(format!("the file holds {} requests, and one is sent", many.len())))
                }
            }
        })?;
        if let Some((path, format)) = self.output.zip(format) {
            remote::save(&path, &format.write(&outputs).map_err(error)?)?;
        }
        let shown =
            if self.json { Format::Json.write(&outputs) } else { files::summary(&outputs).map(Into::into) };
        remote::save("-".as_ref(), &shown.map_err(error)?)?;
        Ok(0)
    }
}
