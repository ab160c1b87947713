//! Releases answers in the order of their requests, for `preserve_ordering`.

use std::collections::BTreeMap;

#[derive(Debug)]
pub(crate) struct ReorderBuffer<T> {
    issued: u64,
    next: u64,
    held: BTreeMap<u64, Option<T>>,
}

impl<T> ReorderBuffer<T> {
    pub fn new() -> Self {
        Self { issued: 0, next: 0, held: BTreeMap::new() }
    }

    pub fn issue(&mut self) -> u64 {
        self.issued += 1;
        self.issued - 1
    }

    /// Marks `turn` as ended, with its answer if that must keep its order, and returns the answers now due.
    pub fn end(&mut self, turn: u64, answer: Option<T>) -> impl Iterator<Item = T> {
        self.held.insert(turn, answer);
        let due = std::iter::from_fn(|| self.held.remove(&self.next).inspect(|_| self.next += 1));
        due.flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_leave_in_the_order_of_their_turns() {
        let mut reorder = ReorderBuffer::new();
        let [first, failed, third] = [(); 3].map(|()| reorder.issue());
        assert_eq!(reorder.end(third, Some("third")).count(), 0);
        assert_eq!(reorder.end(failed, None).count(), 0);
        assert_eq!(reorder.end(first, Some("first")).collect::<Vec<_>>(), ["first", "third"]);
    }
}
