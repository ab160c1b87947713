//! The options of ONNX Runtime's CUDA and TensorRT providers, from where Triton's configuration has
//! them. Keys that Triton does not rename are passed on as they are, for ONNX Runtime to check.

use std::collections::BTreeMap;

use infermux_model::{Error, Result};
use infermux_wire::inference::ModelConfig;

pub type ProviderOptions = BTreeMap<String, String>;

/// The older place for four of the CUDA provider's options.
pub const CUDA_PARAMETERS: [&str; 4] =
    ["arena_extend_strategy", "cudnn_conv_algo_search", "do_copy_in_default_stream", "gpu_mem_limit"];

const IGNORED: [(&str, &str); 10] = [
    ("device_id", "`instance_group` chooses the GPU"),
    ("enable_cuda_graph", GRAPHS),
    ("trt_cuda_graph_enable", GRAPHS),
    ("has_user_compute_stream", ADDRESS),
    ("user_compute_stream", ADDRESS),
    ("gpu_external_alloc", ADDRESS),
    ("gpu_external_empty_cache", ADDRESS),
    ("gpu_external_free", ADDRESS),
    ("trt_onnx_bytestream", ADDRESS),
    ("trt_external_data_bytestream", ADDRESS),
];
const GRAPHS: &str = "a CUDA graph would replay one batch's shapes and addresses";
const ADDRESS: &str = "it takes an address in the server's memory";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Providers {
    /// If it is asked for, it runs what it can, and CUDA runs the rest.
    pub tensorrt: Option<ProviderOptions>,
    pub cuda: ProviderOptions,
}

impl Providers {
    pub fn read(config: &ModelConfig, warnings: &mut Vec<String>) -> Result<Self> {
        let mut providers = Self::default();
        let accelerators = config.optimization.iter().flat_map(|policy| &policy.execution_accelerators);
        for accelerator in accelerators.flat_map(|all| &all.gpu_execution_accelerator) {
            let options = match accelerator.name.to_ascii_lowercase().as_str() {
                "cuda" => &mut providers.cuda,
                "tensorrt" => providers.tensorrt.get_or_insert_default(),
                name => {
                    return Err(Error::invalid(format!(
                        "unknown Execution Accelerator '{name}' is requested"
                    ))
                    .with_hint("an ONNX model's `gpu_execution_accelerator` is `cuda` or `tensorrt`"));
                }
            };
            for (key, value) in &accelerator.parameters {
                match IGNORED.iter().find(|(ignored, _)| ignored == key) {
                    Some((_, why)) => {
                        warnings.push(format!("accelerator parameter '{key}' is ignored: {why}"))
                    }
                    None => options.extend(translate(key, value.trim())?),
                }
            }
        }
        for key in CUDA_PARAMETERS {
            if let Some(parameter) = config.parameters.get(key) {
                providers.cuda.extend(translate(key, parameter.string_value.trim())?);
            }
        }
        Ok(providers)
    }
}

fn translate(key: &str, value: &str) -> Result<Option<(String, String)>> {
    let (key, value) = match (key, value.to_ascii_uppercase().as_str()) {
        (_, "") | ("precision_mode", "FP32") => return Ok(None),
        ("precision_mode", "FP16") => ("trt_fp16_enable", "1"),
        ("precision_mode", "BF16") => ("trt_bf16_enable", "1"),
        ("precision_mode", "INT8") => ("trt_int8_enable", "1"),
        ("precision_mode", _) => {
            return Err(Error::invalid(format!("unsupported precision mode '{value}' is requested"))
                .with_hint("the modes are FP32, FP16, BF16 and INT8"));
        }
        ("max_workspace_size_bytes", _) => ("trt_max_workspace_size", value),
        ("int8_calibration_table_name", _) => ("trt_int8_calibration_table_name", value),
        ("int8_use_native_calibration_table", _) => ("trt_int8_use_native_calibration_table", switch(value)),
        ("cudnn_conv_algo_search", "0" | "EXHAUSTIVE") => (key, "EXHAUSTIVE"),
        ("cudnn_conv_algo_search", "1" | "HEURISTIC") => (key, "HEURISTIC"),
        ("cudnn_conv_algo_search", "2" | "DEFAULT") => (key, "DEFAULT"),
        ("arena_extend_strategy", "0") => (key, "kNextPowerOfTwo"),
        ("arena_extend_strategy", "1") => (key, "kSameAsRequested"),
        _ => (key, switch(value)),
    };
    Ok(Some((key.into(), value.into())))
}

/// Triton takes more spellings of a boolean than ONNX Runtime does.
fn switch(value: &str) -> &str {
    match value.to_ascii_lowercase().as_str() {
        "true" | "on" => "1",
        "false" | "off" => "0",
        _ => value,
    }
}

#[cfg(test)]
mod tests {
    use infermux_triton_config as config;

    use super::*;

    fn read(accelerators: &str, rest: &str) -> Result<(Providers, Vec<String>)> {
        let text = format!(
            "optimization {{ execution_accelerators {{ gpu_execution_accelerator [{accelerators}] }} }} {rest}"
        );
        let mut warnings = Vec::new();
        let providers = Providers::read(&config::parse(text.as_bytes(), "test").unwrap(), &mut warnings)?;
        Ok((providers, warnings))
    }

    fn spell(options: &ProviderOptions) -> String {
        options.iter().map(|(key, value)| format!("{key}={value} ")).collect()
    }

    #[test]
    fn tritons_names_become_onnx_runtimes() {
        let (providers, warnings) = read(
            "{ name: 'tensorrt' parameters [{ key: 'precision_mode' value: 'fp16' },
               { key: 'max_workspace_size_bytes' value: '1024' }, { key: 'trt_engine_cache_enable' value: 'ON' },
               { key: 'trt_cuda_graph_enable' value: '1' }] },
             { name: 'cuda' parameters { key: 'use_tf32' value: 'false' } }",
            "parameters { key: 'cudnn_conv_algo_search' value { string_value: '1' } }",
        )
        .unwrap();
        let tensorrt = "trt_engine_cache_enable=1 trt_fp16_enable=1 trt_max_workspace_size=1024 ";
        assert_eq!(spell(&providers.tensorrt.unwrap()), tensorrt);
        assert_eq!(spell(&providers.cuda), "cudnn_conv_algo_search=HEURISTIC use_tf32=0 ");
        assert!(matches!(&warnings[..], [only] if only.contains("'trt_cuda_graph_enable' is ignored")));
    }

    #[test]
    fn what_is_unknown_is_refused_by_name() {
        assert!(read("{ name: 'rocm' }", "").unwrap_err().message().contains("'rocm'"));
        let mode = "{ name: 'tensorrt' parameters { key: 'precision_mode' value: 'FP4' } }";
        assert!(read(mode, "").unwrap_err().message().contains("'FP4'"));
    }
}
