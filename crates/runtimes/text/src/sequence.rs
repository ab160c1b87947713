//! What a model runs on.

/// The tokens of one text or pair, special ones included. There is at least one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sequence {
    pub ids: Vec<u32>,
    /// Each token's type, or nothing if all are 0.
    pub types: Vec<u8>,
    /// How many tokens at the start belong to the prompt, which some models leave out of pooling.
    pub prompt_length: usize,
}

impl Sequence {
    pub fn type_at(&self, index: usize) -> u8 {
        self.types.get(index).copied().unwrap_or(0)
    }
}
