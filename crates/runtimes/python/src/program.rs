//! How a Python worker is started, and what it is told to load.

use std::path::PathBuf;
use std::process::Command;

use infermux_gpu::{Device, Gpu, Placement};
use infermux_model::{ModelSource, Result};
use infermux_system::environment;
use infermux_triton_config as config;
use infermux_worker::Program;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::interpreter::Interpreter;
use crate::options::PythonOptions;
use crate::reload::Watcher;
use crate::{kind_of, package};

/// The highest that glibc's allocator would raise these to by itself. Starting lower, it gives back
/// and faults in again the memory of each large tensor, which halves the rate of such requests.
const ALLOCATOR_DEFAULTS: [(&str, &str); 2] =
    [("MALLOC_MMAP_THRESHOLD_", "33554432"), ("MALLOC_TRIM_THRESHOLD_", "67108864")];

pub struct PythonProgram {
    interpreter: Interpreter,
    /// The part of the load message that is the same for every worker.
    message: Value,
    placement: Mutex<Placement>,
    _watcher: Option<Watcher>,
}

impl PythonProgram {
    pub fn new(
        source: &ModelSource,
        options: &PythonOptions,
        interpreter: Interpreter,
        placement: Placement,
    ) -> Self {
        let absolute = |path| std::path::absolute(path).unwrap_or_else(|_| PathBuf::from(path));
        let path = if source.format == crate::SERVICE { source.path.clone() } else { absolute(&source.path) };
        let message = json!({
            "kind": kind_of(source.format),
            "source": {
                "name": source.name.as_str(),
                "version": source.version,
                "path": path.to_string_lossy(),
                "model_dir": absolute(&source.model_dir).to_string_lossy(),
                "gpus": infermux_gpu::visible().unwrap_or_default(),
                "auto_complete": !source.options.no_auto_complete,
                "table": source.options.table,
                "trusted_types": source.options.trusted_types,
                "export_path": source.export_path.as_ref().map(|path| absolute(path).to_string_lossy().into_owned()),
                "has_golden": source.has_golden,
                "cores": environment::cores(),
                "worker_timeout": options.worker_timeout.map(|limit| limit.as_secs_f64()),
            },
        });
        let _watcher = options.reload.then(|| Watcher::start(source));
        Self { interpreter, message, placement: Mutex::new(placement), _watcher }
    }

    /// Sets the instance groups. Workers get the rest of the configuration as written, and complete it.
    pub fn place(&self, placement: &Placement) {
        self.placement.lock().config.instance_group.clone_from(&placement.config.instance_group);
    }
}

impl Program for PythonProgram {
    fn name(&self) -> &str {
        "the Python interpreter"
    }

    fn command(&self) -> Result<Command> {
        let mut command = Command::new(&self.interpreter.program);
        command.envs(ALLOCATOR_DEFAULTS.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
        command.envs(self.interpreter.variables.iter().cloned());
        // The model's name is there only to be seen in `ps`.
        command.arg(package::launcher()?).args(self.message["source"]["name"].as_str());
        Ok(command)
    }

    /// Names the module that loads the model, and gives `Source` in `python/infermux/_worker/model.py`.
    fn load_message(&self, instance: usize, first: bool, arguments: Map<String, Value>) -> Value {
        let mut message = self.message.clone();
        let (source, placement) = (&mut message["source"], self.placement.lock());
        let (kind, device_id) = match placement.device(instance) {
            Device::Cpu => ("CPU", 0),
            Device::Gpu(id) => ("GPU", id),
            Device::Model => ("MODEL", 0),
        };
        source["config"] = config::to_json(&placement.config);
        source["instance_kind"] = kind.into();
        source["device_id"] = device_id.into();
        source["instance"] = instance.into();
        source["first"] = first.into();
        source["arguments"] = arguments.into();
        message
    }

    fn gpu(&self, instance: usize) -> Option<&'static Gpu> {
        let Device::Gpu(id) = self.placement.lock().device(instance) else { return None };
        infermux_gpu::gpu(id as i64).ok()
    }
}
