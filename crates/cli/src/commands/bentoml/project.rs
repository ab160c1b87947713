//! Finds the service that a TARGET stands for, in the places where BentoML looks.

use std::path::{Path, PathBuf};

use infermux_engine::{Code, Error, Result};
use infermux_tensor::Name;
use serde::Deserialize;

#[derive(Debug)]
pub struct Project {
    pub name: Name,
    /// `module` or `module:Object`, imported from `folder`.
    pub target: String,
    pub folder: PathBuf,
    /// What the worker is told of a Bento or a build folder.
    pub parameters: Vec<(String, String)>,
}

/// The fields of a `bento.yaml` or a `bentofile.yaml` that are needed here.
#[derive(Debug, Default, Deserialize)]
struct Manifest {
    service: Option<String>,
    name: Option<String>,
    version: Option<String>,
}

impl Project {
    pub fn find(target: &str, working_dir: &Path) -> Result<Self> {
        let base = working_dir.canonicalize().map_err(|error| {
            Error::new(
                Code::NotFound,
                format!("cannot read --working-dir {}: {error}", working_dir.display()),
            )
        })?;
        if let Some(folder) = base.join(target).canonicalize().ok().filter(|path| path.is_dir()) {
            return Self::in_folder(folder);
        }
        let module = target.split(':').next().unwrap_or_default().trim_end_matches(".py");
        let stem = base.join(module.replace('.', "/"));
        let is_source = stem.is_dir() || stem.with_extension("py").is_file();
        match stored_bento(target).filter(|_| !is_source) {
            Some(folder) => Self::in_folder(folder),
            None => Ok(Self::new(target, base)),
        }
    }

    fn new(target: &str, folder: PathBuf) -> Self {
        let (module, object) = target.split_once(':').unwrap_or((target, ""));
        let stem = module.trim_end_matches(".py").rsplit(['/', '.']).next().unwrap_or_default();
        let name = if object.is_empty() { stem } else { object };
        Self { name: name.into(), target: target.into(), folder, parameters: Vec::new() }
    }

    fn in_folder(folder: PathBuf) -> Result<Self> {
        let read = |file: &str| {
            let bytes = infermux_web::to_utf8(std::fs::read(folder.join(file)).ok()?.into());
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let origin = ("project".to_owned(), folder.to_string_lossy().into_owned());
        let read_yaml = |file| read(file).map(|text| Manifest::parse(&text, &folder.join(file))).transpose();
        if let Some(Manifest { service, name, version }) = read_yaml("bento.yaml")? {
            let target = service
                .ok_or_else(|| Error::invalid(format!("{}/bento.yaml has no `service`", folder.display())))?;
            let tag = [("bento_name", name), ("bento_version", version)];
            let tag = tag.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
            return Ok(Self {
                parameters: tag.chain([origin]).collect(),
                ..Self::new(&target, folder.join("src"))
            });
        }
        let bentofiles = [read_yaml("bentofile.yaml")?, read_yaml("bentofile.yml")?];
        let from_toml = || {
            let project: toml::Table = read("pyproject.toml")?.parse().ok()?;
            project.get("tool")?.get("bentoml")?.get("build")?.get("service")?.as_str().map(String::from)
        };
        match bentofiles.into_iter().find_map(|file| file?.service).or_else(from_toml) {
            Some(target) => Ok(Self { parameters: vec![origin], ..Self::new(&target, folder) }),
            None if folder.join("service.py").is_file() => Ok(Self::new("service", folder)),
            None => Err(Error::new(Code::NotFound, format!("{} names no service", folder.display()))
                .with_hint("give `module:Object`, or a folder with a service.py or a bentofile.yaml that has `service`")),
        }
    }
}

/// The folder of `NAME[:VERSION]` in BentoML's store.
fn stored_bento(tag: &str) -> Option<PathBuf> {
    let home = std::env::var_os("BENTOML_HOME").map(PathBuf::from);
    let (name, version) = tag.split_once(':').unwrap_or((tag, "latest"));
    let versions = home.or_else(|| Some(std::env::home_dir()?.join("bentoml")))?.join("bentos").join(name);
    let latest = std::fs::read_to_string(versions.join("latest")).ok().filter(|_| version == "latest");
    Some(versions.join(latest.as_deref().map_or(version, str::trim)))
        .filter(|it| it.join("bento.yaml").is_file())
}

impl Manifest {
    fn parse(text: &str, path: &Path) -> Result<Self> {
        let manifest = serde_saphyr::from_str::<Option<Self>>(text);
        manifest
            .map(Option::unwrap_or_default)
            .map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", path.display())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_service_is_found_however_the_line_is_written() {
        let parse = |text: &str| Manifest::parse(text, Path::new("bento.yaml"));
        for line in ["service: a:B", "service: \"a:B\"  # entry\r", "'service' : 'a:B'", "service: >-\n  a:B"]
        {
            let text = format!("labels:\n  service: other\n{line}\ninclude: []\n");
            assert_eq!(parse(&text).unwrap().service.as_deref(), Some("a:B"), "{line}");
        }
        for text in ["service:\ninclude: []\n", "", "# nothing\n"] {
            assert_eq!(parse(text).unwrap().service, None);
        }
        let bento = parse("{service: 'a:B', version: 1.10, x: &a !!python/tuple [1], y: *a}").unwrap();
        assert_eq!((bento.service.as_deref(), bento.version.as_deref()), (Some("a:B"), Some("1.10")));
        assert!(parse("service: [").unwrap_err().message().starts_with("cannot read bento.yaml"));
    }
}
