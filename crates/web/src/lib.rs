//! What the front ends share: bodies, limits and compression.
