//! Ops that parse `tf.Example`s. They do not check that they got their tensors, so those are bounded here too.
//!
//! A feature of fixed length goes straight to its tensor, and others go by way of vectors.

use foldhash::HashMap;
use infermux_system::environment;
use infermux_wire::tensorflow::DataType::{DtFloat, DtString};
use infermux_wire::tensorflow::TensorShapeProto;
use prost::Message;

use super::{copy_of, longest_of, on_heap};
use crate::edit;
use crate::ffi::{Op, STRING_SIZE};

/// For each byte of an example, of which an empty string has 2: in a tensor, and with vectors and indices.
const MOST_IN_TENSOR: f64 = 12.0;
const MOST_IN_ALL: f64 = 5.0 * MOST_IN_TENSOR;
/// Up to this, the worst case is reserved and the examples are not read.
const WORTH_READING: f64 = 16e6;

/// From an `AttrValue` to the items of its list.
const TO_TEXTS: [u32; 2] = [1, 2];
const TO_SHAPES: [u32; 2] = [1, 7];
/// From an example to the entries of its features or its lists of them, and from an entry to each `Feature`.
const TO_FEATURES: [([u32; 2], &[u32]); 2] = [([1, 1], &[2]), ([2, 1], &[2, 1])];

/// Where an op has keys: in one input, in as many from it on as an attribute says, or (with 0) in an attribute.
type Keys = (usize, &'static str);

struct Form {
    sparse: &'static [Keys],
    dense: Keys,
    lists: Option<Keys>,
    shapes: &'static str,
    first_default: usize,
}

/// A feature of any length.
#[derive(Default)]
struct Use {
    is_sparse: bool,
    /// What padding takes for each byte of its tensor. 0 unless it is padded.
    padding: f64,
    longest: f64,
}

#[derive(Default)]
struct Values {
    count: usize,
    in_tensor: usize,
    text: f64,
}

pub fn need(op: &Op) -> f64 {
    let (form, examples) = (form_of(op), op.input(0));
    let (rows, shapes) = (examples.count() as f64, op.encoded(form.shapes));
    let (mut each_row, mut paddings) = (24.0 * op.outputs().count() as f64, Vec::new());
    for (at, shape) in edit::values(&shapes, &TO_SHAPES).unwrap_or_default().into_iter().enumerate() {
        let (lengths, default) =
            (TensorShapeProto::decode(shape).unwrap_or_default().dim, op.input(form.first_default + at));
        if lengths.iter().any(|it| it.size < 0) {
            paddings.push((at, 1.0 + on_heap(longest_of(&default)) / STRING_SIZE as f64));
            continue;
        }
        let size = match default.dtype {
            DtString => STRING_SIZE,
            DtFloat => 4,
            _ => 8,
        };
        each_row +=
            size as f64 * lengths.iter().map(|it| it.size as f64).product::<f64>() + copy_of(&default);
    }
    let lists = form.lists.map(|lists| keys(op, lists)).unwrap_or_default();
    let padding = paddings.iter().map(|it| it.1).sum::<f64>() + lists.len() as f64;
    let worst = MOST_IN_ALL * examples.texts().map(|it| it.len() as f64).sum::<f64>()
        + MOST_IN_TENSOR * longest_of(&examples) * rows * padding;
    if worst <= WORTH_READING {
        return rows * each_row + worst;
    }
    let (mut uses, dense) = (HashMap::<Vec<u8>, Use>::default(), keys(op, form.dense));
    for key in form.sparse.iter().flat_map(|&sparse| keys(op, sparse)) {
        uses.entry(key).or_default().is_sparse = true;
    }
    let padded = paddings.into_iter().filter_map(|(at, padding)| Some((dense.get(at)?.clone(), padding)));
    for (key, padding) in padded.chain(lists.into_iter().map(|key| (key, 1.0))) {
        uses.entry(key).or_default().padding += padding;
    }
    rows * each_row + read(op, &mut uses).unwrap_or(worst)
}

fn form_of(op: &Op) -> Form {
    let (shapes, lists) = ("dense_shapes", None);
    match op.name() {
        b"ParseExample" => {
            let first_default = 2 + op.number("Nsparse") + op.number("Ndense");
            Form {
                sparse: &[(2, "Nsparse")],
                dense: (2 + op.number("Nsparse"), "Ndense"),
                lists,
                shapes,
                first_default,
            }
        }
        b"ParseExampleV2" => {
            Form { sparse: &[(2, ""), (4, "")], dense: (3, ""), lists, shapes, first_default: 5 }
        }
        b"ParseSingleExample" => {
            Form { sparse: &[(0, "sparse_keys")], dense: (0, "dense_keys"), lists, shapes, first_default: 1 }
        }
        b"ParseSequenceExample" => Form {
            sparse: &[(0, "context_sparse_keys"), (0, "feature_list_sparse_keys")],
            dense: (0, "context_dense_keys"),
            lists: Some((0, "feature_list_dense_keys")),
            shapes: "context_dense_shapes",
            first_default: 2,
        },
        _ => Form {
            sparse: &[(2, ""), (4, ""), (5, ""), (7, "")],
            dense: (3, ""),
            lists: Some((6, "")),
            shapes: "context_dense_shapes",
            first_default: 9,
        },
    }
}

fn keys(op: &Op, keys: Keys) -> Vec<Vec<u8>> {
    let inputs = match keys {
        (0, list) => {
            let list = op.encoded(list);
            return edit::values(&list, &TO_TEXTS).into_iter().flatten().map(<[u8]>::to_vec).collect();
        }
        (only, "") => only..only + 1,
        (first, count) => first..first + op.number(count),
    };
    inputs.flat_map(|at| op.input(at).texts()).map(<[u8]>::to_vec).collect()
}

/// What the values of all examples take, beside tensors of fixed size. `None` if one is malformed.
fn read(op: &Op, uses: &mut HashMap<Vec<u8>, Use>) -> Option<f64> {
    let (examples, mut total, mut most_entries) = (op.input(0), 0.0, 0);
    for example in examples.texts() {
        let (mut entries, mut is_sound) = (0, true);
        for (to_entries, to_feature) in TO_FEATURES {
            edit::visit(example, &to_entries, &mut |entry| {
                let bytes = of_entry(entry, to_feature, uses);
                (total, entries, is_sound) =
                    (total + bytes.unwrap_or(0.0), entries + 1, is_sound && bytes.is_some());
            })?;
        }
        most_entries = usize::max(most_entries, is_sound.then_some(entries)?);
    }
    // Each thread lists the entries of one example.
    let listed = 96 * most_entries * examples.count().min(environment::cores());
    Some(
        total
            + listed as f64
            + examples.count() as f64 * uses.values().map(|it| it.longest * it.padding).sum::<f64>(),
    )
}

fn of_entry(entry: &[u8], to_feature: &[u32], uses: &mut HashMap<Vec<u8>, Use>) -> Option<f64> {
    let (mut key, mut values, mut is_sound) = (&b""[..], Values::default(), true);
    edit::visit(entry, &[1], &mut |found| key = found)?;
    let wanted = uses.get_mut(key);
    edit::visit(entry, to_feature, &mut |feature| {
        is_sound &= values.add(feature, wanted.is_some()).is_some()
    })?;
    let in_tensor = values.in_tensor as f64;
    let numbers = wanted.map_or(0.0, |it| {
        it.longest = it.longest.max(in_tensor);
        3.0 * in_tensor + if it.is_sparse { in_tensor + 24.0 * values.count as f64 } else { 0.0 }
    });
    is_sound.then_some(2.0 * values.text + numbers)
}

impl Values {
    fn add(&mut self, feature: &[u8], with_numbers: bool) -> Option<()> {
        let (to_strings, to_floats, to_integers) = ([1, 1], [2], [3]);
        let mut count = |count: usize, size: usize| {
            self.count += count;
            self.in_tensor += count * size;
        };
        edit::visit(feature, &to_strings, &mut |string| {
            self.text += on_heap(string.len() as f64);
            count(1, STRING_SIZE);
        })?;
        if with_numbers {
            edit::visit(feature, &to_floats, &mut |list| count(list.len() / 4, 4))?;
            // Each varint has one byte with no high bit.
            edit::visit(feature, &to_integers, &mut |list| {
                count(list.iter().filter(|&&it| it < 0x80).count(), 8)
            })?;
        }
        Some(())
    }
}
