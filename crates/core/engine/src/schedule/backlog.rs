//! The bound that every model version has, whatever its configuration: on the requests that it has
//! admitted and not yet answered.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use infermux_model::{Code, Error, Result};

const MAX_REQUESTS: usize = 65_536;
const MAX_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct Backlog {
    requests: AtomicUsize,
    bytes: AtomicUsize,
}

impl Backlog {
    /// A request of any size is let in when it is the only one.
    pub fn check(&self, model: &str, bytes: usize) -> Result<()> {
        let (requests, held) = (self.requests.load(Relaxed), self.bytes.load(Relaxed));
        if requests == 0 || (requests < MAX_REQUESTS && held + bytes <= MAX_BYTES) {
            return Ok(());
        }
        let message = format!(
            "Exceeds maximum queue size: model '{model}' holds {requests} unanswered requests of {held} \
             bytes, and the limits are {MAX_REQUESTS} and {MAX_BYTES}"
        );
        Err(Error::new(Code::Overloaded, message).with_hint("retry later, or add replicas"))
    }

    pub fn hold(&self, bytes: usize) {
        self.requests.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn release(&self, bytes: usize) {
        self.requests.fetch_sub(1, Relaxed);
        self.bytes.fetch_sub(bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_bytes_and_requests_are_bounded() {
        let backlog = Backlog::default();
        assert!(backlog.check("m", 2 * MAX_BYTES).is_ok());
        backlog.hold(MAX_BYTES - 1);
        assert!(backlog.check("m", 1).is_ok());
        assert_eq!(backlog.check("m", 2).unwrap_err().code(), Code::Overloaded);
        (1..MAX_REQUESTS).for_each(|_| backlog.hold(0));
        assert!(backlog.check("m", 0).is_err());
        backlog.release(0);
        assert!(backlog.check("m", 0).is_ok());
    }
}
