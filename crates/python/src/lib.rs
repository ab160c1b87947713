//! Supervised Python workers.
