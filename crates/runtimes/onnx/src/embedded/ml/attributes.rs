//! A node's attributes. One that is absent reads as empty, or as the default that is given.

use tract_onnx::pb::{AttributeProto, NodeProto, TensorProto};
use tract_onnx::tract_hir::internal::*;

use super::{elements, tensor};

type Load<'a> = &'a dyn Fn(&TensorProto) -> TractResult<Tensor>;

pub struct Attributes<'a> {
    node: &'a NodeProto,
    load: Load<'a>,
}

impl<'a> Attributes<'a> {
    pub fn new(node: &'a NodeProto, load: Load<'a>) -> Self {
        Self { node, load }
    }

    fn find(&self, name: &str) -> Option<&'a AttributeProto> {
        self.node.attribute.iter().find(|attribute| attribute.name == name)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.find(name).map_or(default, |it| it.i)
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.find(name).map_or(default, |it| it.f)
    }

    pub fn text(&self, name: &str, default: &str) -> String {
        self.find(name).map_or(default.into(), |it| String::from_utf8_lossy(&it.s).into())
    }

    pub fn ints(&self, name: &str) -> &'a [i64] {
        self.find(name).map_or(&[], |it| &it.ints)
    }

    pub fn floats(&self, name: &str) -> &'a [f32] {
        self.find(name).map_or(&[], |it| &it.floats)
    }

    /// A matrix of `count` rows, and the length of each.
    pub fn rows(&self, name: &str, count: usize) -> TractResult<(Vec<f32>, usize)> {
        let values = self.floats(name);
        ensure!(
            !values.is_empty() && values.len().is_multiple_of(count),
            "its {} `{name}` do not make {count} equal rows",
            values.len()
        );
        Ok((values.to_vec(), values.len() / count))
    }

    pub fn raw_texts(&self, name: &str) -> &'a [Vec<u8>] {
        self.find(name).map_or(&[], |it| &it.strings)
    }

    pub fn tensor(&self, name: &str) -> TractResult<Option<Tensor>> {
        self.find(name).and_then(|it| it.t.as_ref()).map(self.load).transpose()
    }

    /// From `name`, or from its FP64 form `name_as_tensor`.
    pub fn doubles(&self, name: &str) -> TractResult<Vec<f64>> {
        match self.tensor(&format!("{name}_as_tensor"))? {
            Some(tensor) => elements(&tensor),
            None => Ok(self.floats(name).iter().map(|&each| each.into()).collect()),
        }
    }

    /// The first of `names` that holds anything, as a flat tensor of its own type.
    pub fn list(&self, names: &[&str]) -> TractResult<Tensor> {
        for &name in names {
            let (ints, floats, texts) = (self.ints(name), self.floats(name), self.raw_texts(name));
            let list = match self.tensor(name)? {
                Some(given) => given.clone().into_shape(&[given.len()])?,
                None if !ints.is_empty() => tensor1(ints),
                None if !floats.is_empty() => tensor1(floats),
                None => {
                    let texts: Result<Vec<_>, _> = texts.iter().cloned().map(String::from_utf8).collect();
                    let texts = texts.with_context(|| format!("`{name}` is not UTF-8"))?;
                    tensor(&[texts.len()], texts)?
                }
            };
            if list.len() > 0 {
                return Ok(list);
            }
        }
        bail!("it needs one of `{}`", names.join("`, `"))
    }

    /// A classifier's classes.
    pub fn labels(&self) -> TractResult<Tensor> {
        self.list(&["classlabels_strings", "classlabels_ints", "classlabels_int64s"])
    }
}
