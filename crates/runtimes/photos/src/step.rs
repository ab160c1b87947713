//! A model of the platform `image`: photos in, and their pixels out.

use infermux_image::Converter;
use infermux_model::{
    BatchExecutor, Call, Error, Executor, Loaded, ModelSource, Result, Signature, TensorSpec,
};
use infermux_system::environment::cores;
use infermux_system::memory::Reservation;
use infermux_tensor::{DataType, Name, NamedTensor, Tensor, rows};
use infermux_triton_config::{datatype, instance_count};

use crate::{MAX_PHOTOS, settings};

struct Step {
    converter: Converter,
    output: Name,
    /// Whether the output's first dimension can count several photos.
    takes_many: bool,
}

pub fn load(source: &ModelSource) -> Result<Loaded> {
    let config = &source.config;
    let spec = |name: &str, data_type: i32, dims: &[i64]| {
        let dims = [&[-1][..usize::from(config.max_batch_size > 0)], dims].concat();
        Some(TensorSpec::new(name, datatype(data_type)?, Some(dims)))
    };
    let tensors = match (&config.input[..], &config.output[..]) {
        ([input], [output]) => spec(&input.name, input.data_type, &input.dims)
            .filter(|input| matches!(input.datatype, DataType::Bytes | DataType::U8))
            .zip(spec(&output.name, output.data_type, &output.dims)),
        _ => None,
    };
    let (input, output) = tensors.ok_or_else(|| {
        Error::invalid(
            "the platform `image` needs one `input` of TYPE_STRING or TYPE_UINT8, and one `output`",
        )
        .with_hint("give the output the `data_type` and `dims` that the next step takes")
    })?;
    let preparation = settings::find(source)?.ok_or_else(|| {
        Error::invalid("nothing says how the photos are to be prepared").with_hint(
            "put a preprocessor_config.json or timm's config.json in the version's folder, or an `image` table in \
             the settings file",
        )
    })?;
    if preparation.sets_labels() {
        return Err(Error::invalid("`labels` is set for a model that gives pixels, and no scores"));
    }
    let (converter, layout) = preparation.converter(&output)?;
    let takes_many = layout.has_rows() && matches!(output.dims.as_deref(), Some([-1, ..]));
    let step = Step { converter, output: output.name.clone(), takes_many };
    Ok(Loaded {
        signatures: vec![Signature { inputs: vec![input], outputs: vec![output], ..Signature::default() }],
        instances: instance_count(config).unwrap_or_else(cores),
        ..Loaded::new("image", Executor::Batch(Box::new(step)))
    })
}

/// Each string, or each row of bytes, as DALI's clients send them.
fn files(input: &Tensor) -> Box<dyn Iterator<Item = &[u8]> + '_> {
    match input.datatype() {
        DataType::Bytes => Box::new(input.strings()),
        _ => Box::new(input.data().chunks(input.shape().last().map_or(1, |&length| length.max(1)))),
    }
}

impl BatchExecutor for Step {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        let most = if self.takes_many { MAX_PHOTOS } else { 1 };
        let files: Vec<_> =
            call.inputs.iter().flat_map(|input| files(&input.tensor)).take(most + 1).collect();
        if !(1..=most).contains(&files.len()) {
            return Err(Error::invalid(format!("a request needs a photo, and may have no more than {most}")));
        }
        // The first photo tells the size of all, also where the output leaves it free.
        let mut photos = vec![self.converter.convert(files[0])?];
        let bytes = if files.len() > 1 { 2 * photos[0].byte_size() * files.len() } else { 0 };
        let _room = Reservation::new(bytes, call.inputs)?;
        for file in &files[1..] {
            let photo = self.converter.convert(file)?;
            if photo.shape() != photos[0].shape() {
                return Err(Error::invalid("the photos come out in different sizes")
                    .with_hint("send one in each request"));
            }
            photos.push(photo);
        }
        let joined = rows::join(&photos.iter().collect::<Vec<_>>())?;
        Ok(vec![NamedTensor::new(self.output.clone(), joined)])
    }

    fn has_fixed_cost(&self, _signature: usize) -> bool {
        false
    }
}
