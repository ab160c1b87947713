//! Lines of the form `key=value value ...`.

use std::str::FromStr;

use crate::files::{Result, damaged, ensure, excerpt};

pub struct Block<'a> {
    /// What messages call it.
    pub name: String,
    fields: Vec<(&'a str, &'a str)>,
}

impl<'a> Block<'a> {
    pub fn new(name: String, text: &'a str) -> Self {
        Self { name, fields: text.lines().map(|line| line.split_once('=').unwrap_or((line, ""))).collect() }
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        // A block's last line keeps the first half of a CRLF.
        let field = self.fields.iter().find(|(name, _)| name.trim_ascii_end() == key);
        field.map(|(_, value)| value.trim_ascii())
    }

    /// An absent line is an empty list.
    pub fn all<T: FromStr>(&self, key: &str) -> Result<Vec<T>> {
        let wrong = |word| damaged(format!("`{key}` in {} holds '{}'", self.name, excerpt(word)));
        let words = self.get(key).unwrap_or_default().split(' ').filter(|word| !word.is_empty());
        words.map(|word| word.parse().map_err(|_| wrong(word))).collect()
    }

    pub fn exactly<T: FromStr>(&self, count: usize, key: &str) -> Result<Vec<T>> {
        let values = self.all(key)?;
        ensure(values.len() == count, || {
            format!("`{key}` in {} has {} values, not {count}", self.name, values.len())
        })?;
        Ok(values)
    }

    pub fn one<T: FromStr>(&self, key: &str) -> Result<T> {
        Ok(self.exactly(1, key)?.swap_remove(0))
    }
}
