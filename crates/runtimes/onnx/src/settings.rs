//! What a model's configuration asks of ONNX Runtime, under the names that Triton gives it.

use std::path::PathBuf;

use infermux_model::{Error, Result};
use infermux_system::environment;
use infermux_wire::inference::ModelConfig;

use crate::providers::{CUDA_PARAMETERS, Providers};

/// Above any machine's cores, and below what would exhaust its threads.
const MOST_THREADS: u16 = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Optimization {
    Off,
    Basic,
    Extended,
    #[default]
    All,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub optimization: Optimization,
    /// With 0 for both and no parallel execution, the model uses the pool that all models share.
    pub intra_op_threads: u16,
    pub inter_op_threads: u16,
    pub parallel: bool,
    /// Its memory on the host is not kept for reuse.
    pub frees_after_runs: bool,
    pub no_memory_pattern: bool,
    /// The GPUs whose arenas shrink after each run.
    pub shrink_arenas: Option<String>,
    /// ONNX Runtime's own `session.*` keys, which are passed on as they are.
    pub session_entries: Vec<(String, String)>,
    /// For instances on a GPU.
    pub providers: Providers,
    /// Libraries of custom operators.
    pub op_libraries: Vec<PathBuf>,
}

impl Settings {
    /// How many share one node's work.
    pub fn threads(&self) -> usize {
        if self.intra_op_threads == 0 { environment::cores() } else { self.intra_op_threads.into() }
    }

    /// Also returns a warning for each setting that will have no effect.
    pub fn read(config: &ModelConfig, has_onnx_runtime: bool) -> Result<(Self, Vec<String>)> {
        let (mut settings, mut warnings, mut understood) = (Self::default(), Vec::new(), Vec::new());
        settings.providers = Providers::read(config, &mut warnings)?;
        let mut parameters: Vec<_> = config.parameters.iter().collect();
        parameters.sort_by_key(|(key, _)| *key);
        for (key, parameter) in parameters {
            match settings.set(key, parameter.string_value.trim())? {
                true => understood.push(format!("parameter '{key}'")),
                false => {
                    warnings.push(format!("parameter '{key}' is unknown to the ONNX runtime, and is ignored"))
                }
            }
        }
        let optimization = config.optimization.as_ref();
        if let Some(graph) = optimization.and_then(|policy| policy.graph.as_ref()) {
            understood.push("optimization.graph".into());
            settings.optimization = match graph.level {
                -1 => Optimization::Basic,
                1 => Optimization::Extended,
                2 => Optimization::Off,
                _ => Optimization::All,
            };
        }
        if !has_onnx_runtime {
            warnings
                .extend(understood.iter().map(|name| format!("{name} has no effect on the embedded engine")));
        }
        Ok((settings, warnings))
    }

    pub fn has_own_threads(&self) -> bool {
        self.intra_op_threads > 0 || self.inter_op_threads > 0 || self.parallel
    }

    /// Says whether `key` is known.
    fn set(&mut self, key: &str, value: &str) -> Result<bool> {
        let wrong =
            |wanted: &str| Error::invalid(format!("parameter '{key}' must be {wanted}, but is '{value}'"));
        let threads = || {
            let count = value.parse().ok().filter(|&count| count <= MOST_THREADS);
            count.ok_or_else(|| wrong(&format!("a number from 0 to {MOST_THREADS}")))
        };
        let switch = || match value.to_ascii_lowercase().as_str() {
            "1" | "true" | "on" => Ok(true),
            "0" | "false" | "off" => Ok(false),
            _ => Err(wrong("0 or 1")),
        };
        match key {
            "intra_op_thread_count" => self.intra_op_threads = threads()?,
            "inter_op_thread_count" => self.inter_op_threads = threads()?,
            "execution_mode" => self.parallel = switch()?,
            "enable_mem_arena" => self.frees_after_runs |= !switch()?,
            "enable_mem_pattern" => self.no_memory_pattern = !switch()?,
            "memory.enable_memory_arena_shrinkage" => {
                // The host has no arena of the library's, which would refuse to shrink one.
                let (host, others): (Vec<_>, Vec<_>) = value.split(';').partition(|it| it.starts_with("cpu"));
                self.frees_after_runs |= !host.is_empty();
                self.shrink_arenas = (!others.is_empty()).then(|| others.join(";"));
            }
            "session.disable_prepacking"
            | "session.inter_op.allow_spinning"
            | "session.intra_op.allow_spinning"
            | "session.use_device_allocator_for_initializers" => {
                self.session_entries.push((key.into(), u8::from(switch()?).to_string()));
            }
            _ => return Ok(CUDA_PARAMETERS.contains(&key)),
        }
        Ok(true)
    }
}
