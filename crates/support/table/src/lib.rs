//! Tables in CSV, JSON and Parquet.
