//! Datatypes, shapes and buffers, and their JSON spelling.
