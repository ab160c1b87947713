//! Cuts text into tokens, dropping white space and comments.

use std::fmt;

use super::{Error, Position};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token<'a> {
    /// A name or an unsigned number; only the field's type says which was meant.
    Word(&'a str),
    /// A quoted string, with its escapes undone.
    Quoted(Vec<u8>),
    Symbol(char),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(word) => write!(f, "`{word:.100}`"),
            Self::Quoted(bytes) => {
                write!(f, "the string \"{:.100}\"", String::from_utf8_lossy(bytes).escape_debug().to_string())
            }
            Self::Symbol(symbol) => write!(f, "`{symbol}`"),
            Self::End => f.write_str("the end of the file"),
        }
    }
}

pub(super) enum Recovery<'a> {
    Token(Token<'a>),
    Blank,
}

pub(super) struct Lexer<'a> {
    rest: &'a str,
    position: Position,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { rest: text, position: Position::START }
    }

    pub(super) fn next(&mut self) -> Result<(Token<'a>, Position), Error> {
        self.skip_blanks();
        let start = self.position;
        let token = match self.peek() {
            None => Token::End,
            Some(c) if c.is_ascii_alphanumeric() || c == '_' || c == '.' => Token::Word(self.word()),
            Some(quote @ ('"' | '\'')) => Token::Quoted(self.quoted(quote)?),
            Some('/') if self.rest.starts_with("//") || self.rest.starts_with("/*") => {
                return Err(Error::new(start, "unexpected `/`").with_hint("comments start with `#`"));
            }
            Some(c @ ('{' | '}' | '[' | ']' | '<' | '>' | ':' | ',' | ';' | '-' | '/')) => {
                self.bump();
                Token::Symbol(c)
            }
            Some(c) => return Err(stray(c, start)),
        };
        Ok((token, start))
    }

    /// After `error`, reads the intended token if the mistake is a common one.
    pub(super) fn recover(&mut self, error: &Error) -> Option<Recovery<'a>> {
        let line = self.rest.split(['\n', '\r']).next().filter(|_| error.position == self.position)?;
        let (slip, recovery) = match self.peek()? {
            '=' => ("=", Recovery::Token(Token::Symbol(':'))),
            '/' if line.starts_with("//") => (line, Recovery::Blank),
            '$' if line.starts_with("${") => {
                let placeholder = &line[..=line.find('}')?];
                (placeholder, Recovery::Token(Token::Word(placeholder)))
            }
            opening @ ('“' | '‘') => {
                let (inside, after) = line[opening.len_utf8()..].split_once(['”', '’'])?;
                (&line[..line.len() - after.len()], Recovery::Token(Token::Quoted(inside.into())))
            }
            _ => return None,
        };
        for _ in slip.chars() {
            self.bump();
        }
        Some(recovery)
    }

    fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    fn bump(&mut self) -> Option<char> {
        let c = self.peek()?;
        self.rest = &self.rest[c.len_utf8()..];
        if c == '\n' || (c == '\r' && !self.rest.starts_with('\n')) {
            self.position = Position { line: self.position.line + 1, column: 1 };
        } else {
            self.position.column += 1;
        }
        Some(c)
    }

    fn skip_blanks(&mut self) {
        let mut in_comment = false;
        while let Some(c) = self.peek() {
            match c {
                '#' => in_comment = true,
                '\n' | '\r' => in_comment = false,
                // Joining files leaves byte order marks in the middle.
                _ if in_comment || c.is_whitespace() || c == '\u{feff}' => {}
                _ => return,
            }
            self.bump();
        }
    }

    fn word(&mut self) -> &'a str {
        let all = self.rest;
        let decimal = all.starts_with(|c: char| c.is_ascii_digit() || c == '.') && !all.starts_with("0x");
        let mut last = ' ';
        while let Some(c) = self.peek() {
            let exponent_sign = decimal && matches!((last, c), ('e' | 'E', '+' | '-'));
            if !(c.is_ascii_alphanumeric() || c == '_' || c == '.' || exponent_sign) {
                break;
            }
            last = c;
            self.bump();
        }
        &all[..all.len() - self.rest.len()]
    }

    fn quoted(&mut self, quote: char) -> Result<Vec<u8>, Error> {
        let start = self.position;
        self.bump();
        let mut bytes = Vec::new();
        loop {
            let here = self.position;
            match self.bump() {
                None | Some('\n' | '\r') => {
                    let error = Error::new(start, "this string does not end on its line");
                    return Err(error.with_hint(format!("close it with {quote}")));
                }
                Some(c) if c == quote => return Ok(bytes),
                Some(c @ char::REPLACEMENT_CHARACTER) => return Err(stray(c, here)),
                Some('\\') => self.escape(&mut bytes).ok_or_else(|| {
                    Error::new(here, "invalid escape in a string").with_hint("a backslash is written `\\\\`")
                })?,
                Some(c) => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if self.peek()?.is_digit(8) {
            bytes.push(self.digits(8, 1, 3)?.try_into().ok()?);
            return Some(());
        }
        let byte = match self.bump()? {
            'a' => 7,
            'b' => 8,
            't' => b'\t',
            'n' => b'\n',
            'v' => 11,
            'f' => 12,
            'r' => b'\r',
            c @ ('\\' | '\'' | '"' | '?') => c as u8,
            'x' | 'X' => self.digits(16, 1, 2)? as u8,
            width @ ('u' | 'U') => {
                let c =
                    if width == 'u' { self.utf16_escape() } else { char::from_u32(self.digits(16, 8, 8)?) };
                bytes.extend(c?.encode_utf8(&mut [0; 4]).as_bytes());
                return Some(());
            }
            _ => return None,
        };
        bytes.push(byte);
        Some(())
    }

    fn utf16_escape(&mut self) -> Option<char> {
        let first = self.digits(16, 4, 4)?;
        char::from_u32(first).or_else(|| {
            (self.bump()? == '\\' && self.bump()? == 'u').then_some(())?;
            char::decode_utf16([first as u16, self.digits(16, 4, 4)? as u16]).next()?.ok()
        })
    }

    fn digits(&mut self, radix: u32, fewest: usize, most: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        while count < most
            && let Some(digit) = self.peek().and_then(|c| c.to_digit(radix))
        {
            (value, count) = (value * radix + digit, count + 1);
            self.bump();
        }
        (count >= fewest).then_some(value)
    }
}

fn stray(c: char, position: Position) -> Error {
    let error = Error::new(position, format!("unexpected character `{}`", c.escape_debug()));
    match c {
        '\0' | char::REPLACEMENT_CHARACTER => {
            Error::new(position, "this is not UTF-8 text").with_hint("save the file as UTF-8")
        }
        '“' | '”' | '‘' | '’' => error.with_hint("strings take straight quotes"),
        '=' => error.with_hint("a field is written `name: value`"),
        '$' => error.with_hint("fill in the template's placeholders first"),
        _ => error,
    }
}
