//! What a request may say beside its texts.

use infermux_model::{Error, Parameter, Parameters, Result};

#[derive(Debug, Default)]
pub struct Options {
    pub prompt_name: Option<String>,
    pub input_type: Option<String>,
    pub truncate: Option<bool>,
    pub cuts_left: Option<bool>,
    pub max_tokens: Option<usize>,
    pub max_tokens_per_doc: Option<usize>,
    pub normalize: Option<bool>,
    pub dimensions: Option<usize>,
    pub raw_scores: Option<bool>,
    pub add_special_tokens: Option<bool>,
}

impl Options {
    /// Other parameters are passed over, since an ensemble hands its own to every step.
    pub fn read(parameters: &Parameters) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in parameters {
            let wrong = |kind| Error::invalid(format!("`{name}` must be {kind}"));
            let flag = || {
                if let Parameter::Bool(flag) = value { Ok(Some(*flag)) } else { Err(wrong("true or false")) }
            };
            let text =
                || if let Parameter::Text(text) = value { Ok(text.clone()) } else { Err(wrong("a string")) };
            let count = || match *value {
                Parameter::Int(count @ 1..) => Ok(Some(count as usize)),
                Parameter::Uint(count @ 1..) => Ok(Some(count as usize)),
                _ => Err(wrong("a whole number above 0")),
            };
            match name.as_str() {
                "prompt_name" => options.prompt_name = Some(text()?),
                "input_type" => options.input_type = Some(text()?),
                "truncate" => options.truncate = flag()?,
                "truncation_direction" => {
                    options.cuts_left = match text()?.to_ascii_lowercase().as_str() {
                        "left" => Some(true),
                        "right" => Some(false),
                        _ => return Err(wrong("`left` or `right`")),
                    }
                }
                "max_tokens" => options.max_tokens = count()?,
                "max_tokens_per_doc" => options.max_tokens_per_doc = count()?,
                "normalize" => options.normalize = flag()?,
                "dimensions" => options.dimensions = count()?,
                "raw_scores" => options.raw_scores = flag()?,
                "add_special_tokens" => options.add_special_tokens = flag()?,
                _ => {}
            }
        }
        Ok(options)
    }
}
