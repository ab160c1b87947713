//! Builds a message from tokens, guided by its descriptor.

use std::fmt::Write;
use std::mem;

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value};

use super::lexer::{Lexer, Recovery, Token};
use super::{Error, MAX_DEPTH, MAX_FAULTS, MAX_VALUES, Position, Positions, Reading, scalar, suggest};

type Result<T> = std::result::Result<T, Error>;

pub(super) fn parse(text: &str, descriptor: MessageDescriptor) -> Reading<DynamicMessage> {
    let mut parser = Parser {
        lexer: Lexer::new(text),
        token: Token::End,
        position: Position::START,
        path: String::new(),
        positions: Positions::default(),
        faults: Vec::new(),
        depth: 0,
        values: 0,
    };
    let message = parser.advance().and_then(|_| parser.fields(descriptor, None));
    let message = message.map_err(|fault| parser.faults.push(fault)).ok();
    Reading { message, positions: parser.positions, faults: parser.faults }
}

/// A method fails only where the rest of the file cannot be made sense of.
struct Parser<'a> {
    lexer: Lexer<'a>,
    /// The token not yet consumed, and where it starts.
    token: Token<'a>,
    position: Position,
    /// The field being read, as [`Positions`] spells it.
    path: String,
    positions: Positions,
    faults: Vec<Error>,
    depth: usize,
    values: usize,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Result<Token<'a>> {
        let (token, position) = loop {
            let fault = match self.lexer.next() {
                Ok(next) => break next,
                Err(fault) => fault,
            };
            let Some(recovery) = self.lexer.recover(&fault) else { return Err(fault) };
            let position = fault.position;
            self.note(fault)?;
            if let Recovery::Token(token) = recovery {
                break (token, position);
            }
        };
        self.position = position;
        Ok(mem::replace(&mut self.token, token))
    }

    /// Records a fault that reading can go on after. One for each place is enough.
    fn note(&mut self, fault: Error) -> Result<()> {
        if self.faults.len() + 1 == MAX_FAULTS {
            return Err(fault);
        }
        if self.faults.last().is_none_or(|last| last.position != fault.position) {
            self.faults.push(fault);
        }
        Ok(())
    }

    /// Passes over a value of any kind, which leaves a gap in the field being read.
    fn skip_value(&mut self) -> Result<()> {
        self.positions.gaps.insert(self.path.clone());
        self.eat('-')?;
        let mut depth = 0_usize;
        loop {
            match (&self.token, depth) {
                (Token::Symbol('{' | '[' | '<'), _) => depth += 1,
                (Token::End, _) | (Token::Symbol(_), 0) => return Ok(()),
                (Token::Symbol('}' | ']' | '>'), _) => depth -= 1,
                (Token::Quoted(_), 0) => return self.joined_strings().map(drop),
                _ => {}
            }
            self.advance()?;
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn eat(&mut self, symbol: char) -> Result<bool> {
        let found = self.token == Token::Symbol(symbol);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expected(&self, what: &str) -> Error {
        Error::new(self.position, format!("expected {what}, but found {}", self.token))
    }

    /// Reads fields up to a closing symbol, given with where its partner is, or to the end.
    fn fields(&mut self, of: MessageDescriptor, closer: Option<(char, Position)>) -> Result<DynamicMessage> {
        let mut message = DynamicMessage::new(of.clone());
        let mut seen = Vec::new();
        loop {
            match (&self.token, closer) {
                (Token::End, None) => return Ok(message),
                (Token::End, Some((symbol, opened))) => {
                    let error = Error::new(opened, "this block is never closed");
                    return Err(error.with_hint(format!("add the missing `{symbol}`")));
                }
                (&Token::Symbol(found), Some((symbol, _))) if found == symbol => {
                    self.advance()?;
                    return Ok(message);
                }
                (Token::Symbol('['), _) if of.full_name() == "google.protobuf.Any" => {
                    self.any(&mut message)?
                }
                (&Token::Word(name), _) => {
                    let once = |field| self.refuse_repeat(&message, &field, &mut seen).map(|()| field);
                    match self.resolve(&of, name).and_then(once) {
                        Ok(field) => self.field(&mut message, &field)?,
                        Err(fault) => {
                            self.note(fault)?;
                            self.advance()?;
                            self.eat(':')?;
                            self.skip_value()?;
                        }
                    }
                }
                (_, Some((symbol, _))) => return Err(self.expected(&format!("a field's name or `{symbol}`"))),
                (_, None) => return Err(self.expected("a field's name")),
            }
            let _ = self.eat(',')? || self.eat(';')?;
        }
    }

    /// Finds a field by name, ignoring letter case and accepting its JSON name.
    fn resolve(&self, of: &MessageDescriptor, name: &str) -> Result<FieldDescriptor> {
        let alike = || of.fields().find(|f| f.name().eq_ignore_ascii_case(name) || f.json_name() == name);
        of.get_field_by_name(name).or_else(alike).ok_or_else(|| {
            let place = if self.path.is_empty() { of.name().to_owned() } else { format!("`{}`", self.path) };
            let error = Error::new(self.position, format!("unknown field {} in {place}", self.token))
                .with_hint(suggest(name, of.fields().map(|field| field.name().to_owned())));
            Error { unknown_field: Some(name.to_owned()), ..error }
        })
    }

    /// A second value would silently replace the first. As in protobuf's own parser, a first value
    /// that is the default does not count.
    fn refuse_repeat(
        &self,
        message: &DynamicMessage,
        field: &FieldDescriptor,
        seen: &mut Vec<(FieldDescriptor, u32)>,
    ) -> Result<()> {
        seen.retain(|(earlier, _)| message.has_field(earlier));
        if field.is_list() || field.is_map() {
            return Ok(());
        }
        let oneof = field.containing_oneof();
        let rival = |other: &FieldDescriptor| {
            other == field || (oneof.is_some() && other.containing_oneof() == oneof)
        };
        if let Some((earlier, line)) = seen.iter().find(|(other, _)| rival(other)) {
            let message = if earlier == field {
                format!("`{}` is already set on line {line}", field.name())
            } else {
                format!("`{}` cannot be set together with `{}` on line {line}", field.name(), earlier.name())
            };
            return Err(Error::new(self.position, message).with_hint("keep one of the two"));
        }
        seen.push((field.clone(), self.position.line));
        Ok(())
    }

    fn field(&mut self, message: &mut DynamicMessage, field: &FieldDescriptor) -> Result<()> {
        let outer = self.path.len();
        self.path.extend([if outer == 0 { "" } else { "." }, field.name()]);
        self.note_position();
        self.advance()?;
        let colon = self.eat(':')?;
        if !colon && field.kind().as_message().is_none() && self.token != Token::Symbol('[') {
            self.note(self.expected(&format!("`:` after `{}`", field.name())))?;
        }
        if (field.is_list() || field.is_map()) && self.eat('[')? {
            while !self.eat(']')? {
                self.store(message, field)?;
                if !self.eat(',')? && self.token != Token::Symbol(']') {
                    let fault = self.expected(&format!("`,` or `]` in the list `{}`", field.name()));
                    if self.token != Token::Symbol('{') {
                        return Err(fault);
                    }
                    self.note(fault)?;
                }
            }
        } else {
            self.store(message, field)?;
        }
        self.path.truncate(outer);
        Ok(())
    }

    fn note_position(&mut self) {
        self.positions.written.entry(self.path.clone()).or_insert(self.position);
    }

    /// Reads one value of `field`, and sets or appends it.
    fn store(&mut self, message: &mut DynamicMessage, field: &FieldDescriptor) -> Result<()> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Error::new(self.position, format!("the file has more than {MAX_VALUES} values")));
        }
        if !field.is_list() && !field.is_map() {
            if let Some(value) = self.value(field)? {
                message.set_field(field, value);
            }
            return Ok(());
        }
        match message.get_field_mut(field) {
            Value::List(items) => {
                let outer = self.path.len();
                if field.kind().as_message().is_some() {
                    let _ = write!(self.path, "[{}]", items.len());
                    self.note_position();
                }
                items.extend(self.value(field)?);
                self.path.truncate(outer);
            }
            // As in protobuf's own parser, the last entry with a key wins.
            Value::Map(entries) => {
                let entry = self.value(field)?;
                let part =
                    |number| Some(entry.as_ref()?.as_message()?.get_field_by_number(number)?.into_owned());
                entries.extend(part(1).and_then(Value::into_map_key).zip(part(2)));
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` after a fault.
    fn value(&mut self, field: &FieldDescriptor) -> Result<Option<Value>> {
        let (kind, start) = (field.kind(), self.position);
        match (&kind, &self.token) {
            (Kind::Message(of), Token::Symbol('{' | '<')) => {
                return self.block(of.clone()).map(Value::Message).map(Some);
            }
            (Kind::Bytes, Token::Quoted(_)) => return Ok(Some(Value::Bytes(self.joined_strings()?.into()))),
            (Kind::String, Token::Quoted(_)) => {
                let text = String::from_utf8(self.joined_strings()?);
                let not_text = |_| Error::new(start, format!("`{}` is not valid UTF-8", field.name()));
                return text.map(Value::String).map(Some).map_err(not_text);
            }
            _ => {}
        }
        let negative = self.eat('-')?;
        if let Token::Word(word) = self.token
            && let Some(value) = scalar::from_word(&kind, negative, word)
        {
            self.advance()?;
            return Ok(Some(value));
        }
        let found = match self.token {
            Token::Word(word) if negative => format!("`-{word:.100}`"),
            ref token => token.to_string(),
        };
        let error = Error::new(
            start,
            format!("`{}` takes {}, but found {found}", field.name(), scalar::describe(&kind)),
        );
        self.note(match (&kind, &self.token) {
            (Kind::Enum(values), Token::Word(word)) => {
                error.with_hint(suggest(word, values.values().map(|value| value.name().to_owned())))
            }
            (Kind::Message(of), _) => match of.fields().next() {
                Some(first) => error.with_hint(format!("write `{} {{ {}: … }}`", field.name(), first.name())),
                None => error.with_hint(format!("write `{} {{}}`", field.name())),
            },
            (_, Token::Quoted(_)) => error.with_hint("leave out the quotes"),
            (Kind::String, Token::Word(word)) => error.with_hint(format!("write \"{word:.100}\"")),
            _ => error,
        })?;
        self.skip_value().map(|()| None)
    }

    /// Strings that follow one another are one string.
    fn joined_strings(&mut self) -> Result<Vec<u8>> {
        let mut joined = Vec::new();
        while let Token::Quoted(part) = &mut self.token {
            joined.append(part);
            self.advance()?;
        }
        Ok(joined)
    }

    fn block(&mut self, of: MessageDescriptor) -> Result<DynamicMessage> {
        let opened = self.position;
        let closer = match self.token {
            Token::Symbol('{') => '}',
            Token::Symbol('<') => '>',
            _ => return Err(self.expected("`{`")),
        };
        if self.depth == MAX_DEPTH {
            return Err(Error::new(opened, format!("blocks nest more than {MAX_DEPTH} deep")));
        }
        self.advance()?;
        self.depth += 1;
        let message = self.fields(of, Some((closer, opened)))?;
        self.depth -= 1;
        Ok(message)
    }

    /// Reads `[domain/package.Type] { … }`, which is how an `Any` is spelled.
    fn any(&mut self, any: &mut DynamicMessage) -> Result<()> {
        let start = self.position;
        self.advance()?;
        let mut url = String::new();
        while !self.eat(']')? {
            match self.token {
                Token::Word(word) => url.push_str(word),
                Token::Symbol(symbol @ ('/' | '-')) => url.push(symbol),
                _ => return Err(self.expected("a type's URL and `]`")),
            }
            self.advance()?;
        }
        let name = url.rsplit('/').next().unwrap_or_default();
        let of = any.descriptor().parent_pool().get_message_by_name(name);
        let of = of.ok_or_else(|| Error::new(start, format!("unknown message type `{name:.100}`")))?;
        self.eat(':')?;
        let encoded = self.block(of)?.encode_to_vec();
        any.set_field_by_name("type_url", Value::String(url));
        any.set_field_by_name("value", Value::Bytes(encoded.into()));
        Ok(())
    }
}
