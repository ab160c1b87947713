//! Generates Rust from every `.proto` file under `proto/`, with no `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let entries = WalkDir::new("proto").sort_by_file_name().into_iter();
    let mut files = entries.map(|entry| entry.map(DirEntry::into_path)).collect::<Result<Vec<_>, _>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));

    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true).open_files(&files)?;
    let with_comments = compiler.file_descriptor_set();

    // The copy inside the binary does without comments, which would double its size.
    let encoded = compiler.include_source_info(false).encode_file_descriptor_set();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), encoded)?;

    let mut config = prost_build::Config::new();
    config.bytes(["."]).btree_map(["."]).enable_type_names().include_file("packages.rs");
    config.compile_fds(with_comments)?;
    Ok(())
}
