//! Reads tensors from safetensors files.
//!
//! They are copied and never mapped, so a file that is overwritten later cannot reach a loaded model.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use half::{bf16, f16};
use infermux_model::{Error, Result};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use crate::folder::read_json;
use crate::kernels::{Arena, LayerNorm, Linear, Precision};

pub const FILE: &str = "model.safetensors";
pub const INDEX_FILE: &str = "model.safetensors.index.json";
const MAX_HEADER_BYTES: u64 = 16 << 20;

pub struct Weights(Vec<Shard>);

struct Shard {
    name: String,
    file: File,
    data_start: u64,
    tensors: Metadata,
}

#[derive(Deserialize)]
struct Index {
    weight_map: HashMap<String, String>,
}

impl Weights {
    pub fn are_in(folder: &Path) -> bool {
        [FILE, INDEX_FILE].iter().any(|name| folder.join(name).is_file())
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let names: BTreeSet<String> = match read_json::<Index>(folder, INDEX_FILE)? {
            Some(index) if !folder.join(FILE).is_file() => index.weight_map.into_values().collect(),
            _ => [FILE.into()].into(),
        };
        if let Some(name) = names.iter().find(|name| name.contains('/')) {
            return Err(Error::invalid(format!("{INDEX_FILE} names '{name}', which is in another folder")));
        }
        names.into_iter().map(|name| Shard::open(folder, name)).collect::<Result<_>>().map(Self)
    }

    fn find(&self, name: &str) -> Option<(&Shard, &TensorInfo)> {
        self.0.iter().find_map(|shard| Some((shard, shard.tensors.info(name)?)))
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.find(name)?.1.shape)
    }

    pub fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let mismatch = |problem: String| {
            Error::invalid(format!("{FILE} {problem}"))
                .with_hint("take the weights and config.json from one model")
        };
        let (shard, tensor) = self.find(name).ok_or_else(|| mismatch(format!("has no tensor `{name}`")))?;
        if tensor.shape != shape {
            let found = &tensor.shape;
            return Err(mismatch(format!("gives `{name}` the shape {found:?}, where {shape:?} is needed")));
        }
        match tensor.dtype {
            Dtype::F32 => shard.read(tensor),
            Dtype::F16 => Ok(shard.read(tensor)?.into_iter().map(f16::to_f32).collect()),
            Dtype::BF16 => Ok(shard.read(tensor)?.into_iter().map(bf16::to_f32).collect()),
            other => Err(Error::invalid(format!("{FILE} holds `{name}` as {other:?}"))
                .with_hint("save the model in float32, float16 or bfloat16")),
        }
    }

    /// The named layers side by side, as one.
    pub fn linear(
        &self,
        names: &[impl std::fmt::Display],
        inputs: usize,
        outputs: usize,
        precision: Precision,
        arena: &mut Arena,
    ) -> Result<Linear> {
        let (mut weights, mut bias) = (Vec::new(), Vec::new());
        for name in names {
            let more = self.read(&format!("{name}.weight"), &[outputs, inputs])?;
            if weights.is_empty() {
                weights = more
            } else {
                weights.extend(more)
            }
            bias.extend(self.read(&format!("{name}.bias"), &[outputs])?);
        }
        Ok(Linear::new(&weights, &bias, precision, arena))
    }

    pub fn layer_norm(&self, name: &str, width: usize, epsilon: f32) -> Result<LayerNorm> {
        // Checkpoints that came from TensorFlow have its names.
        let is_old = self.find(&format!("{name}.gamma")).is_some();
        let [gain, bias] = if is_old { ["gamma", "beta"] } else { ["weight", "bias"] };
        let read = |part| self.read(&format!("{name}.{part}"), &[width]);
        Ok(LayerNorm::new(read(gain)?, read(bias)?, epsilon))
    }
}

impl Shard {
    fn open(folder: &Path, name: String) -> Result<Self> {
        let path = folder.join(&name);
        // Opening a pipe would block.
        if !path.is_file() {
            return Err(Error::invalid(format!("there is no file {name}")));
        }
        let read = || -> Result<_, Box<dyn std::error::Error>> {
            let (file, mut length) = (File::open(&path)?, [0; 8]);
            file.read_exact_at(&mut length, 0)?;
            let length = u64::from_le_bytes(length);
            if length > MAX_HEADER_BYTES {
                return Err("it does not start as a safetensors file does".into());
            }
            let mut header = vec![0; length as usize];
            file.read_exact_at(&mut header, 8)?;
            // This checks each tensor's place against its shape.
            let tensors: Metadata = serde_json::from_slice(&header)?;
            if file.metadata()?.len().checked_sub(8 + length) != Some(tensors.data_len() as u64) {
                return Err("it is not as long as its header says".into());
            }
            Ok((file, 8 + length, tensors))
        };
        let (file, data_start, tensors) = read().map_err(|cause| unreadable(&name, cause))?;
        Ok(Self { name, file, data_start, tensors })
    }

    fn read<T: bytemuck::Pod>(&self, tensor: &TensorInfo) -> Result<Vec<T>> {
        let mut values = bytemuck::try_zeroed_vec(tensor.shape.iter().product())
            .map_err(|()| Error::internal(format!("there is no memory for a tensor of {}", self.name)))?;
        let start = self.data_start + tensor.data_offsets.0 as u64;
        let read = self.file.read_exact_at(bytemuck::cast_slice_mut(&mut values), start);
        read.map(|()| values).map_err(|cause| unreadable(&self.name, cause))
    }
}

fn unreadable(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read {name}: {cause}"))
        .with_hint("copy or download it again; in a clone, run `git lfs pull`")
}
