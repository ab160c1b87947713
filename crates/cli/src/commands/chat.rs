//! `infermux infer --chat`: a conversation, printed as it comes.

use std::io::{IsTerminal, Write};

use infermux_client::{Client, Conversation};
use infermux_engine::{Error, Result};

use super::remote::error;

/// Each of `turns` is a message, or `-` for those on the lines of standard input.
pub async fn run(client: Client, turns: &[String]) -> Result<()> {
    let mut conversation = Conversation::new(client);
    for turn in turns {
        if turn != "-" {
            say(&mut conversation, turn).await?;
            continue;
        }
        // On another thread, so that a connection which the server closes meanwhile is noticed.
        while let Some(line) = tokio::task::spawn_blocking(next_line).await.unwrap_or(Ok(None))? {
            if !line.is_empty() {
                say(&mut conversation, &line).await?;
            }
        }
    }
    Ok(())
}

async fn say(conversation: &mut Conversation, text: &str) -> Result<()> {
    let show = |text: &str| {
        let mut out = std::io::stdout();
        let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    };
    let said = conversation.say(text, show).await;
    show("\n");
    said.map_err(error)
}

fn next_line() -> Result<Option<String>> {
    let (input, mut line) = (std::io::stdin(), String::new());
    if input.is_terminal() {
        let _ = write!(std::io::stderr(), "> ");
    }
    let read =
        input.read_line(&mut line).map_err(|cause| Error::invalid(format!("standard input: {cause}")))?;
    Ok((read > 0).then(|| line.trim_start_matches('\u{feff}').trim().to_owned()))
}
