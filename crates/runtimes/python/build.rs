//! Lists the files of the Python packages, so that the binary can hold them.

use std::error::Error;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

fn main() -> Result<(), Box<dyn Error>> {
    let root = fs::canonicalize("../../../python")?;
    println!("cargo::rerun-if-changed=../../../python");
    let is_source = |entry: &DirEntry| {
        entry.file_name() != "__pycache__" && !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = WalkDir::new(&root).sort_by_file_name().into_iter().filter_entry(is_source);
    let mut files = entries.map(|entry| entry.map(DirEntry::into_path)).collect::<Result<Vec<_>, _>>()?;
    files.retain(|path| path.is_file());

    let mut digest = DefaultHasher::new();
    let mut code = String::from("const FILES: &[(&str, &[u8])] = &[\n");
    for file in files {
        let name = file.strip_prefix(&root)?;
        (name, fs::read(&file)?).hash(&mut digest);
        writeln!(code, "    ({name:?}, include_bytes!({file:?})),")?;
    }
    writeln!(code, "];\nconst DIGEST: &str = \"{:016x}\";", digest.finish())?;
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("package.rs"), code)?)
}
