//! Photos as a request's whole body, or as the parts of a form, for any front end.

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use infermux_engine::{Error, Model, Picture, Result, Signature, TensorSpec};
use infermux_image::{Converter, Layout, Scaling, is_image};
use infermux_tensor::{DataType, Name, NamedTensor, Tensor, strings};
use memchr::memmem;

use crate::rows::{Inputs, content_type};
use crate::{decode_path, offload};

const FORM: &str = "multipart/form-data";
const SCALINGS: &str = "`unit` (0 to 1), `signed` (-1 to 1), `raw` (0 to 255) or `imagenet`";
const HOW_TO_DESCRIBE: &str = "put its preprocessor_config.json or timm's config.json beside the model's file, or \
    give it an `image` table in the settings file; if such a file is there, the server's log says why it is not used";
/// Copying is this many times as fast as parsing JSON, by which `offload` counts.
const COPY_SPEEDUP: usize = 16;

/// The signature that takes files: the one that decodes photos, or else a default one whose only input is BYTES.
pub fn signature(model: &Model) -> Option<usize> {
    let takes_bytes =
        || matches!(&model.signatures()[0].inputs[..], [only] if only.datatype == DataType::Bytes);
    model.spec().preprocessed.or_else(|| takes_bytes().then_some(0))
}

/// Whether JSON has a `{"b64": …}`, for a model that takes files.
pub fn are_in_json(model: &Model, json: &[u8]) -> bool {
    signature(model).is_some() && has_base64(json)
}

fn has_base64(json: &[u8]) -> bool {
    memmem::find(json, b"\"b64\"").is_some()
}

/// Gives a better hint if `json` was `refused` because it has a file where the model takes only pixels.
#[cold]
pub fn explain(model: &Model, json: &[u8], refused: Error) -> Error {
    let takes_only_pixels = signature(model).is_none() && pixel_input(&model.signatures()[0]).is_some();
    let hint = || format!("this model takes no files; to send it photos, {HOW_TO_DESCRIBE}");
    refused.with_any_hint((takes_only_pixels && has_base64(json)).then(hint))
}

/// Whether a body is an image or a form. Its first bytes count for more than its content type.
pub fn is_body(headers: &HeaderMap, body: &[u8]) -> bool {
    let is_named = || ["image/", "application/x-image", FORM].iter().any(|start| has_type(headers, start));
    !matches!(body, [b'{' | b'[', ..]) && (is_image(body) || is_named())
}

fn has_type(headers: &HeaderMap, start: &str) -> bool {
    content_type(headers).get(..start.len()).is_some_and(|given| given.eq_ignore_ascii_case(start))
}

/// The one input that a signature needs, if that is shaped like an image.
pub fn pixel_input(signature: &Signature) -> Option<(&TensorSpec, Layout)> {
    let mut required = signature.inputs.iter().filter(|input| !input.optional);
    let input = required.next().filter(|it| required.next().is_none() && it.datatype != DataType::Bytes)?;
    Some((input, Layout::of(input.dims.as_deref(), None, 3)?))
}

/// How a photo becomes a signature's own input, as the URL's `pixels` says.
struct Asked {
    signature: usize,
    input: Name,
    converter: Converter,
}

fn asked(model: &Model, head: &Parts) -> Result<Option<Asked>> {
    let query = head.uri.query().unwrap_or_default();
    let parameter = |key: &str| query.split('&').find_map(|pair| pair.strip_prefix(key)).map(decode_path);
    let Some(word) = parameter("pixels=") else { return Ok(None) };
    let (_, scaling) = Scaling::NAMES.into_iter().find(|(name, _)| *name == word).ok_or_else(|| {
        Error::invalid(format!("`pixels` cannot be '{word:.64}'")).with_hint(format!("it is {SCALINGS}"))
    })?;
    let name = parameter("signature_name=");
    let mut signatures = model.tensor_signatures();
    let (signature, found) = signatures
        .find(|(_, it)| name.as_deref().is_none_or(|name| it.name == name))
        .ok_or_else(|| Error::invalid(format!("model '{}' has no such signature", model.name())))?;
    let (input, layout) = pixel_input(found).ok_or_else(|| {
        Error::invalid(format!(
            "`pixels` is for a model whose only input is shaped like an image of 1 or 3 channels, which '{}' is not",
            model.name()
        ))
    })?;
    let converter = scaling.converter(layout, input.datatype)?;
    Ok(Some(Asked { signature, input: input.name.clone(), converter }))
}

