//! What a version holds in memory, by an estimate.

/// Queues, threads and a session make even the smallest model cost something.
const LEAST_BYTES: u64 = 1 << 20;

/// About what a worker of this backend holds, with its libraries, before it reads any weights.
/// `None` for a backend that has no workers.
pub(super) fn worker_bytes(backend: &str) -> Option<u64> {
    match backend {
        "python" | "service" => Some(48 << 20),
        "sklearn" | "xgboost" | "lightgbm" | "fil" => Some(96 << 20),
        "pytorch" | "tensorrt" => Some(256 << 20),
        _ => None,
    }
}

/// What one copy of a version holds. Each worker has its own, and native instances share one.
pub(super) fn estimate(backend: &str, file_bytes: u64) -> u64 {
    match worker_bytes(backend) {
        Some(worker) => file_bytes.saturating_add(worker),
        None if backend.is_empty() => 0,
        None => file_bytes.max(LEAST_BYTES),
    }
}
