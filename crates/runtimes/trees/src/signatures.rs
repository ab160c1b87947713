//! The tensors that clients see: the model's own, or those that a configuration lists.
//!
//! `python/infermux/_classic` gives a model that its library runs the same ones.

use infermux_model::{Error, Result, Signature, TensorSpec, list_names};
use infermux_tensor::DataType;
use infermux_tensor::schema::Schema;
use infermux_triton_config::{config_datatype, datatype};
use infermux_wire::inference::{ModelConfig, ModelInput, ModelOutput, ModelTensorReshape};

use crate::outputs::Output;

/// The most rows that waiting requests are joined into.
const BATCH_ROWS: usize = 1024;

/// `matrix` if the columns have one datatype, and `columns` if they have names or differ. The default is first.
pub fn own(schema: &Schema, outputs: &[Output]) -> Vec<Signature> {
    let signature = |name: &str, inputs| Signature {
        name: name.into(),
        inputs,
        outputs: outputs.iter().map(|output| output.spec.clone()).collect(),
        max_batch_size: BATCH_ROWS,
        ..Signature::default()
    };
    let (columns, first) = (schema.columns(), schema.columns()[0].datatype());
    let is_uniform = columns.iter().all(|column| column.datatype() == first);
    let mut signatures = Vec::new();
    if is_uniform {
        signatures.push(signature(
            "matrix",
            vec![TensorSpec::new("input", first, Some(vec![-1, columns.len() as i64]))],
        ));
    }
    if !is_uniform || schema.has_names() {
        let spec = |place: usize| {
            TensorSpec::new(schema.input_name(place).clone(), columns[place].datatype(), Some(vec![-1]))
        };
        let place = if first == DataType::F64 { signatures.len() } else { 0 };
        signatures.insert(place, signature("columns", (0..columns.len()).map(spec).collect()));
    }
    signatures
}

/// Lists the model's own inputs, or outputs, in a configuration that lists only the other side.
pub fn complete(config: &mut ModelConfig, own: &Signature) {
    let batch = usize::from(config.max_batch_size > 0);
    let fields = |spec: &TensorSpec| {
        let dims: Vec<_> = spec.dims.iter().flatten().skip(batch).copied().collect();
        // A configuration cannot say that a row is a scalar.
        let reshape = dims.is_empty().then(ModelTensorReshape::default);
        (
            spec.name.to_string(),
            config_datatype(spec.datatype),
            if dims.is_empty() { vec![1] } else { dims },
            reshape,
        )
    };
    if config.input.is_empty() {
        let input = |(name, data_type, dims, reshape)| ModelInput {
            name,
            data_type,
            dims,
            reshape,
            ..Default::default()
        };
        config.input = own.inputs.iter().map(fields).map(input).collect();
    }
    if config.output.is_empty() {
        let output = |(name, data_type, dims, reshape)| ModelOutput {
            name,
            data_type,
            dims,
            reshape,
            ..Default::default()
        };
        config.output = own.outputs.iter().map(fields).map(output).collect();
    }
}

/// The shape that the model sees, less any batch dimension.
pub fn model_dims<'a>(dims: &'a [i64], reshape: Option<&'a ModelTensorReshape>) -> &'a [i64] {
    reshape.map_or(dims, |reshape| &reshape.shape)
}

/// Gives the signature and the outputs the configuration's names, datatypes and shapes.
/// A lone input or a model's only output may have any name.
pub fn follow(
    config: &ModelConfig,
    schema: &Schema,
    signature: &mut Signature,
    outputs: &mut Vec<Output>,
) -> Result<()> {
    let batch = &[-1][..usize::from(config.max_batch_size > 0)];
    let configured =
        |name: &str, data_type, dims: &[i64], reshape: Option<&ModelTensorReshape>, own: &TensorSpec| {
            TensorSpec {
                name: name.into(),
                datatype: datatype(data_type).unwrap_or(own.datatype),
                dims: if dims.is_empty() {
                    own.dims.clone()
                } else {
                    Some([batch, model_dims(dims, reshape)].concat())
                },
                ..own.clone()
            }
        };
    check_inputs(config, schema)?;
    let input = |it: &ModelInput| {
        let (columns, place) = (schema.columns(), schema.place_of(it.name.as_bytes()));
        let own = match place.filter(|_| config.input.len() > 1) {
            Some(place) => TensorSpec::new("", columns[place].datatype(), Some(vec![-1])),
            None => TensorSpec::new("", columns[0].datatype(), Some(vec![-1, columns.len() as i64])),
        };
        configured(&it.name, it.data_type, &it.dims, it.reshape.as_ref(), &own)
    };
    if !config.input.is_empty() {
        signature.inputs = config.input.iter().map(input).collect();
    }
    let output = |it: &ModelOutput| {
        let own =
            outputs.iter().find(|own| outputs.len() == 1 || own.spec.name == it.name).ok_or_else(|| {
                Error::invalid(format!(
                    "the output '{}' is in the configuration but not in the model",
                    it.name
                ))
                .with_hint(format!("its outputs are {}", list_names(&signature.outputs)))
            })?;
        let spec = configured(&it.name, it.data_type, &it.dims, it.reshape.as_ref(), &own.spec);
        if own.spec.datatype == DataType::Bytes && spec.datatype != DataType::Bytes {
            return Err(Error::invalid(format!("the output '{}' holds texts", it.name))
                .with_hint("make it TYPE_STRING"));
        }
        let row = match own.is_fil {
            true => crate::fil::row_shape(it),
            false => spec.dims.iter().flatten().skip(1).copied().collect(),
        };
        let row: Option<Vec<usize>> = row.into_iter().map(|length| length.try_into().ok()).collect();
        let size = |row: &[usize]| infermux_tensor::element_count(row).ok();
        let row = row.filter(|row| size(row) == size(&own.row)).unwrap_or_else(|| own.row.clone());
        Ok(Output { spec, row, ..own.clone() })
    };
    if !config.output.is_empty() {
        *outputs = config.output.iter().map(output).collect::<Result<_>>()?;
    }
    signature.outputs = outputs.iter().map(|output| output.spec.clone()).collect();
    signature.max_batch_size = config.max_batch_size.try_into().unwrap_or(0);
    Ok(())
}

fn check_inputs(config: &ModelConfig, schema: &Schema) -> Result<()> {
    let count = schema.columns().len();
    match &config.input[..] {
        [] => Ok(()),
        [only] => match only.dims.last() {
            Some(&width) if count > 1 && width != -1 && width != count as i64 => {
                Err(Error::invalid(format!(
                    "the input '{}' has {width} features in the configuration, but {count} in the model",
                    only.name
                ))
                .with_hint("correct its `dims`"))
            }
            _ => Ok(()),
        },
        all if all.len() == count && all.iter().all(|it| schema.place_of(it.name.as_bytes()).is_some()) => {
            Ok(())
        }
        all => {
            let written = all.iter().map(|input| input.name.as_str()).collect::<Vec<_>>().join(", ");
            let own =
                (0..count).map(|place| schema.input_name(place).as_str()).collect::<Vec<_>>().join(", ");
            Err(Error::invalid(format!(
                "the configuration's inputs ({written}) are not the model's columns ({own})"
            ))
            .with_hint("list them all, or one input that holds them all"))
        }
    }
}
