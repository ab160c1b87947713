//! Turns the `model.json` of Triton's vLLM backend into flags of `vllm serve`.
//!
//! The file may come from a store or a client, and some of vLLM's flags run code or open ports. So it may set
//! only those that tune the engine, and any other has to be in the operator's own `args`.

use infermux_model::{Error, ModelSource, Result};
use infermux_triton_config::stays_inside;
use serde_json::Value;

const TUNING: [&str; 32] = [
    "async_scheduling",
    "block_size",
    "cpu_offload_gb",
    "data_parallel_size",
    "disable_custom_all_reduce",
    "disable_log_stats",
    "disable_sliding_window",
    "dtype",
    "enable_chunked_prefill",
    "enable_expert_parallel",
    "enable_log_requests",
    "enable_prefix_caching",
    "enforce_eager",
    "gpu_memory_utilization",
    "kv_cache_dtype",
    "kv_cache_memory_bytes",
    "limit_mm_per_prompt",
    "max_logprobs",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "num_gpu_blocks_override",
    "pipeline_parallel_size",
    "quantization",
    "reasoning_parser",
    "revision",
    "scheduling_policy",
    "seed",
    "tensor_parallel_size",
    "tokenizer",
    "tokenizer_mode",
    "tokenizer_revision",
];
/// Older files have these, which vLLM has dropped.
const OBSOLETE: [&str; 2] = ["disable_log_requests", "swap_space"];

/// What to load, and the flags. Another engine than vLLM gets none.
pub fn translate(arguments: &Value, source: &ModelSource, is_vllm: bool) -> Result<(String, Vec<String>)> {
    let model = arguments["model"].as_str().unwrap_or_default();
    if model.is_empty() || model.starts_with('-') {
        return Err(Error::invalid("`model` in model.json is neither a path nor a model on the hub"));
    }
    let beside = Some(source.path.join(model)).filter(|path| stays_inside(model) && path.exists());
    let model = beside.map_or_else(|| model.to_owned(), |path| path.to_string_lossy().into_owned());

    let mut flags = Vec::new();
    for (key, value) in arguments.as_object().into_iter().flatten().filter(|(key, _)| *key != "model") {
        let name = key.replace('_', "-");
        let is_flag = |word: &String| word.replace('_', "-").split('=').next() == Some(&*format!("--{name}"));
        let switch = value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok());
        match (switch, value) {
            _ if !is_vllm || OBSOLETE.contains(&key.as_str()) => {
                tracing::warn!(model = %source.name, "`{key:.64}` in model.json has no effect on this engine");
            }
            _ if value.is_null() || source.options.engine.args.iter().any(is_flag) => {}
            (Some(false), _)
                if ["disable_log_stats", "enable_lora", "trust_remote_code"].contains(&key.as_str()) => {}
            _ if !TUNING.contains(&key.as_str()) => {
                return Err(Error::invalid(format!(
                    "`{key:.64}` in model.json cannot come from a model's files"
                ))
                .with_hint(format!(
                    "give --{name:.64} in `engine.args`, in the file of `infermux serve --config`"
                )));
            }
            (Some(is_on), _) => flags.push(format!("--{}{name}", if is_on { "" } else { "no-" })),
            (None, Value::String(text)) => flags.push(format!("--{name}={text}")),
            (None, other) => flags.push(format!("--{name}={other}")),
        }
    }
    Ok((model, flags))
}
