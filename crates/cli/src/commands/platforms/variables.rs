//! The variables by which a platform makes itself known.

use std::collections::BTreeMap;

/// Of those that Triton's SageMaker image reads.
pub const TRITON_PREFIX: &str = "SAGEMAKER_TRITON_";
pub const DEFAULT_MODEL: &str = "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME";
pub const INFERENCE_TYPE: &str = "SAGEMAKER_TRITON_INFERENCE_TYPE";
pub const PING_MODE: &str = "SAGEMAKER_TRITON_OVERRIDE_PING_MODE";
pub const PREDICT_ROUTE: &str = "AIP_PREDICT_ROUTE";

/// An empty one counts as unset.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn read() -> Self {
        let all = std::env::vars_os();
        Self::of(all.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))))
    }

    pub fn of(pairs: impl Iterator<Item = (String, String)>) -> Self {
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn tritons(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|name| name.starts_with(TRITON_PREFIX))
    }

    /// Not any `SAGEMAKER_*`, since notebooks and training jobs have others.
    pub fn is_sagemaker(&self) -> bool {
        self.get("SAGEMAKER_BIND_TO_PORT").is_some()
            || self.is_multi_model()
            || self.tritons().next().is_some()
    }

    pub fn is_multi_model(&self) -> bool {
        self.get("SAGEMAKER_MULTI_MODEL") == Some("true")
    }

    pub fn is_vertex_ai(&self) -> bool {
        self.get("AIP_MODE") == Some("PREDICTION") || self.get(PREDICT_ROUTE).is_some()
    }
}
