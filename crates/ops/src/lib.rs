//! Metrics and gRPC health.
