//! A profile's `credential_process`: a command that prints credentials.
//!
//! Neither its output nor its arguments are ever repeated, since either may hold a secret.

use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use infermux_model::{Code, Error, Result};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::temporary::{Issued, Issuer, MAX_ANSWER_BYTES};

const TIMEOUT: Duration = Duration::from_secs(60);
const ADVICE: &str = "run that command by hand to see why";

pub struct Process(pub String);

#[derive(Deserialize)]
struct Output {
    #[serde(rename = "Version")]
    version: u32,
    #[serde(flatten)]
    issued: Issued,
}

#[async_trait]
impl Issuer for Process {
    async fn issue(&self) -> Result<Issued> {
        let late = |_| Err(Error::new(Code::Unavailable, format!("has not ended in {TIMEOUT:?}")));
        let issued = tokio::time::timeout(TIMEOUT, self.run()).await.unwrap_or_else(late);
        issued.map_err(|error| error.prefixed("its credential_process ").with_hint(ADVICE))
    }
}

impl Process {
    async fn run(&self) -> Result<Issued> {
        let words = shlex::split(&self.0).unwrap_or_default();
        let (program, arguments) = words.split_first().ok_or_else(|| Error::invalid("is not a command"))?;
        let unrun = |cause: std::io::Error| Error::invalid(format!("cannot be run ({cause})"));
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn().map_err(unrun)?;
        let mut printed = Vec::new();
        if let Some(output) = child.stdout.take() {
            output.take(MAX_ANSWER_BYTES as u64).read_to_end(&mut printed).await.map_err(unrun)?;
        }
        let status = child.wait().await.map_err(unrun)?;
        if !status.success() {
            // It most likely asks some service, which may share the store's outage.
            return Err(Error::new(Code::Unavailable, format!("failed ({status})")));
        }
        match serde_json::from_slice(&printed) {
            Ok(Output { version: 1, issued }) => Ok(issued),
            _ => Err(Error::invalid("printed no JSON with Version 1, AccessKeyId and SecretAccessKey")),
        }
    }
}
