//! Where a service's tasks are kept, and who may read them there.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use infermux_engine::Target;
use infermux_web::encode_segment;

/// Under `state` a service is known by its name alone, so that replicas and upgrades may have its
/// code anywhere. In the default folder, the name also has a digest of the target, so that projects do not
/// share tasks.
pub fn folder_of(service: &Target, state: Option<&Path>) -> Option<PathBuf> {
    let Target::Service { name, target, folder, parameters } = service else { return None };
    let name = encode_segment(name);
    if let Some(state) = state {
        return std::path::absolute(state.join(name)).ok();
    }
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = named.or_else(|| Some(env::home_dir().filter(|it| it.is_absolute())?.join(".local/state")))?;
    let arguments = parameters.iter().find(|(key, _)| key == "arguments").map_or("{}", |(_, json)| json);
    Some(home.join("infermux").join(format!("{name}-{}", digest(folder, target, arguments))))
}

/// Part of the stored format: were it to change, an upgrade would lose sight of every task.
fn digest(folder: &Path, target: &str, arguments: &str) -> String {
    let (module, object) = target.split_once(':').unwrap_or((target, ""));
    let module = module.trim_start_matches("./").trim_end_matches(".py").replace('/', ".");
    let parts =
        [folder.as_os_str().as_encoded_bytes(), module.as_bytes(), object.as_bytes(), arguments.as_bytes()];
    let digest = ring::digest::digest(&ring::digest::SHA256, &parts.join(&0));
    digest.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    restrict_permissions(path)
}

/// Never opens a file that exists, since closing it would drop the locks that SQLite holds on it.
pub fn make_private_file(path: &Path) -> io::Result<()> {
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => restrict_permissions(path),
        created => created.map(drop),
    }
}

/// A restore from a backup, or Kubernetes' `fsGroup`, may have given other users access.
fn restrict_permissions(path: &Path) -> io::Result<()> {
    let mode = fs::metadata(path)?.permissions().mode();
    if mode & 0o077 == 0 { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode & 0o700)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_has_one_digest_however_it_is_spelled_and_in_every_release() {
        let of = |folder, target, arguments| digest(Path::new(folder), target, arguments);
        for target in ["app.main:Shop", "app/main.py:Shop", "./app/main.py:Shop"] {
            assert_eq!(of("/srv", target, "{}"), "8a189cfdd46dbc67");
        }
        for other in [
            of("/opt", "app.main:Shop", "{}"),
            of("/srv", "app.other:Shop", "{}"),
            of("/srv", "app.main:Shop", r#"{"size":"large"}"#),
        ] {
            assert_ne!(other, "8a189cfdd46dbc67");
        }
    }
}
