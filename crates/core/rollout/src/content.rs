//! Names a version by what its files hold, the same way on every replica and from any store.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use infermux_system::files::{MAX_DEPTH, is_ignored};
use ring::digest::{Context, SHA256, digest};
use walkdir::WalkDir;

/// SHA-256 over each file's path below `folder`, a zero byte, and the SHA-256 of its bytes, in order of name.
pub(crate) fn identify(folder: &Path) -> io::Result<String> {
    let (mut whole, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 18]);
    let walk = WalkDir::new(folder).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_ignored(entry.file_name())) {
        let entry = match entry {
            Ok(entry) if entry.file_type().is_file() => entry,
            Err(error) if error.depth() == 0 && error.path() == Some(folder) => return Err(error.into()),
            // As for a poll, a dangling link matters only if the runtime needs it.
            _ => continue,
        };
        let (mut file, mut own) = (File::open(entry.path())?, Context::new(&SHA256));
        while let length @ 1.. = file.read(&mut buffer)? {
            own.update(&buffer[..length]);
        }
        whole.update(entry.path().strip_prefix(folder).unwrap_or(entry.path()).as_os_str().as_bytes());
        whole.update(&[0]);
        whole.update(own.finish().as_ref());
    }
    Ok(whole
        .finish()
        .as_ref()
        .iter()
        .fold("sha256:".into(), |text: String, byte| text + &format!("{byte:02x}")))
}

/// The same in every build, unlike the standard library's hashes.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref().first_chunk().map_or(0, |first| u64::from_be_bytes(*first))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identified(files: &[(&str, &str)]) -> String {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        identify(folder.path()).unwrap()
    }

    /// Records hold these digests, so the value must never change.
    #[test]
    fn it_depends_on_names_and_bytes_alone() {
        let plain = identified(&[("a/b", "1"), ("c", "2")]);
        assert_eq!(plain, "sha256:95f1cf5d0b5959716ce41e55d3ea220f4a70b6cdb7225e76ba3ac8d5f7df60d5");
        assert_eq!(identified(&[("c", "2"), ("a/b", "1"), (".swap", ""), ("__pycache__/c.pyc", "")]), plain);
        assert_ne!(identified(&[("a/b", "2"), ("c", "1")]), plain);
    }
}
