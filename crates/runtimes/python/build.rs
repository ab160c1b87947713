//! Lists the files of the Python packages, so that the binary can hold them.

use std::error::Error;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    let root = fs::canonicalize("../../../python")?;
    println!("cargo::rerun-if-changed=../../../python");
    let mut files = Vec::new();
    find_files(&root, &mut files)?;
    files.sort();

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

fn find_files(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name() == "__pycache__" || entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.path().is_dir() {
            find_files(&entry.path(), found)?;
        } else {
            found.push(entry.path());
        }
    }
    Ok(())
}
