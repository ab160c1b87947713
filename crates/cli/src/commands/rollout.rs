//! `infermux rollout`: asks a server where a rollout stands, or gives its verdict.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use infermux_client::{Method, Target};
use infermux_engine::{Error, Result};
use infermux_web::encode_segment;
use serde_json::Value;

use super::remote::{self, error};
use crate::logging::Escaped;

/// A verdict waits for the record's store.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args, Debug)]
pub struct Flags {
    /// What to do
    action: Action,

    /// The model's name
    model: String,

    /// Any replica
    #[arg(short, long, env = "INFERMUX_URL", default_value = "127.0.0.1:8000")]
    url: String,

    /// Promote or reject only if the candidate is this version
    #[arg(long, value_name = "VERSION")]
    model_version: Option<u64>,

    /// Print the server's whole answer, as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    access: AccessFlags,
}

#[derive(clap::ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
enum Action {
    /// Print the state and the evidence
    Status,
    /// Make the candidate the stable version, on every replica
    Promote,
    /// Take the candidate out of service, on every replica
    Reject,
}

/// What `replay` takes too.
#[derive(clap::Args, Debug)]
pub struct AccessFlags {
    /// The server's API key. The variable keeps it out of the list of processes
    #[arg(long, env = "INFERMUX_API_KEY", value_name = "KEY")]
    api_key: Option<String>,

    /// For https, the certificates to trust in place of the system's
    #[arg(long, env = "INFERMUX_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl AccessFlags {
    pub fn target(self, url: String) -> Target {
        let headers = remote::bearer(self.api_key).into_iter().collect();
        Target { url, headers, ca_file: self.ca_file, ..Target::default() }
    }
}

impl Flags {
    pub fn run(self) -> Result<u8> {
        let query = self.model_version.map(|version| format!("?version={version}")).unwrap_or_default();
        let (method, ending) = match self.action {
            Action::Status if query.is_empty() => (Method::GET, String::new()),
            Action::Status => return Err(Error::invalid("--model-version is for `promote` and `reject`")),
            Action::Promote => (Method::POST, format!("/promote{query}")),
            Action::Reject => (Method::POST, format!("/reject{query}")),
        };
        let path = format!("/_infermux/rollouts/{}{ending}", encode_segment(&self.model));
        let target = self.access.target(self.url);
        let call = async { infermux_client::call(&target, method, &path, TIMEOUT).await.map_err(error) };
        let status = serde_json::from_slice::<Value>(&remote::block_on(1, call)?).ok();
        let status = status.filter(|status| status["state"].is_string());
        let status = status.ok_or_else(|| Error::invalid("the answer is not the status of a rollout"))?;
        let text = if self.json { format!("{status:#}\n") } else { summary(&status) };
        remote::save("-".as_ref(), text.as_bytes()).map(|()| 0)
    }
}

fn summary(status: &Value) -> String {
    let mut text = String::new();
    let mut line = |name: &str, value: Option<String>| {
        if let Some(value) = value {
            let _ = writeln!(text, "{name:<11}{}", Escaped(&value));
        }
    };
    let words = |key: &str| status[key].as_str().map(String::from);
    let stage = words("stage").filter(|stage| stage != "shadow").map(|stage| format!(", {stage}"));
    let waits =
        if status["awaits_promotion"] == true { "; it has passed, and waits to be promoted" } else { "" };
    line("state", words("state").map(|state| format!("{state}{}{waits}", stage.unwrap_or_default())));
    line("stable", status["stable"].as_i64().map(|version| version.to_string()));
    line("candidate", status["candidate"].as_i64().map(|version| version.to_string()));
    line("reason", words("reason"));
    line("problem", words("problem"));
    let evidence = &status["evidence"];
    for (side, version) in [("stable", "baseline"), ("candidate", "candidate")] {
        let (requests, errors) = (evidence[side]["requests"].as_u64(), &evidence[side]["errors"]);
        let time = evidence[side]["run_ms"]["p95"].as_f64().map(|millis| format!(", p95 {millis} ms"));
        let counts =
            requests.map(|count| format!("{count} requests, {errors} errors{}", time.unwrap_or_default()));
        line(&format!("version {} ", status[version]), counts);
    }
    let agreement = evidence["agreement"].as_f64();
    line("agreement", agreement.map(|share| format!("{:.2}% of {}", share * 100.0, evidence["compared"])));
    text
}
