//! A chat of several turns with a language model.

use std::pin::pin;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;

use crate::client::timed_out;
use crate::connection::Keep;
use crate::protocol::chat;
use crate::{Client, Result};

pub struct Conversation {
    client: Client,
    messages: Vec<Value>,
}

impl Conversation {
    pub fn new(client: Client) -> Self {
        Self { client, messages: Vec::new() }
    }

    /// Has `show` print the answer as it comes, with nothing in it that a terminal would obey.
    /// The client's timeout bounds each silence, since a long answer may take any time.
    pub async fn say(&mut self, text: &str, mut show: impl FnMut(&str) + Send) -> Result<()> {
        self.messages.push(chat::message("user", text));
        let Client { endpoint, target, connection, timeout, .. } = &mut self.client;
        let call = chat::ask(endpoint, target, &self.messages)?;
        let (mut stream, mut answer) = (chat::Stream::default(), String::new());
        let last_piece = Mutex::new(Instant::now());
        let mut on_piece = |piece: &[u8]| -> Result<()> {
            *last_piece.lock() = Instant::now();
            let text = stream.read(piece)?;
            show(&text.replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), ""));
            answer += &text;
            Ok(())
        };
        let outcome = {
            let mut called = pin!(connection.call(call, Keep::Pieces(&mut on_piece)));
            loop {
                let heard = *last_piece.lock();
                match tokio::time::timeout(timeout.saturating_sub(heard.elapsed()), called.as_mut()).await {
                    Ok(outcome) => break outcome,
                    Err(_) if *last_piece.lock() == heard => break Err(timed_out(*timeout)),
                    Err(_) => {}
                }
            }
        };
        outcome?;
        stream.finish()?;
        self.messages.push(chat::message("assistant", &answer));
        Ok(())
    }
}
