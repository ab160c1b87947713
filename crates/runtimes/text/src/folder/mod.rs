//! What a Hugging Face folder says of its model, in either of sentence-transformers' formats.
//!
//! A key that would change an answer and is not understood is refused, and never passed over.

mod json;
mod modules;

use std::path::{Path, PathBuf};

use infermux_model::{Error, Result};
pub use json::{read_json, read_text};
pub use modules::Module;
use serde_json::Value;

use crate::encoder::Family;
use crate::kernels::Activation;

/// For a folder that states no limit at all.
const DEFAULT_MAX_TOKENS: u64 = 8192;
/// Past this, `model_max_length` is the placeholder for none.
const NO_LIMIT: u64 = 1 << 24;
const MAX_LABELS: u64 = 1 << 20;
/// Older releases named the file after the family.
const OPTIONS_FILES: [&str; 5] = ["bert", "roberta", "distilbert", "camembert", "xlm-roberta"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Embedder,
    /// A cross-encoder or classifier whose head is part of the transformer.
    Classifier,
    /// A cross-encoder whose head is in its modules.
    ModularClassifier,
}

pub struct Folder {
    /// Where the transformer and its tokenizer are: the folder itself, but for the oldest models.
    pub path: PathBuf,
    pub kind: Kind,
    pub config: Value,
    pub tokenizer_config: Value,
    pub lists_modules: bool,
    /// Those after the transformer.
    pub modules: Vec<Module>,
    /// The transformer module's.
    options: Value,
    /// The whole model's.
    model_options: Value,
}

impl Folder {
    pub fn read(root: &Path) -> Result<Self> {
        let optional =
            |folder: &Path, name: &str| read_json::<Value>(folder, name).map(Option::unwrap_or_default);
        let listed = modules::read(root)?;
        let path = listed.as_ref().map_or_else(|| root.into(), |(path, _)| path.clone());
        let config: Value =
            read_json(&path, "config.json")?.ok_or_else(|| Error::invalid("it has no config.json"))?;
        let model_options = optional(root, "config_sentence_transformers.json")?;
        let mut options = Value::Null;
        for family in OPTIONS_FILES {
            if options.is_null() {
                options = optional(&path, &format!("sentence_{family}_config.json"))?;
            }
        }
        let is_cross_encoder = model_options["model_type"] == "CrossEncoder";
        let kind = match (&listed, options["transformer_task"].as_str()) {
            (None, _) => plain_kind(&config)?,
            (_, Some("sequence-classification")) => Kind::Classifier,
            (_, Some("feature-extraction") | None) if is_cross_encoder => Kind::ModularClassifier,
            (_, Some("feature-extraction") | None) => Kind::Embedder,
            (_, Some(task)) => return Err(unsupported(format!("the transformer task `{task}`"))),
        };
        check_options(&options)?;
        let lists_modules = listed.is_some();
        let modules = listed.map(|(_, modules)| modules).unwrap_or_default();
        if let (Kind::Classifier, Some(module)) = (kind, modules.first()) {
            return Err(unsupported(format!("the module `{}` after a classifier", module.kind)));
        }
        let tokenizer_config = optional(&path, "tokenizer_config.json")?;
        Ok(Self { path, kind, config, tokenizer_config, lists_modules, modules, options, model_options })
    }

    /// The most tokens that the model has positions for.
    pub fn positions(&self) -> Option<usize> {
        let family = Family::of(&self.config);
        let positions = self.config["max_position_embeddings"].as_u64().or(family.map(|_| 512))?;
        let padding_id = family.and_then(|family| family.padding_id(&self.config));
        Some(positions.saturating_sub(padding_id.map_or(0, |id| u64::from(id) + 1)) as usize)
    }

    /// Where the libraries cut a text. The limit inside `tokenizer.json` is left over from training.
    pub fn max_tokens(&self) -> usize {
        let options = &self.options;
        let limits = [
            &options["processing_kwargs"]["text"]["max_length"],
            &options["processor_kwargs"]["model_max_length"],
            &options["tokenizer_args"]["model_max_length"],
            &options["max_seq_length"],
            &self.tokenizer_config["model_max_length"],
        ];
        let stated =
            limits.into_iter().find_map(Value::as_f64).map(|it| it as u64).filter(|it| *it < NO_LIMIT);
        let limits = stated.into_iter().chain(self.positions().map(|positions| positions as u64));
        limits.min().unwrap_or(DEFAULT_MAX_TOKENS) as usize
    }

    /// Whether text is lowercased before the tokenizer, which may do so anyway.
    pub fn lowercases(&self) -> bool {
        self.options["do_lower_case"] == true
    }

    pub fn prompts(&self) -> Vec<(String, String)> {
        let prompts = self.model_options["prompts"].as_object().into_iter().flatten();
        prompts.map(|(name, text)| (name.clone(), text.as_str().unwrap_or_default().into())).collect()
    }

    pub fn default_prompt_name(&self) -> Option<&str> {
        self.model_options["default_prompt_name"].as_str()
    }

