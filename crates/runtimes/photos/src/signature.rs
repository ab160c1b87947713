//! The signature `image`, which takes photos and gives a model's own outputs.

use std::sync::Arc;

use infermux_image::Converter;
use infermux_model::{Error, ModelSpec, Picture, Preprocess, Result, Signature, TensorSpec, list_names};
use infermux_tensor::{DataType, Name, NamedTensor};

use crate::MAX_PHOTOS;
use crate::settings::Preparation;

/// Of the signature, and of its input.
const NAME: &str = "image";

struct PhotoInput {
    signature: Signature,
    /// The model's own input.
    input: Name,
    converter: Converter,
}

pub fn add(preparation: Preparation<'_>, spec: &ModelSpec) -> Result<Arc<dyn Preprocess>> {
    let own = &spec.signatures[0];
    if own.streams || spec.controls.is_some() {
        return Err(Error::invalid("a model that streams or keeps sequences cannot take photos")
            .with_hint("put it in an ensemble, after a step of the platform `image`"));
    }
    if spec.signatures.iter().any(|signature| signature.name == NAME) {
        return Err(Error::invalid(format!("the model has a signature '{NAME}' of its own")));
    }
    let required: Vec<_> = own.inputs.iter().filter(|input| !input.optional).collect();
    let [input] = required[..] else {
        return Err(Error::invalid(format!(
            "a photo fills one input, and the model needs {}",
            list_names(required)
        ))
        .with_hint("export it with the pixels as its only input, or put it in an ensemble"));
    };
    let (converter, layout) = preparation.converter(input)?;
    let first_dim = |spec: &TensorSpec| spec.dims.as_ref().map_or(Some(-1), |dims| dims.first().copied());
    if let Some(rows @ 2..) = first_dim(input).filter(|_| layout.has_rows()) {
        return Err(Error::invalid(format!("input '{}' takes exactly {rows} photos at a time", input.name))
            .with_hint("export the model with a batch dimension that is free, or 1"));
    }
    let has_rows = layout.has_rows() && own.outputs.iter().all(|it| matches!(first_dim(it), Some(-1 | 1)));

    let labels: Arc<[String]> = preparation.labels().into();
    let mut outputs = own.outputs.clone();
    for output in &mut outputs {
        let holds_scores = match output.dims.as_deref() {
            None | Some([_, -1]) => own.outputs.len() == 1,
            Some(&[classes] | &[_, classes]) => usize::try_from(classes) == Ok(labels.len()),
            Some(_) => false,
        };
        if holds_scores && (output.labels.is_empty() || preparation.sets_labels()) {
            output.labels = Arc::clone(&labels);
        }
        if let Some([rows, ..]) = output.dims.as_deref_mut().filter(|_| has_rows) {
            *rows = -1;
        }
    }
    if preparation.sets_labels() && !outputs.iter().any(|output| Arc::ptr_eq(&output.labels, &labels)) {
        return Err(Error::invalid(format!(
            "no output has a score for each of the {} `labels`",
            labels.len()
        )));
    }
    let signature = Signature {
        name: NAME.into(),
        // Of any rank, since Triton's configurations give a batch of strings two dimensions.
        inputs: vec![TensorSpec::new(NAME, DataType::Bytes, None)],
        outputs,
        max_batch_size: if has_rows { MAX_PHOTOS } else { 0 },
        ..Signature::default()
    };
    Ok(Arc::new(PhotoInput { signature, input: input.name.clone(), converter }))
}

impl Preprocess for PhotoInput {
    fn signature(&self) -> Signature {
        self.signature.clone()
    }

    fn row_bytes(&self) -> Option<usize> {
        self.converter.tensor_bytes()
    }

    fn prepare(&self, file: &[u8]) -> Result<NamedTensor> {
        Ok(NamedTensor::new(self.input.clone(), self.converter.convert(file)?))
    }

    fn picture(&self, file: &[u8]) -> Result<Picture> {
        self.converter.picture(file)
    }
}
