//! The files that describe a TensorFlow Serving or BentoML deployment.

use std::path::{Path, PathBuf};

use infermux_engine::{Error, ModelListEntry, ModelOptions, read_config_file};
use infermux_tfserving::config::Reloader;
use infermux_wire::tensorflow::serving::model_server_config::Config;
use infermux_wire::tensorflow::serving::{ModelConfigList, ModelServerConfig};
use infermux_wire::text::{self, Reading};

use super::problems::Problem;
use super::report::Report;

const BENTO_FILES: [&str; 3] = ["bento.yaml", "bentofile.yaml", "bentofile.yml"];
const LIST_EXTENSIONS: [&str; 6] = ["config", "conf", "cfg", "pbtxt", "txt", "textproto"];

/// The folder of a Bento or its sources, if `path` is one or the file that describes it.
pub fn bento_folder(path: &Path) -> Option<PathBuf> {
    if BENTO_FILES.iter().any(|name| path.ends_with(name)) && path.is_file() {
        return std::path::absolute(path).ok()?.parent().map(Path::to_owned);
    }
    bento_file(path).map(|_| path.to_owned())
}

pub fn bento_file(folder: &Path) -> Option<PathBuf> {
    BENTO_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// TensorFlow Serving gives its list of models no fixed name, so it is known by its contents.
pub fn is_model_list(path: &Path) -> bool {
    let is_text = match path.extension() {
        Some(extension) => LIST_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)),
        None => path.is_file(),
    };
    let has_list = |bytes: Vec<u8>| {
        text::read::<ModelServerConfig>(&bytes).positions.find("model_config_list").is_some()
    };
    is_text && read_config_file(path).is_ok_and(has_list)
}

/// The valid entries of a model list. The errors of the others go to `report`.
pub fn model_list(path: &Path, options: &ModelOptions, report: &mut Report) -> Vec<ModelListEntry> {
    let Ok(bytes) = read_config_file(path) else { return Vec::new() };
    let Reading { message, positions, faults } = text::read::<ModelServerConfig>(&bytes);
    for fault in faults {
        let error = Error::invalid(fault.message).with_any_hint(fault.hint);
        report.add(Problem::error(&error).at(path, Some(fault.position)));
    }
    let Some(Config::ModelConfigList(list)) = message.and_then(|message| message.config) else {
        return Vec::new();
    };
    let mut specs = Vec::<ModelListEntry>::new();
    for (index, entry) in list.config.into_iter().enumerate() {
        let place = format!("model_config_list.config[{index}]");
        let is_repeat = specs.iter().any(|spec| spec.name == entry.name);
        let config = vec![entry; 1 + usize::from(is_repeat)];
        let alone = ModelServerConfig { config: Some(Config::ModelConfigList(ModelConfigList { config })) };
        let (sound, faults) = Reloader::new(options.clone()).read(&alone);
        specs.extend(sound.into_iter().filter(|_| !is_repeat));
        for fault in faults.iter().filter(|_| !positions.has_gap_at(&place)) {
            report.add(Problem::error(fault).at(path, positions.find(&place)));
        }
    }
    specs
}
