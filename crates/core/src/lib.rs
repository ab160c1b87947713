//! Configuration, lifecycle, schedulers and statistics.
