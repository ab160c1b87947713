//! Protocol definitions and the protobuf text format.
