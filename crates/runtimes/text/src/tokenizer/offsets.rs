//! Finds where in a text each token came from, which the tokenizer does not say.
//!
//! Each word is tokenized again by itself, and its tokens are matched against its normalised letters
//! from both ends. A token that cannot be placed for certain gets no place.

use std::ops::Range;

use tokenizers::DecodeOptions;
use tokenizers::pipeline::{Model, normalize_all};

use super::Tokenizer;

/// A normalised character, and the bytes that it came from.
type Letter = (char, Range<usize>);

impl Tokenizer {
    /// `ids` are all of `text`'s, with no special tokens added. Ranges are in bytes.
    pub fn offsets(&self, text: &str, ids: &[u32]) -> Vec<Option<Range<usize>>> {
        let (mut offsets, mut start) = (Vec::with_capacity(ids.len()), 0);
        while start < text.len() {
            // With the spaces before it, which some tokenizers make part of a word.
            let letters = text[start..].trim_start_matches(' ');
            let end = text.len() - letters.len() + letters.find(' ').unwrap_or(letters.len());
            match self.encode(&text[start..end]) {
                Ok(word) if ids[offsets.len()..].starts_with(&word) => {
                    offsets.extend(self.place(&word, &self.letters(text, start..end)));
                }
                _ => break,
            }
            start = end;
        }
        offsets.resize(ids.len(), None);
        offsets
    }

    fn letters(&self, text: &str, word: Range<usize>) -> Vec<Letter> {
        let mut letters = Vec::new();
        for (at, letter) in text[word.clone()].char_indices() {
            let bytes = word.start + at..word.start + at + letter.len_utf8();
            let normalised =
                normalize_all(self.inner.get_normalizers(), &text[bytes.clone()]).unwrap_or_default();
            letters.extend(normalised.chars().filter(|it| !it.is_whitespace()).map(|it| (it, bytes.clone())));
        }
        letters
    }

    fn spelling(&self, id: u32) -> Vec<char> {
        let token = match self.inner.get_model() {
            Model::BPE(_) => self.inner.decode(&[id], &DecodeOptions::default()).unwrap_or_default(),
            _ => self.token(id),
        };
        let is_word_piece = matches!(self.inner.get_model(), Model::WordPiece(_));
        let token = token.strip_prefix("##").filter(|_| is_word_piece).unwrap_or(&token);
        token.chars().filter(|it| !it.is_whitespace() && *it != '▁').collect()
    }

    fn place(&self, ids: &[u32], mut letters: &[Letter]) -> Vec<Option<Range<usize>>> {
        let span = |letters: &[Letter]| Some(letters.first()?.1.start..letters.last()?.1.end);
        let spells = |letters: &[Letter], spelling: Vec<char>| letters.iter().map(|it| it.0).eq(spelling);
        let (mut offsets, mut open) = (vec![None; ids.len()], 0..ids.len());
        while let Some(index) = open.clone().next()
            && let spelling = self.spelling(ids[index])
            && let Some((own, rest)) = letters.split_at_checked(spelling.len())
            && spells(own, spelling)
        {
            (offsets[index], letters, open.start) = (span(own), rest, index + 1);
        }
        while let Some(index) = open.clone().next_back()
            && let spelling = self.spelling(ids[index])
            && let Some((rest, own)) =
                letters.len().checked_sub(spelling.len()).map(|at| letters.split_at(at))
            && spells(own, spelling)
        {
            (offsets[index], letters, open.end) = (span(own), rest, index);
        }
        if open.len() == 1 {
            offsets[open.start] = span(letters);
        }
        offsets
    }
}