fn takes_none(model: &Model) -> Error {
    let name = model.name();
    Error::invalid(format!("model '{name}' takes tensors, and nothing says how to make them of a photo"))
        .with_hint(format!(
            "{HOW_TO_DESCRIBE}. To have one photo stretched to the input's size, add `?pixels=` and {SCALINGS}"
        ))
}

/// What the model gets of a photo that is a request's whole body. It blocks.
pub fn picture(model: &Model, head: &Parts, file: &[u8]) -> Result<Picture> {
    match asked(model, head)? {
        Some(asked) => asked.converter.picture(file),
        None => model.preprocess().ok_or_else(|| takes_none(model))?.picture(file),
    }
}

/// Each part of a form is one file, whatever its name.
pub async fn read_body(model: &Model, head: &Parts, body: Bytes) -> Result<Inputs> {
    let headers = &head.headers;
    let is_form = has_type(headers, FORM) && !is_image(&body);
    if let Some(Asked { signature, input, converter }) = asked(model, head)? {
        if is_form {
            return Err(Error::invalid("`pixels` is for one photo as the whole body, and not for a form"));
        }
        // A small file may hold many pixels.
        let tensor = offload(usize::MAX, move || converter.convert(&body)).await?;
        return Ok(Inputs { signature, tensors: vec![NamedTensor::new(input, tensor)] });
    }
    let signature = signature(model).ok_or_else(|| takes_none(model))?;
    let input = &model.signatures()[signature].inputs[0];
    let (name, rank) = (input.name.clone(), input.dims.as_ref().map_or(1, Vec::len));
    let boundary = is_form.then(|| boundary(content_type(headers))).transpose()?;
    offload(body.len() / COPY_SPEEDUP, move || {
        let mut data = Vec::with_capacity(strings::encoded_size(1, body.len()));
        let count = match boundary {
            Some(boundary) => push_parts(&body, &boundary, &mut data)?,
            None => strings::push(&mut data, &body).map(|()| 1)?,
        };
        let shape: Vec<_> =
            (0..rank.max(usize::from(count > 1))).map(|axis| if axis == 0 { count } else { 1 }).collect();
        let tensors = vec![NamedTensor::new(name, Tensor::new(DataType::Bytes, &shape, data)?)];
        Ok(Inputs { signature, tensors })
    })
    .await
}

fn boundary(content_type: &str) -> Result<String> {
    let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let found = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"));
    found.map(|(_, value)| value.trim().trim_matches('"').to_owned()).ok_or_else(|| {
        Error::invalid("the form's Content-Type has no boundary")
            .with_hint("let the HTTP client set that header")
    })
}

/// Appends each part's content as an element, and counts them.
fn push_parts(form: &[u8], boundary: &str, data: &mut Vec<u8>) -> Result<usize> {
    let malformed = || {
        Error::invalid("the form is cut short, or has no file").with_hint("with curl, use `-F image=@FILE`")
    };
    let delimiter = format!("\r\n--{boundary}");
    let (finder, opening) = (memmem::Finder::new(&delimiter), &delimiter.as_bytes()[2..]);
    let mut rest = &form[memmem::find(form, opening).ok_or_else(malformed)? + opening.len()..];
    let mut count = 0;
    while count == 0 || !rest.starts_with(b"--") {
        let end = finder.find(rest).ok_or_else(malformed)?;
        let start = memmem::find(&rest[..end], b"\r\n\r\n").ok_or_else(malformed)? + 4;
        strings::push(data, &rest[start..end])?;
        (rest, count) = (&rest[end + delimiter.len()..], count + 1);
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_form_gives_its_files_whole_or_is_refused(
            files in prop::collection::vec(prop::collection::vec(prop::sample::select(&b"\r\n-a\xff"[..]), 0..12), 1..4),
            cut: prop::sample::Index,
        ) {
            let part = |file: &Vec<u8>| [&b"--end\r\nContent-Type: image/png\r\n\r\n"[..], file, b"\r\n"].concat();
            let form: Vec<u8> = files.iter().flat_map(part).chain(*b"--end--").collect();
            let mut data = Vec::new();
            prop_assert_eq!(push_parts(&form, "end", &mut data), Ok(files.len()));
            prop_assert_eq!(Tensor::new(DataType::Bytes, &[files.len()], data), Tensor::from_strings(&[files.len()], &files));
            prop_assert!(push_parts(&form[..cut.index(form.len())], "end", &mut Vec::new()).is_err());
        }
    }
}
