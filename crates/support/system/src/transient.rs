//! Recognises transient failures where the system or a C library gives only a message.

const CAUSES: [&str; 20] = [
    "too many open files",
    "system error number 24",
    "cannot allocate memory",
    "out of memory",
    "bad_alloc",
    "failed to allocate",
    "can't allocate memory",
    "oom when allocating",
    "failed to map segment",
    "resource temporarily unavailable",
    "pthread_create failed",
    "no space left on device",
    "disk quota exceeded",
    "input/output error",
    "stale file handle",
    "connection refused",
    "connection reset",
    "timed out",
    "temporary failure in name resolution",
    "network is unreachable",
];

/// Whether `message` names a shortage, or a fault of a disk or the network.
pub fn names_transient_cause(message: &str) -> bool {
    let message = message.to_lowercase();
    CAUSES.iter().any(|cause| message.contains(cause))
}
