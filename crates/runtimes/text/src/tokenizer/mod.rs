//! Turns text into the sequences that a model runs on, as `transformers` does.

mod definition;
mod offsets;

use std::collections::HashSet;

use infermux_model::{Error, Result};
use tokenizers::pipeline::Template;
use tokenizers::{EncodeOptions, Token, TruncationDirection};

use crate::folder::Folder;
use crate::sequence::Sequence;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    options: EncodeOptions,
    gives_types: bool,
    special_ids: HashSet<u32>,
    /// Whether an over-long text loses its start, unless a request says.
    pub cuts_left: bool,
}

/// How a text is fitted to a model.
#[derive(Clone, Copy)]
pub struct Truncation {
    /// Special tokens included.
    pub max_tokens: usize,
    pub cuts_left: bool,
}

impl Tokenizer {
    pub fn load(folder: &Folder) -> Result<Self> {
        let definition = definition::read(folder)?.to_string();
        let inner = tokenizers::from_str(&definition)
            .map_err(|cause| Error::invalid(format!("cannot read its tokenizer: {cause}")))?;
        let added = inner.get_added_vocabulary().get_added_tokens_decoder();
        let special_ids = added.filter(|(_, token)| token.special).map(|(id, _)| id).collect();
        let cuts_left = match folder.tokenizer_config["truncation_side"].as_str() {
            Some(side) => side == "left",
            None => inner.get_truncation().is_some_and(|it| it.direction == TruncationDirection::Left),
        };
        let options = (EncodeOptions::no_specials().without_padding().without_truncation())
            .with_encode_special_tokens(folder.tokenizer_config["split_special_tokens"] == true);
        Ok(Self { inner, options, gives_types: definition::gives_types(folder), special_ids, cuts_left })
    }

    pub fn vocabulary(&self) -> usize {
        self.inner.get_vocab_size(true)
    }

    pub fn token(&self, id: u32) -> String {
        self.inner.id_to_token(id).unwrap_or_default()
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.special_ids.contains(&id)
    }

    /// The whole of `text`, with no special tokens added.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        let encoded = self.inner.encode_into(text, &self.options, &mut tokens);
        encoded.map_err(|cause| Error::invalid(format!("cannot tokenize a text: {cause}")))?;
        Ok(tokens.into_iter().map(Token::id).collect())
    }

    fn template(&self, is_pair: bool) -> &Template {
        let templates = self.inner.get_post_processor();
        if is_pair { templates.pair() } else { templates.single() }
    }

    pub fn special_count(&self, is_pair: bool) -> usize {
        self.template(is_pair).n_special()
    }

    /// How many special tokens come before a single text.
    pub fn prefix_length(&self) -> usize {
        self.template(false).prefix.len()
    }

    /// Cuts a text or a pair to fit, and adds the special tokens.
    pub fn sequence(&self, first: &[u32], second: Option<&[u32]>, truncation: Truncation) -> Sequence {
        let template = self.template(second.is_some());
        let second = second.unwrap_or_default();
        let room = truncation.max_tokens.saturating_sub(template.n_special());
        let (first_kept, second_kept) = longest_first(first.len(), second.len(), room);
        let specials =
            |run: &'_ [(Token, u8)]| run.iter().map(|(token, kind)| (token.id(), *kind)).collect::<Vec<_>>();
        let text =
            |ids, kept, kind: u8| cut(ids, kept, truncation.cuts_left).iter().map(move |id| (*id, kind));
        let (ids, mut types): (Vec<_>, Vec<_>) = (specials(&template.prefix).into_iter())
            .chain(text(first, first_kept, template.a_type_id))
            .chain(specials(&template.infix))
            .chain(text(second, second_kept, template.b_type_id.unwrap_or_default()))
            .chain(specials(&template.suffix))
            .unzip();
        if !self.gives_types {
            types = Vec::new();
        }
        Sequence { ids, types, prompt_length: 0 }
    }

    /// How many tokens at the start of a text sentence-transformers takes for this prompt's.
    pub fn prompt_length(&self, prompt: &str, truncation: Truncation) -> Result<usize> {
        if prompt.is_empty() {
            return Ok(0);
        }
        let ids = self.sequence(&self.encode(prompt)?, None, truncation).ids;
        Ok(ids.len() - usize::from(ids.last().is_some_and(|id| self.is_special(*id))))
    }
}

pub fn cut(ids: &[u32], kept: usize, cuts_left: bool) -> &[u32] {
    if cuts_left { &ids[ids.len().saturating_sub(kept)..] } else { &ids[..kept.min(ids.len())] }
}

/// The lengths that fit `room`. The longer text is cut first, and keeps the odd token.
fn longest_first(first: usize, second: usize, room: usize) -> (usize, usize) {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first > second { (longer, shorter) } else { (shorter, longer) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_loses_only_what_it_must_and_the_longer_text_first() {
        for (first, second, room) in (0..1000).map(|it| (it / 100, it / 10 % 10, it % 10)) {
            let (a, b) = longest_first(first, second, room);
            assert_eq!(a + b, room.min(first + second));
            assert!(a <= first && b <= second);
            assert!((a == first || a + 1 >= b) && (b == second || b + 1 >= a));
        }
    }
}
