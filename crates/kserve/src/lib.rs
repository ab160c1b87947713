//! The KServe V2 and Triton front end.