    /// How many of an embedding's dimensions are kept, after it has been normalised.
    pub fn kept_dimensions(&self) -> Option<usize> {
        self.model_options["truncate_dim"].as_u64().filter(|kept| *kept > 0).map(|kept| kept as usize)
    }

    pub fn label_count(&self) -> usize {
        let named = self.config["id2label"].as_object().map(|labels| labels.len() as u64);
        named.or(self.config["num_labels"].as_u64()).unwrap_or(2).clamp(1, MAX_LABELS) as usize
    }

    pub fn labels(&self, count: usize) -> Vec<String> {
        let named = |index: usize| self.config["id2label"][index.to_string()].as_str().map(String::from);
        (0..count).map(|index| named(index).unwrap_or_else(|| format!("LABEL_{index}"))).collect()
    }

    /// Whether each label has a probability of its own.
    pub fn is_multi_label(&self) -> bool {
        self.config["problem_type"] == "multi_label_classification"
    }

    /// Whether its outputs are quantities, of which no probability is made.
    pub fn is_regression(&self) -> bool {
        self.config["problem_type"] == "regression"
    }

    /// What sentence-transformers applies to a cross-encoder's one logit.
    pub fn score_activation(&self) -> Result<Activation> {
        let names = [
            &self.model_options["activation_fn"],
            &self.config["sentence_transformers"]["activation_fn"],
            &self.config["sbert_ce_default_activation_function"],
        ];
        names.into_iter().find_map(Value::as_str).map_or(Ok(Activation::Sigmoid), activation)
    }
}

/// Of a folder with no `modules.json`. sentence-transformers makes an embedder of a bare encoder.
pub fn plain_kind(config: &Value) -> Result<Kind> {
    let class = config["architectures"][0].as_str().unwrap_or("Model");
    let is_bare = ["Model", "ForMaskedLM", "ForPreTraining"].iter().any(|end| class.ends_with(end));
    if class.ends_with("ForSequenceClassification") {
        Ok(Kind::Classifier)
    } else if is_bare && !class.ends_with("LMHeadModel") && Family::of(config).is_some() {
        Ok(Kind::Embedder)
    } else {
        let name = config["architectures"][0].as_str().or(config["model_type"].as_str()).unwrap_or("model");
        Err(unsupported(format!("a `{name}` with no modules.json")).with_hint(
            "text models are embedders, cross-encoders and sequence classifiers; to make an embedder of it, \
             save it with `SentenceTransformer(...).save(FOLDER)`",
        ))
    }
}

fn check_options(options: &Value) -> Result<()> {
    let keys = |value: &Value| {
        value.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect::<Vec<_>>()
    };
    let understood: [(&str, &[&str]); 9] = [
        ("/processing_kwargs/text", &["max_length", "padding", "pad_to_multiple_of"]),
        ("/processing_kwargs/common", &[]),
        ("/processor_kwargs", &["model_max_length", "padding_side", "trust_remote_code"]),
        ("/tokenizer_args", &["model_max_length", "padding_side", "trust_remote_code"]),
        ("/model_kwargs", &["attn_implementation", "dtype", "torch_dtype", "trust_remote_code"]),
        ("/model_args", &["attn_implementation", "dtype", "torch_dtype", "trust_remote_code"]),
        ("/config_kwargs", &["trust_remote_code"]),
        ("/config_args", &["trust_remote_code"]),
        ("/modality_config", &["text"]),
    ];
    let refusal = |key: &str| Err(unsupported(format!("`{key}` in sentence_bert_config.json")));
    for (pointer, known) in understood {
        let found = options.pointer(pointer).map(keys).unwrap_or_default();
        if let Some(key) = found.iter().find(|key| !known.contains(&key.as_str())) {
            return refusal(&format!("{}.{key}", pointer[1..].replace('/', ".")));
        }
    }
    let output = options["modality_config"]["text"]["method_output_name"].as_str();
    if output.is_some_and(|output| !matches!(output, "last_hidden_state" | "logits")) {
        return refusal("modality_config.text.method_output_name");
    }
    let others = ["query_length", "document_length", "query_expansion", "tokenizer_name_or_path"];
    others.into_iter().find(|key| !options[key].is_null()).map_or(Ok(()), refusal)
}

/// By the name of its class in PyTorch.
pub fn activation(class: &str) -> Result<Activation> {
    match class.strip_prefix("torch.").and_then(|path| path.rsplit('.').next()) {
        Some("Identity") => Ok(Activation::Identity),
        Some("GELU") => Ok(Activation::Gelu),
        Some("ReLU") => Ok(Activation::Relu),
        Some("Sigmoid") => Ok(Activation::Sigmoid),
        Some("SiLU") => Ok(Activation::Silu),
        Some("Tanh") => Ok(Activation::Tanh),
        _ => Err(unsupported(format!("the activation `{class}`"))),
    }
}

pub fn unsupported(what: String) -> Error {
    Error::new(infermux_model::Code::Unimplemented, format!("the text runtime cannot run {what}"))
        .with_hint("call its library from a Python model (model.py) or a service")
}
