//! Text encoders: embedders, rerankers and classifiers.
