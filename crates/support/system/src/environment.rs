//! What the machine offers: its cores, a Python interpreter, and the shared libraries in wheels.
//!
//! Interpreters and libraries are looked for in one order: a flag or variable, the environment that holds the
//! binary, `VIRTUAL_ENV` or `CONDA_PREFIX`, `python3` on `PATH`, the system's loader. Starting Python takes
//! longer than starting the server, so its folders are derived from its path. It is run only if it is a
//! wrapper script, such as pyenv's.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs};

use infermux_model::{Code, Error, Result};

const INTERPRETER_VARIABLE: &str = "INFERMUX_PYTHON";

/// The cores that this process may use, given its CPU affinity and its cgroup's quota.
pub fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// Our folder in the user's cache. It may not exist, or be writable.
pub fn cache_folder() -> Option<PathBuf> {
    let named = path_variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("infermux"))
}

/// The interpreter that runs Python models. `flag` is a path, or a name on `PATH`.
///
/// Links are not followed, since a virtual environment is known by the path of its link.
pub fn find_interpreter(flag: Option<&Path>) -> Result<PathBuf> {
    if let Some(chosen) = flag.map(Path::to_owned).or_else(|| path_variable(INTERPRETER_VARIABLE)) {
        return find_program(&chosen).ok_or_else(|| {
            let message = format!("the Python interpreter '{}' is not a program", chosen.display());
            Error::new(Code::FailedPrecondition, message)
                .with_hint(format!("correct the flag, or {INTERPRETER_VARIABLE}"))
        });
    }
    let in_prefixes = prefixes().map(|prefix| prefix.join("bin/python3")).find(|path| is_program(path));
    in_prefixes.or_else(|| find_program(Path::new("python3"))).ok_or_else(|| {
        Error::new(Code::FailedPrecondition, "no Python interpreter was found").with_hint(format!(
            "install Python 3.9 or later and put `python3` on PATH, or set {INTERPRETER_VARIABLE}"
        ))
    })
}

/// A program that a package installs: in the environment that holds the binary, the active one, or on `PATH`.
pub fn find_installed(name: &str) -> Option<PathBuf> {
    let in_prefixes = prefixes().map(|prefix| prefix.join("bin").join(name)).find(|path| is_program(path));
    in_prefixes.or_else(|| find_program(Path::new(name)))
}

/// A shared library that its makers ship in a wheel.
#[derive(Debug, Clone, Copy)]
pub struct Library {
    /// The environment variable that gives its path.
    pub variable: &'static str,
    /// Its folder under `site-packages`: `onnxruntime/capi`.
    pub wheel_folder: &'static str,
    /// Its file's name in the wheel, which a version may follow: `libonnxruntime.so`.
    pub wheel_file: &'static str,
    /// The names under which the system's loader may know it.
    pub system_names: &'static [&'static str],
}

impl Library {
    /// What to hand to `dlopen`, best first; the caller keeps the first that opens. It is lazy, so
    /// later places cost nothing. A flag or variable gives the only candidate, and bare names for
    /// the system's loader come last.
    pub fn candidates(&self, flag: Option<&Path>) -> Box<dyn Iterator<Item = PathBuf>> {
        if let Some(chosen) = self.chosen(flag) {
            return Box::new(std::iter::once(chosen));
        }
        let library = *self;
        let in_wheels = package_folders().filter_map(move |folder| library.file_under(&folder));
        Box::new(in_wheels.chain(self.system_names.iter().map(PathBuf::from)))
    }

    /// The path that the operator gave, if any.
    pub fn chosen(&self, flag: Option<&Path>) -> Option<PathBuf> {
        flag.map(Path::to_owned).or_else(|| path_variable(self.variable))
    }

    fn file_under(&self, packages: &Path) -> Option<PathBuf> {
        children(&packages.join(self.wheel_folder), self.wheel_file).pop()
    }
}

/// Every folder that may hold installed wheels, best first.
fn package_folders() -> impl Iterator<Item = PathBuf> {
    let chosen = path_variable(INTERPRETER_VARIABLE).into_iter().flat_map(|name| packages_of(&name));
    let in_prefixes = prefixes().flat_map(|prefix| packages_under(&prefix, "python3"));
    let on_path = std::iter::once("python3").flat_map(|name| packages_of(Path::new(name)));
    chosen.chain(in_prefixes).chain(on_path)
}

