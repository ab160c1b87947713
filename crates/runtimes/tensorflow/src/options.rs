//! How TensorFlow is set up: by flags for all models, and by a Triton configuration for one.

use std::path::PathBuf;

use infermux_model::{Error, Result};
use infermux_system::environment;
use infermux_wire::inference::ModelConfig;
use infermux_wire::tensorflow::{ConfigProto, DEFAULT_SIGNATURE, GpuOptions};

#[derive(Debug, Clone)]
pub struct Options {
    /// The path of TensorFlow's library, if it is not to be looked for.
    pub library: Option<PathBuf>,
    /// Libraries of custom ops, loaded before any model.
    pub op_libraries: Vec<PathBuf>,
    /// Which of a SavedModel's graphs to load.
    pub tags: Vec<String>,
    /// The signature that answers requests which cannot name one.
    pub default_signature: String,
    pub session: ConfigProto,
    /// How many times each warm-up record is replayed; 0 leaves the file unread.
    pub warmup_iterations: usize,
    /// `KIND_AUTO` gets one session, which TensorFlow places, and not one on each GPU.
    pub graph_places_itself: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            library: None,
            op_libraries: Vec::new(),
            tags: vec!["serve".into()],
            default_signature: DEFAULT_SIGNATURE.into(),
            session: ConfigProto::default(),
            warmup_iterations: 1,
            graph_places_itself: false,
        }
    }
}

impl Options {
    /// These options, amended by the parameters that Triton's TensorFlow backend read.
    pub(crate) fn for_model(&self, config: &ModelConfig) -> Result<Self> {
        let mut options = self.clone();
        let session = &mut options.session;
        for (key, parameter) in &config.parameters {
            let value = parameter.string_value.trim();
            let refuse = |what| Error::invalid(format!("parameter '{key}' must be {what}, not '{value}'"));
            let threads = || value.parse().ok().filter(|n| (0..=4096).contains(n)).ok_or(refuse("0 to 4096"));
            match key.as_str() {
                "TF_GRAPH_TAG" => options.tags = value.split(',').map(|tag| tag.trim().to_owned()).collect(),
                "TF_SIGNATURE_DEF" => options.default_signature = value.to_owned(),
                "TF_NUM_INTRA_THREADS" => session.intra_op_parallelism_threads = threads()?,
                "TF_NUM_INTER_THREADS" => session.inter_op_parallelism_threads = threads()?,
                "TF_USE_PER_SESSION_THREADS" => {
                    session.use_per_session_threads = match value.to_ascii_lowercase().as_str() {
                        "true" | "1" | "on" => true,
                        "false" | "0" | "off" => false,
                        _ => return Err(refuse("true or false")),
                    }
                }
                "TF_INIT_OPS_FILE" => {
                    return Err(Error::invalid("parameter 'TF_INIT_OPS_FILE' is not supported")
                        .with_hint("export a SavedModel, whose own initialiser is run at load"));
                }
                _ => tracing::warn!("model '{}': TensorFlow ignores the parameter '{key}'", config.name),
            }
        }
        // TensorFlow counts the machine's cores, and knows nothing of a container's quota.
        for threads in [&mut session.intra_op_parallelism_threads, &mut session.inter_op_parallelism_threads]
        {
            if *threads == 0 {
                *threads = environment::cores() as i32;
            }
        }
        // A graph exported on a GPU machine still loads on one without.
        session.allow_soft_placement = true;
        // Left alone, TensorFlow takes nearly all of every GPU's memory, and other runtimes get none.
        session.gpu_options.get_or_insert_with(|| GpuOptions { allow_growth: true, ..GpuOptions::default() });
        let own_ops = config.model_operations.iter().flat_map(|operations| &operations.op_library_filename);
        options.op_libraries.extend(own_ops.map(PathBuf::from));
        Ok(options)
    }
}
