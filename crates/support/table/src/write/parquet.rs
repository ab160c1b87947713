//! Rows as Parquet. An output with several values a row becomes a column of lists.

use std::io::Write;
use std::sync::Arc;

use infermux_tensor::{DataType, Element, Tensor, cast};
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::text::write_plain;
use super::{Answers, Output, changed_columns};
use crate::error::quoted;
use crate::{Result, TableError, Value};

/// A row group is held in memory until it is written.
const GROUP_BYTES: usize = 16 << 20;

impl From<ParquetError> for TableError {
    fn from(error: ParquetError) -> Self {
        Self::new(error.to_string())
    }
}

pub(super) struct ParquetWriter<W: Write + Send> {
    /// Until the first row group has settled the columns' types.
    out: Option<W>,
    file: Option<(SerializedFileWriter<W>, Vec<Type>)>,
    group: Vec<Answers>,
    group_bytes: usize,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out: Some(out), file: None, group: Vec::new(), group_bytes: 0 }
    }

    pub fn write(&mut self, answers: Answers) -> Result<()> {
        self.group_bytes += answers.outputs.iter().map(|output| output.tensor.byte_size()).sum::<usize>();
        let size =
            |value: &Value| size_of::<Value>() + if let Value::Text(text) = value { text.len() } else { 0 };
        self.group_bytes += answers.kept.iter().flat_map(|(_, values)| values).map(size).sum::<usize>();
        self.group.push(answers);
        if self.group_bytes < GROUP_BYTES { Ok(()) } else { self.write_group() }
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_group()?;
        self.file.map_or(Ok(()), |(file, _)| Ok(file.into_inner()?.flush()?))
    }

    fn write_group(&mut self) -> Result<()> {
        let group = std::mem::take(&mut self.group);
        self.group_bytes = 0;
        let Some(first) = group.first() else { return Ok(()) };
        if let Some(out) = self.out.take() {
            self.file = Some(start(out, &group)?);
        }
        let (file, output_types) = self.file.as_mut().ok_or_else(changed_columns)?;
        for answers in &group {
            if answers.outputs.iter().map(output_type).collect::<Result<Vec<_>>>()? != *output_types {
                return Err(changed_columns());
            }
        }
        let (mut row_group, mut index) = (file.next_row_group()?, 0usize);
        while let Some(mut column) = row_group.next_column()? {
            for answers in &group {
                match index.checked_sub(first.kept.len()) {
                    None => write_kept(column.untyped(), &answers.kept[index].0, &answers.kept[index].1)?,
                    Some(index) => write_output(column.untyped(), &answers.outputs[index])?,
                }
            }
            column.close()?;
            index += 1;
        }
        Ok(row_group.close().map(drop)?)
    }
}

fn start<W: Write + Send>(out: W, group: &[Answers]) -> Result<(SerializedFileWriter<W>, Vec<Type>)> {
    let first = &group[0];
    let kept = first.kept.iter().enumerate().map(|(index, (name, _))| {
        let physical = kept_type(group.iter().flat_map(|answers| &answers.kept[index].1));
        leaf(
            name,
            physical,
            (physical == Physical::BYTE_ARRAY).then_some(LogicalType::String),
            Repetition::OPTIONAL,
        )
    });
    let outputs = first.outputs.iter().map(output_type).collect::<Result<Vec<_>>>()?;
    let fields = kept.chain(outputs.iter().cloned().map(Ok)).map(|field| field.map(Arc::new));
    let schema = Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?).build()?;
    // Scores and ids seldom repeat, so looking each up in a dictionary would be wasted.
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_enabled(false);
    Ok((SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))?, outputs))
}

fn leaf(
    name: &str,
    physical: Physical,
    logical: Option<LogicalType>,
    repetition: Repetition,
) -> Result<Type> {
    Ok(Type::primitive_type_builder(name, physical)
        .with_logical_type(logical)
        .with_repetition(repetition)
        .build()?)
}

/// Text holds whatever no one other type does.
fn kept_type<'a>(values: impl Iterator<Item = &'a Value>) -> Physical {
    let types = values.filter_map(|value| match value {
        Value::Missing => None,
        Value::Boolean(_) => Some(Physical::BOOLEAN),
        Value::Integer(_) => Some(Physical::INT64),
        Value::Float(_) => Some(Physical::DOUBLE),
        Value::Text(_) => Some(Physical::BYTE_ARRAY),
    });
    let common = types.reduce(|one, other| match (one, other) {
        _ if one == other => one,
        (Physical::INT64 | Physical::DOUBLE, Physical::INT64 | Physical::DOUBLE) => Physical::DOUBLE,
        _ => Physical::BYTE_ARRAY,
    });
    common.unwrap_or(Physical::BYTE_ARRAY)
}

