//! KServe V2's messages and OpenAI's, as a client writes and reads them. Nothing here touches a socket.

pub(crate) mod chat;
pub(crate) mod grpc;
pub(crate) mod rest;

use std::fmt;
use std::sync::Arc;

use infermux_tensor::DataType;
use infermux_tensor::schema::Schema;
use serde::Serialize;

use crate::Result;
use crate::error::{fail, printable};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Json,
    /// HTTP, with tensors as raw bytes after the JSON.
    Binary,
    Grpc,
    /// OpenAI's streamed chat, whose one input is the text of a message.
    Chat,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Json => "JSON",
            Self::Binary => "binary HTTP",
            Self::Grpc => "gRPC",
            Self::Chat => "chat",
        })
    }
}

/// One of a model's inputs or outputs, as its metadata gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Spec {
    pub(crate) name: String,
    pub(crate) datatype: DataType,
    /// `None` is a free dimension.
    pub(crate) shape: Vec<Option<usize>>,
}

impl Spec {
    pub fn new(name: &str, datatype: &str, shape: &[i64]) -> Result<Self> {
        let shape = shape.iter().map(|&length| length.try_into().ok()).collect();
        Ok(Self { name: name.to_owned(), datatype: self::datatype(datatype)?, shape })
    }

    /// With -1 for a free dimension.
    pub(crate) fn dims(&self) -> Vec<i64> {
        self.shape.iter().map(|length| length.map_or(-1, |it| it as i64)).collect()
    }

    pub(crate) fn accepts(&self, shape: &[usize]) -> bool {
        let agrees = |(wanted, &length): (&Option<usize>, &usize)| wanted.is_none_or(|it| it == length);
        self.shape.len() == shape.len() && self.shape.iter().zip(shape).all(agrees)
    }

    /// The one of `specs` that is called `name`.
    pub(crate) fn find<'a>(specs: &'a [Self], name: &str) -> Result<&'a Self> {
        match specs.iter().find(|spec| spec.name == name) {
            Some(spec) => Ok(spec),
            None => {
                fail!("the model has no input `{}`; it takes {}", printable(name, 100), Self::list(specs))
            }
        }
    }

    pub fn list(specs: &[Self]) -> String {
        specs.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {} {:?}", printable(&self.name, 100), self.datatype, self.dims())
    }
}

/// An output that a request asks for by name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestedOutput {
    pub name: String,
    /// Above 0, that many of its highest scores come in its place, as `score:index[:label]`.
    pub classes: u32,
}

/// What a model's metadata says.
#[derive(Debug, Default)]
pub(crate) struct Metadata {
    pub inputs: Vec<Spec>,
    /// Those of a datatype that is known.
    pub outputs: Vec<Spec>,
    /// Of a table model.
    pub schema: Option<Arc<Schema>>,
    /// The input that takes photos as files.
    pub image_input: Option<String>,
}

pub(crate) fn datatype(name: &str) -> Result<DataType> {
    match DataType::from_name(&name.to_ascii_uppercase()) {
        Some(datatype) => Ok(datatype),
        None => fail!("`{}` is not a datatype of KServe V2", printable(name, 40)),
    }
}
