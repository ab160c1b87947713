//! Files and arguments that are tables, which the server's own reader turns into tensors.
//!
//! Sending tensors, and not the file, works with any V2 server.

use infermux_table::{Format, Input, Layout, first_item, has_key, is_split};
use infermux_tensor::NamedTensor;
use infermux_tensor::json::{Dialect, Kind, Reader};

use super::{Inputs, json};
use crate::{Result, Spec};

impl Inputs<'_> {
    pub(super) fn read_table(
        &mut self,
        bytes: Vec<u8>,
        format: Format,
        specs: &[Spec],
    ) -> Result<Vec<NamedTensor>> {
        let input = |spec: &Spec| Input::new(spec.name.as_str(), spec.datatype, Some(&spec.dims()));
        // A file for one of several inputs is not a table of all the model's columns.
        let schema = self.schema.clone().filter(|_| specs.len() == self.specs.len());
        let layout = Layout::new(specs.iter().map(input).collect(), schema)?;
        let rows = infermux_table::read(bytes.into(), format, &layout, &self.table)?;
        self.notes.extend(rows.notes);
        Ok(rows.inputs)
    }

    /// Records and pandas' `split` form are tables for any model. For a table model, so is all but a V2 request.
    pub(super) fn read_json(&mut self, text: &str, specs: &[Spec]) -> Result<Vec<NamedTensor>> {
        let width =
            self.schema.as_ref().filter(|_| specs.len() == self.specs.len()).map(|it| it.columns().len());
        let mut reader = Reader::new(text.as_bytes(), Dialect::TensorFlow);
        let table: String = match (reader.peek()?, first_item(reader.clone()), width) {
            (_, Some(Kind::Object), _) | (_, Some(Kind::List), Some(_)) | (Kind::List, _, Some(1)) => {
                text.into()
            }
            (Kind::List, _, Some(_)) => format!("[{text}]"),
            (Kind::Object, _, Some(_))
                if !reader.at_base64() && !has_key(reader.clone(), |key| key == b"inputs") =>
            {
                text.into()
            }
            _ if is_split(reader) => text.into(),
            _ => return json::read(text, specs, &mut self.options, &mut self.notes),
        };
        self.read_table(table.into_bytes(), Format::Json, specs)
    }
}
