//! Photos as a request's whole body, or as the parts of a form, for any front end.

use bytes::Bytes;
use http::HeaderMap;
use infermux_engine::{Error, Model, Result};
use infermux_image::is_image;
use infermux_tensor::{DataType, NamedTensor, Tensor, strings};
use memchr::memmem;

use crate::offload;
use crate::rows::{Inputs, content_type};

const FORM: &str = "multipart/form-data";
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
    signature(model).is_some() && memmem::find(json, b"\"b64\"").is_some()
}

/// Whether a body is an image or a form. Its first bytes count for more than its content type.
pub fn is_body(headers: &HeaderMap, body: &[u8]) -> bool {
    let is_named = || ["image/", "application/x-image", FORM].iter().any(|start| has_type(headers, start));
    !matches!(body, [b'{' | b'[', ..]) && (is_image(body) || is_named())
}

fn has_type(headers: &HeaderMap, start: &str) -> bool {
    content_type(headers).get(..start.len()).is_some_and(|given| given.eq_ignore_ascii_case(start))
}

/// Each part of a form is one file, whatever its name.
pub async fn read_body(model: &Model, headers: &HeaderMap, body: Bytes) -> Result<Inputs> {
    let signature = signature(model).ok_or_else(|| {
        Error::invalid(format!("model '{}' takes tensors, and nothing says how to make them of a photo", model.name()))
            .with_hint(
                "put its preprocessor_config.json or timm's config.json beside it, or give it an `image` table in \
                 the settings file; if it has such a file, the server's log says why that is not used",
            )
    })?;
    let input = &model.signatures()[signature].inputs[0];
    let (name, rank) = (input.name.clone(), input.dims.as_ref().map_or(1, Vec::len));
    let is_form = has_type(headers, FORM) && !is_image(&body);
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