/// The environment that holds the binary, then the active one.
fn prefixes() -> impl Iterator<Item = PathBuf> {
    let binary = env::current_exe().ok().filter(|path| path.parent().is_some_and(|dir| dir.ends_with("bin")));
    let own = binary.and_then(|path| prefix_of(&path).map(Path::to_owned));
    [own, path_variable("VIRTUAL_ENV"), path_variable("CONDA_PREFIX")].into_iter().flatten()
}

fn prefix_of(program: &Path) -> Option<&Path> {
    program.parent()?.parent()
}

/// Where the interpreter called `name` imports from.
fn packages_of(name: &Path) -> Vec<PathBuf> {
    let Some(interpreter) = find_program(name) else { return Vec::new() };
    if is_script(&interpreter) {
        return ask_for_packages(&interpreter);
    }
    let mut folders: Vec<PathBuf> = env::var_os("PYTHONPATH").iter().flat_map(env::split_paths).collect();
    folders.retain(|folder| folder.is_absolute());
    if let Some(prefix) = prefix_of(&interpreter)
        && let Ok(settings) = fs::read_to_string(prefix.join("pyvenv.cfg"))
    {
        folders.extend(packages_under(prefix, "python3"));
        if !settings.contains("include-system-site-packages = true") {
            return folders;
        }
    }
    let real = fs::canonicalize(&interpreter).unwrap_or(interpreter);
    let version = real.file_name().and_then(|name| name.to_str()).unwrap_or("python3");
    if let Some(home) = env::home_dir() {
        folders.extend(packages_under(&home.join(".local"), version));
    }
    if let Some(prefix) = prefix_of(&real) {
        folders.extend(packages_under(&prefix.join("local"), version));
        folders.extend(packages_under(prefix, version));
        folders.push(prefix.join("lib/python3/dist-packages"));
    }
    folders
}

fn ask_for_packages(interpreter: &Path) -> Vec<PathBuf> {
    let answer = Command::new(interpreter)
        .args(["-c", "import sys; print('\\n'.join(sys.path))"])
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output();
    let lines = answer.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    // The working folder is on that path too, and no library is loaded from there by accident.
    lines.lines().map(PathBuf::from).filter(|folder| folder.is_absolute()).collect()
}

fn packages_under(prefix: &Path, python: &str) -> Vec<PathBuf> {
    let versions = ["lib", "lib64"].into_iter().flat_map(|lib| children(&prefix.join(lib), python));
    let folders = versions.flat_map(|version| [version.join("site-packages"), version.join("dist-packages")]);
    folders.filter(|folder| folder.is_dir()).collect()
}

/// The entries of `folder` whose names begin with `start`, sorted.
fn children(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found
}

/// `name` is a path, or a name on `PATH`.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    let found = match name.components().count() {
        1 => env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| is_program(path)),
        _ => is_program(name).then(|| name.to_owned()),
    };
    std::path::absolute(found?).ok()
}

fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"#!"
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIBRARY: Library = Library {
        variable: "INFERMUX_TEST_LIBRARY",
        wheel_folder: "engine/capi",
        wheel_file: "libengine.so",
        system_names: &["libengine.so.1"],
    };

    fn write(path: &Path, text: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[test]
    fn a_virtual_environment_is_searched_without_starting_it() {
        let root = tempfile::tempdir().unwrap();
        let library = root.path().join("lib/python3.12/site-packages/engine/capi/libengine.so.1.2");
        write(&library, "");
        write(&library.with_file_name("libengine_providers.so"), "");
        write(&root.path().join("pyvenv.cfg"), "include-system-site-packages = false");
        write(&root.path().join("bin/python3"), "cannot be started");
        let folders = packages_of(&root.path().join("bin/python3"));
        assert_eq!(folders.iter().find_map(|folder| LIBRARY.file_under(folder)), Some(library));
    }

    #[test]
    fn a_flag_is_the_only_candidate() {
        let flag = Path::new("/opt/libengine.so");
        assert_eq!(LIBRARY.candidates(Some(flag)).collect::<Vec<_>>(), [flag]);
    }

    #[test]
    fn a_chosen_interpreter_that_is_missing_has_no_fallback() {
        let error = find_interpreter(Some(Path::new("/nowhere/python"))).unwrap_err();
        assert!(error.message().contains("/nowhere/python"), "{error}");
    }
}
