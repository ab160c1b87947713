//! What TensorFlow's sessions and batching are set to, by flags or by a platform file.

use infermux_engine::{Batching, Error, Result};
use infermux_tfserving::config;
use infermux_wire::tensorflow::ConfigProto;
use infermux_wire::tensorflow::rewriter_config::Toggle;
use infermux_wire::tensorflow::serving::{
    BatchingParameters, PlatformConfigMap, SavedModelBundleSourceAdapterConfig, SessionBundleConfig,
};

use super::Flags;
use super::files::read_named;

impl Flags {
    /// Sets `options`, and returns how models batch.
    pub(super) fn sessions(
        &self,
        options: &mut infermux_tensorflow::Options,
        warnings: &mut Vec<String>,
    ) -> Result<Batching> {
        let bundle = match read_named(&self.platform_config_file)? {
            Some(platforms) => tensorflow_platform(platforms)?,
            None => self.bundle()?,
        };
        options.session = bundle.session_config.unwrap_or_default();
        if !bundle.saved_model_tags.is_empty() {
            options.tags = bundle.saved_model_tags;
        }
        let iterations = self.num_request_iterations_for_warmup.max(1) as usize;
        options.warmup_iterations = if bundle.enable_model_warmup { iterations } else { 0 };
        let Some(parameters) = bundle.batching_parameters else { return Ok(Batching::Off) };
        if parameters.num_batch_threads.is_some() || parameters.thread_pool_name.is_some() {
            let why = "each signature runs as many batches at once as there are cores";
            warnings.push(format!("num_batch_threads and thread_pool_name have no effect: {why}"));
        }
        config::batching(&parameters).map(Batching::Fixed)
    }

    fn bundle(&self) -> Result<SessionBundleConfig> {
        Ok(SessionBundleConfig {
            session_config: Some(self.session_config()?),
            batching_parameters: self.batching_parameters()?,
            saved_model_tags: self.saved_model_tags.split(',').map(|tag| tag.trim().to_owned()).collect(),
            enable_model_warmup: self.enable_model_warmup,
        })
    }

    fn batching_parameters(&self) -> Result<Option<BatchingParameters>> {
        match (self.enable_batching, read_named(&self.batching_parameters_file)?) {
            (true, parameters) => Ok(Some(parameters.unwrap_or_default())),
            (false, None) if !self.enable_per_model_batching_parameters => Ok(None),
            (false, _) => Err(Error::invalid("batching parameters are given, but batching is not enabled")
                .with_hint("add --enable_batching")),
        }
    }

    fn session_config(&self) -> Result<ConfigProto> {
        let mut session: ConfigProto = read_named(&self.tensorflow_session_config_file)?.unwrap_or_default();
        let both = self.tensorflow_session_parallelism;
        let (intra, inter) = (self.tensorflow_intra_op_parallelism, self.tensorflow_inter_op_parallelism);
        if both > 0 && intra > 0 && inter > 0 {
            return Err(Error::invalid(
                "--tensorflow_session_parallelism is given with both the flags that it stands for",
            )
            .with_hint(
                "give it alone, or --tensorflow_intra_op_parallelism and --tensorflow_inter_op_parallelism",
            ));
        }
        let fields = [&mut session.intra_op_parallelism_threads, &mut session.inter_op_parallelism_threads];
        for (field, own) in fields.into_iter().zip([intra, inter]) {
            *field = [own, both].into_iter().find(|&count| count > 0).map_or(*field, i32::from);
        }
        if self.per_process_gpu_memory_fraction > 0.0 {
            let gpu = session.gpu_options.get_or_insert_default();
            gpu.per_process_gpu_memory_fraction = self.per_process_gpu_memory_fraction;
        }
        if !self.mixed_precision.is_empty() {
            let rewrites =
                session.graph_options.get_or_insert_default().rewrite_options.get_or_insert_default();
            rewrites.set_auto_mixed_precision_onednn_bfloat16(Toggle::On);
        }
        Ok(session)
    }
}

fn tensorflow_platform(mut platforms: PlatformConfigMap) -> Result<SessionBundleConfig> {
    let adapter =
        platforms.platform_configs.remove("tensorflow").and_then(|platform| platform.source_adapter_config);
    match adapter.and_then(|adapter| adapter.to_msg::<SavedModelBundleSourceAdapterConfig>().ok()) {
        Some(adapter) if platforms.platform_configs.is_empty() => {
            Ok(adapter.legacy_config.unwrap_or_default())
        }
        _ => Err(Error::invalid(
            "--platform_config_file must configure the platform \"tensorflow\" and no other",
        )
        .with_hint("its source_adapter_config is a tensorflow.serving.SavedModelBundleSourceAdapterConfig")),
    }
}
