//! The families that run natively: their sizes from `config.json`, and their names for their weights.

use infermux_model::{Error, Result};
use serde_json::Value;

use crate::kernels::Activation;

/// Of a width, or a count of layers or heads.
const MAX_SIZE: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Bert,
    /// With XLM-R and CamemBERT.
    Roberta,
    MpNet,
    DistilBert,
}

#[derive(Debug, Clone)]
pub struct Architecture {
    pub family: Family,
    pub width: usize,
    pub inner_width: usize,
    pub layers: usize,
    pub heads: usize,
    pub positions: usize,
    /// Where positions count from after it. The token of this id takes this position, and is not counted.
    pub padding_id: Option<u32>,
    pub activation: Activation,
    pub epsilon: f32,
}

/// Of the parts of a layer, after its prefix.
pub struct LayerNames {
    pub prefix: &'static str,
    pub query: &'static str,
    pub key: &'static str,
    pub value: &'static str,
    pub mix: &'static str,
    pub attention_norm: &'static str,
    pub expand: &'static str,
    pub contract: &'static str,
    pub output_norm: &'static str,
}

impl Family {
    pub fn of(config: &Value) -> Option<Self> {
        match config["model_type"].as_str()? {
            "bert" => Some(Self::Bert),
            "roberta" | "xlm-roberta" | "camembert" => Some(Self::Roberta),
            "mpnet" => Some(Self::MpNet),
            "distilbert" => Some(Self::DistilBert),
            _ => None,
        }
    }

    /// What the encoder's names start with in a checkpoint that has a head.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Bert => "bert.",
            Self::Roberta => "roberta.",
            Self::MpNet => "mpnet.",
            Self::DistilBert => "distilbert.",
        }
    }

    pub fn layer_names(self) -> LayerNames {
        let bert = LayerNames {
            prefix: "encoder.layer",
            query: "attention.self.query",
            key: "attention.self.key",
            value: "attention.self.value",
            mix: "attention.output.dense",
            attention_norm: "attention.output.LayerNorm",
            expand: "intermediate.dense",
            contract: "output.dense",
            output_norm: "output.LayerNorm",
        };
        match self {
            Self::Bert | Self::Roberta => bert,
            Self::MpNet => LayerNames {
                query: "attention.attn.q",
                key: "attention.attn.k",
                value: "attention.attn.v",
                mix: "attention.attn.o",
                attention_norm: "attention.LayerNorm",
                ..bert
            },
            Self::DistilBert => LayerNames {
                prefix: "transformer.layer",
                query: "attention.q_lin",
                key: "attention.k_lin",
                value: "attention.v_lin",
                mix: "attention.out_lin",
                attention_norm: "sa_layer_norm",
                expand: "ffn.lin1",
                contract: "ffn.lin2",
                output_norm: "output_layer_norm",
            },
        }
    }

    /// A classifier's hidden layer, that layer's activation, and its last layer.
    pub fn classifier(self) -> (&'static str, Activation, &'static str) {
        match self {
            Self::Bert => ("bert.pooler.dense", Activation::Tanh, "classifier"),
            Self::Roberta | Self::MpNet => ("classifier.dense", Activation::Tanh, "classifier.out_proj"),
            Self::DistilBert => ("pre_classifier", Activation::Relu, "classifier"),
        }
    }

    pub fn padding_id(self, config: &Value) -> Option<u32> {
        match self {
            Self::Roberta => Some(config["pad_token_id"].as_u64().map_or(1, |id| id as u32)),
            Self::MpNet => Some(1),
            Self::Bert | Self::DistilBert => None,
        }
    }
}

impl Architecture {
    /// The error says why the model cannot run natively.
    pub fn read(config: &Value) -> Result<Self> {
        let unlike = |key: &str| Error::invalid(format!("its config.json has `{key}`: {}", config[key]));
        let family = Family::of(config).ok_or_else(|| unlike("model_type"))?;
        // Models with code of their own borrow these families' names, and compute something else.
        if config["auto_map"].as_object().is_some_and(|it| it.keys().any(|key| key.starts_with("AutoModel")))
        {
            return Err(Error::invalid("its config.json names code of its own, in `auto_map`"));
        }
        if config["position_embedding_type"].as_str().is_some_and(|kind| kind != "absolute") {
            return Err(unlike("position_embedding_type"));
        }
        if config["is_decoder"] == true {
            return Err(unlike("is_decoder"));
        }
        let is_distilled = family == Family::DistilBert;
        let activation_key = if is_distilled { "activation" } else { "hidden_act" };
        let activation = match config[activation_key].as_str().unwrap_or("gelu") {
            "gelu" | "gelu_python" => Activation::Gelu,
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
            "relu" => Activation::Relu,
            "silu" | "swish" => Activation::Silu,
            _ => return Err(unlike(activation_key)),
        };
        // The defaults are those of `transformers`.
        let size = |key: &str, distilled_key: &str, default| {
            let key = if is_distilled && config[key].is_null() { distilled_key } else { key };
            config
                .get(key)
                .map_or(Ok(default), |size| size.as_u64().map(|it| it as usize).ok_or_else(|| unlike(key)))
        };
        let architecture = Self {
            family,
            width: size("hidden_size", "dim", 768)?,
            inner_width: size(
                if is_distilled { "hidden_dim" } else { "intermediate_size" },
                "hidden_dim",
                3072,
            )?,
            layers: size("num_hidden_layers", "n_layers", if is_distilled { 6 } else { 12 })?,
            heads: size("num_attention_heads", "n_heads", 12)?,
            positions: size("max_position_embeddings", "max_position_embeddings", 512)?,
            padding_id: family.padding_id(config),
            activation,
            epsilon: config["layer_norm_eps"].as_f64().filter(|_| !is_distilled).unwrap_or(1e-12) as f32,
        };
        let Self { width, inner_width, layers, heads, .. } = architecture;
        if [width, inner_width, layers, heads].iter().any(|size| !(1..=MAX_SIZE).contains(size))
            || width % heads != 0
        {
            return Err(Error::invalid("the sizes in its config.json do not fit each other"));
        }
        Ok(architecture)
    }
}
