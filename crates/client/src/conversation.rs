//! A chat of several turns with a language model.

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
    pub async fn say(&mut self, text: &str, mut show: impl FnMut(&str) + Send) -> Result<()> {
        self.messages.push(chat::message("user", text));
        let Client { endpoint, target, connection, timeout, .. } = &mut self.client;
        let call = chat::ask(endpoint, target, &self.messages)?;
        let (mut stream, mut answer) = (chat::Stream::default(), String::new());
        let mut on_piece = |piece: &[u8]| -> Result<()> {
            let text = stream.read(piece)?;
            show(&text.replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), ""));
            answer += &text;
            Ok(())
        };
        let called = tokio::time::timeout(*timeout, connection.call(call, Keep::Pieces(&mut on_piece))).await;
        called.unwrap_or_else(|_| Err(timed_out(*timeout)))?;
        stream.finish()?;
        self.messages.push(chat::message("assistant", &answer));
        Ok(())
    }
}