fn output_type(output: &Output) -> Result<Type> {
    let (physical, logical) = match output.tensor.datatype() {
        DataType::Bool => (Physical::BOOLEAN, None),
        DataType::Bytes => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        DataType::F16 | DataType::Bf16 | DataType::F32 => (Physical::FLOAT, None),
        DataType::F64 => (Physical::DOUBLE, None),
        DataType::U64 => (Physical::INT64, Some(LogicalType::integer(64, false))),
        _ => (Physical::INT64, None),
    };
    if output.width() == 1 {
        return leaf(&output.name, physical, logical, Repetition::REQUIRED);
    }
    let element = leaf("element", physical, logical, Repetition::REQUIRED)?;
    let items = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
    let list = Type::group_type_builder(&output.name).with_repetition(Repetition::REQUIRED);
    let fields = vec![Arc::new(items.with_fields(vec![Arc::new(element)]).build()?)];
    Ok(list.with_logical_type(Some(LogicalType::List)).with_fields(fields).build()?)
}

fn write_kept(column: &mut ColumnWriter<'_>, name: &str, values: &[Value]) -> Result<()> {
    fn present<T>(name: &str, values: &[Value], convert: impl Fn(&Value) -> Option<T>) -> Result<Vec<T>> {
        let converted: Option<_> =
            values.iter().filter(|value| **value != Value::Missing).map(convert).collect();
        converted.ok_or_else(|| {
            TableError::new(format!(
                "the column {} changes its type partway, which Parquet cannot hold",
                quoted(name)
            ))
            .with_hint("save the output as CSV or JSON lines")
        })
    }
    let levels: Vec<_> = values.iter().map(|value| i16::from(*value != Value::Missing)).collect();
    let levels = Some(&levels[..]);
    match column {
        ColumnWriter::BoolColumnWriter(writer) => {
            let convert = |value: &Value| if let Value::Boolean(it) = value { Some(*it) } else { None };
            writer.write_batch(&present(name, values, convert)?, levels, None)
        }
        ColumnWriter::Int64ColumnWriter(writer) => {
            let convert = |value: &Value| if let Value::Integer(it) = value { Some(*it) } else { None };
            writer.write_batch(&present(name, values, convert)?, levels, None)
        }
        ColumnWriter::DoubleColumnWriter(writer) => {
            let convert = |value: &Value| match *value {
                Value::Float(it) => Some(it),
                Value::Integer(it) => Some(it as f64).filter(|float| *float as i64 == it),
                _ => None,
            };
            writer.write_batch(&present(name, values, convert)?, levels, None)
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            let convert = |value: &Value| {
                let mut text = Vec::new();
                write_plain(&mut text, value);
                Some(ByteArray::from(text))
            };
            writer.write_batch(&present(name, values, convert)?, levels, None)
        }
        _ => return Err(changed_columns()),
    }?;
    Ok(())
}

fn write_output(column: &mut ColumnWriter<'_>, output: &Output) -> Result<()> {
    fn values<T: Element>(tensor: Tensor) -> Result<Vec<T>> {
        Ok(cast::convert(tensor, T::DATATYPE)?.values().unwrap_or_default().into_owned())
    }
    let (tensor, width) = (output.tensor.clone(), output.width());
    // A list's items are all defined, and all but its first repeat.
    let count = if width == 1 { 0 } else { tensor.element_count() };
    let (defined, repeats) =
        (vec![1; count], Vec::from_iter((0..count).map(|at| i16::from(at % width != 0))));
    let (defined, repeats) =
        (Some(&defined[..]).filter(|_| count > 0), Some(&repeats[..]).filter(|_| count > 0));
    match column {
        ColumnWriter::BoolColumnWriter(writer) => {
            writer.write_batch(&Vec::from_iter(tensor.data().iter().map(|&byte| byte != 0)), defined, repeats)
        }
        ColumnWriter::Int64ColumnWriter(writer) if tensor.datatype() == DataType::U64 => writer.write_batch(
            &values(Tensor::new(DataType::I64, tensor.shape(), tensor.data().clone())?)?,
            defined,
            repeats,
        ),
        ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&values(tensor)?, defined, repeats),
        ColumnWriter::FloatColumnWriter(writer) => writer.write_batch(&values(tensor)?, defined, repeats),
        ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&values(tensor)?, defined, repeats),
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            if tensor.strings().any(|text| str::from_utf8(text).is_err()) {
                let message =
                    format!("the output {} holds bytes that are not UTF-8", quoted(output.name.as_bytes()));
                return Err(TableError::new(message).with_hint("save it as JSON lines"));
            }
            writer.write_batch(
                &Vec::from_iter(tensor.strings().map(|text| text.to_vec().into())),
                defined,
                repeats,
            )
        }
        _ => return Err(changed_columns()),
    }?;
    Ok(())
}
