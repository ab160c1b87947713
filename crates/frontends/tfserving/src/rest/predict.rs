//! Reads the body of `:predict`.

use infermux_engine::{Error, ModelHandle, Result};
use infermux_tensor::json::Reader;
use infermux_tensor::{DataType, NamedTensor};
use infermux_web::{photos, rows};

use super::instances::{self, Form};
use super::syntax::{self, malformed};
use crate::target::{Method, Target};

pub struct Call {
    pub target: Target,
    pub form: Form,
    pub inputs: Vec<NamedTensor>,
    /// It has string inputs, none of which came as base64.
    pub plain_strings: bool,
}

impl Call {
    pub fn of_table(
        model: &ModelHandle,
        form: Form,
        rows::Inputs { signature, tensors }: rows::Inputs,
    ) -> Self {
        Self { target: Target::at(model, signature), form, inputs: tensors, plain_strings: false }
    }
}

/// Failing TensorFlow Serving's own forms, the body may be a table. `limit` is that on a body's size.
pub fn read(body: &[u8], model: Result<ModelHandle>, limit: usize) -> Result<Call> {
    read_call(body, &model, limit).or_else(|refused| {
        let Ok(model) = &model else { return Err(refused) };
        let refused = photos::explain(model, body, refused);
        let table = rows::read_instead(model, body, &["instances", "inputs"], refused, limit)?;
        Ok(Call::of_table(model, Form::Rows, table))
    })
}

/// The tensors' text is most of the body, and is read once: where it stands, for the signature
/// named so far. Only if another is named after it is it read again.
fn read_call(body: &[u8], model: &Result<ModelHandle>, limit: usize) -> Result<Call> {
    let convert = |reader: &mut Reader<'_>, form, signature: Option<&str>| {
        let model = model.as_ref().map_err(Error::clone)?;
        let target = match (model.spec().preprocessed, signature.unwrap_or_default()) {
            // The default signature of such a model takes no bytes.
            (Some(index), "") if photos::are_in_json(model, body) => Target::at(model, index),
            (_, name) => Target::find(model, name, Method::RestPredict)?,
        };
        if model.interface().table().is_some() {
            return Ok(Call::of_table(model, form, rows::read_json(model, reader, limit)?));
        }
        let start = reader.clone();
        let (inputs, target) = match instances::read(reader, form, target.signature()) {
            Ok(inputs) => (inputs, target),
            Err(refused) => {
                let Some(text) = target.text_instead() else { return Err(refused) };
                *reader = start;
                (instances::read(reader, form, text.signature()).map_err(|_| refused)?, text)
            }
        };
        let has_strings = inputs.iter().any(|input| input.tensor.datatype() == DataType::Bytes);
        let plain_strings = has_strings && memchr::memmem::find(body, b"\"b64\"").is_none();
        Ok(Call { target, form, inputs, plain_strings })
    };
    let mut reader = syntax::open(body)?;
    let mut signature = None;
    let mut data: Option<(Form, Reader<'_>, Result<Call>)> = None;
    while let Some(key) = reader.next_key_bytes().map_err(malformed)? {
        match (&*key, Form::of_key(&key), &mut data) {
            (b"signature_name", _, data) if signature.is_none() => {
                let name = signature.insert(syntax::signature_name(&mut reader)?);
                if let Some((form, start, call)) = data
                    && !call.as_ref().is_ok_and(|call| name.is_empty() || call.target.name() == name)
                {
                    *call = convert(&mut start.clone(), *form, Some(name));
                }
            }
            (_, Some(form), None) => {
                let start = reader.clone();
                let call = convert(&mut reader, form, signature.as_deref());
                if call.is_err() {
                    reader = start.clone();
                    reader.skip().map_err(malformed)?;
                }
                data = Some((form, start, call));
            }
            (_, Some(form), Some((first, ..))) if form != *first => {
                return Err(Error::invalid(
                    "Not formatted correctly: both 'instances' and 'inputs' keys exist",
                )
                .with_hint("send only one: 'instances' for a list of rows, or 'inputs' for whole tensors"));
            }
            _ => drop(reader.skip().map_err(malformed)?),
        }
    }
    let Some((.., call)) = data else {
        Target::find(
            model.as_ref().map_err(Error::clone)?,
            signature.as_deref().unwrap_or_default(),
            Method::RestPredict,
        )?;
        return Err(Error::invalid("Missing 'inputs' or 'instances' key")
            .with_hint(r#"send rows as {"instances": [ROW, …]}; 'examples' go to :classify or :regress"#));
    };
    call
}
