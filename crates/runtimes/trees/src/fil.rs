//! The one output of Triton's FIL backend, which its configuration's parameters choose.

use infermux_model::{Error, Result};
use infermux_tensor::DataType;
use infermux_wire::inference::{ModelConfig, ModelOutput};

use crate::ensemble::Ensemble;
use crate::link::Link;
use crate::outputs::{Content, Output};
use crate::signatures::model_dims;

const MODEL_TYPES: [&str; 4] = ["xgboost", "xgboost_json", "xgboost_ubj", "lightgbm"];
/// They tune FIL's own kernels, and change no answer.
const IGNORED: [&str; 10] = [
    "algo",
    "blocks_per_sm",
    "chunk_size",
    "cpu_nthread",
    "layout",
    "storage_type",
    "threads_per_tree",
    "transfer_threshold",
    "use_experimental_optimizations",
    "xgboost_allow_unknown_field",
];

pub struct Fil {
    gives_probabilities: bool,
    gives_class: bool,
    threshold: f32,
}

/// FIL leaves out each dimension of 1, so that `dims: [1]` gives a vector. A `reshape` puts them back.
pub fn row_shape(output: &ModelOutput) -> Vec<i64> {
    let dims = model_dims(&output.dims, output.reshape.as_ref());
    let dims = dims.strip_prefix(&[-1]).unwrap_or(dims);
    dims.iter().copied().filter(|&length| length != 1 || output.reshape.is_some()).collect()
}

impl Fil {
    /// `None` unless the configuration is FIL's, and lists an output.
    pub fn read(config: &ModelConfig) -> Result<Option<Self>> {
        if config.backend != "fil" || config.output.is_empty() {
            return Ok(None);
        }
        let parameter = |name: &str| config.parameters.get(name).map(|it| it.string_value.as_str());
        if let Some(kind) = parameter("model_type").filter(|kind| !MODEL_TYPES.contains(kind)) {
            let types = MODEL_TYPES.join(", ");
            return Err(Error::invalid(format!("FIL's model_type '{kind}' is not supported")).with_hint(
                format!("the types are {types}; serve a scikit-learn model from its joblib file"),
            ));
        }
        if config.output.iter().any(|output| output.name == "treeshap_output") {
            return Err(Error::invalid("FIL's treeshap_output is not supported")
                .with_hint("remove it from the configuration"));
        }
        for name in IGNORED.into_iter().filter(|name| parameter(name).is_some()) {
            tracing::warn!(model = config.name, "the parameter {name} is ignored");
        }
        let switch =
            |name: &str, default| match parameter(name).map(|text| text.trim().to_lowercase()).as_deref() {
                None => Ok(default),
                Some("true" | "on" | "1") => Ok(true),
                Some("false" | "off" | "0") => Ok(false),
                Some(text) => {
                    Err(Error::invalid(format!("the parameter {name} must be true or false, not '{text}'")))
                }
            };
        let gives_probabilities = switch("predict_proba", false)?;
        let gives_class = switch("output_class", switch("is_classifier", false)?)? && !gives_probabilities;
        let text = parameter("threshold").unwrap_or("0.5");
        let threshold = text.trim().parse();
        let threshold = threshold
            .map_err(|_| Error::invalid(format!("the parameter threshold must be a number, not '{text}'")))?;
        Ok(Some(Self { gives_probabilities, gives_class, threshold }))
    }

    /// Has as many numbers for a row as the configuration says, if the model can give that.
    pub fn output(&self, ensemble: &mut Ensemble, config: &ModelConfig) -> Result<Output> {
        let (scores, has_classes) = (ensemble.width(), ensemble.classes.is_some());
        let scores_each_class = has_classes && !ensemble.is_binary();
        // Also where LightGBM's `multiclassova` would give each class its own sigmoid.
        if scores_each_class && self.gives_probabilities {
            ensemble.link = Link::Softmax;
        }
        let (widths, kind) = if !has_classes && scores > 1 {
            (vec![scores], format!("{scores} numbers"))
        } else if self.gives_class {
            (vec![1], "a class".into())
        } else if scores > 2 {
            (vec![scores], format!("the probabilities of {scores} classes"))
        } else if self.gives_probabilities || scores_each_class {
            (vec![2, 1], "the probabilities of both classes, or of class 1".into())
        } else {
            (vec![1], "one number".into())
        };
        let output = &config.output[0];
        let dims = model_dims(&output.dims, output.reshape.as_ref());
        let written = row_shape(output)
            .into_iter()
            .try_fold(1, |size: usize, it| size.checked_mul(it.try_into().ok()?));
        let width =
            if dims == [-1] { Some(widths[0]) } else { written.filter(|width| widths.contains(width)) };
        let width = width.ok_or_else(|| {
            Error::invalid(format!(
                "the output '{}' has the dims {dims:?}, but with these parameters the model gives {kind} for each row",
                output.name
            ))
            .with_hint(format!("write `dims: [{}]`, or change predict_proba or is_classifier", widths[0]))
        })?;
        let content = match width {
            1 if self.gives_class && scores_each_class => Content::Label,
            1 if self.gives_class => Content::LastScoreAbove(self.threshold),
            1 => Content::LastScore,
            _ if width == scores => Content::Scores,
            _ => Content::LastScoreAsPair,
        };
        let row = if width > 1 { &[width][..] } else { &[] };
        Ok(Output { is_fil: true, ..Output::new("output__0", DataType::F32, content, row) })
    }
}
