//! Ops that pick by index. They are followed exactly, since one long string must not be taken for all.

use std::ops::Range;

use infermux_wire::tensorflow::DataType::DtString;

use super::{longest_of, on_heap};
use crate::ffi::{Input, Op};

/// A small request can pick any number of strings, and the longest stands for more than these.
const MOST_READ: f64 = 16e6;

pub fn along_axis(op: &Op) -> Option<f64> {
    let (table, indices) = (op.input(0), op.input(1));
    let axis = from_start(op.input(2).integer(0).unwrap_or(0), &table)?;
    let batch_axes = from_start(op.signed("batch_dims"), &indices)?;
    let (batch, outer) =
        table.shape.get(..axis).filter(|_| table.count() > 0)?.split_at_checked(batch_axes)?;
    let (&length, inner) = table.shape[axis..].split_first()?;
    let [batch, outer, inner] = [batch, outer, inner].map(|it| it.iter().product::<usize>());
    let (each, indices) = (indices.count() / batch, &indices);
    let of_slab = |slab: usize| {
        let rows = (0..each).filter_map(move |at| below(length, indices, slab / outer * each + at));
        rows.map(move |row| elements_of(slab * length + row, inner))
    };
    Some(text_of(
        &table,
        table.count() as f64 / length as f64 * each as f64,
        (0..batch * outer).flat_map(of_slab),
    ))
}

pub fn by_coordinates(op: &Op) -> Option<f64> {
    let (table, indices) = (op.input(0), op.input(1));
    let (&depth, points) = indices.shape.split_last().filter(|_| table.count() > 0)?;
    let (lengths, inner) = table.shape.split_at_checked(depth)?;
    let [points, inner] = [points, inner].map(|it| it.iter().product::<usize>());
    let row = |point: usize| {
        let mut axes = lengths.iter().zip(point * depth..);
        axes.try_fold(0, |row, (&length, at)| Some(row * length + below(length, &indices, at)?))
    };
    let picked = (0..points).filter_map(row).map(|row| elements_of(row, inner));
    Some(text_of(&table, points as f64 * inner as f64, picked))
}

/// Beside the text, it keeps a range for each index and a number for each row at each level.
pub fn ragged(op: &Op) -> Option<f64> {
    let inputs: Vec<Input<'_>> = op.inputs().collect();
    let [levels @ .., values, indices] = &inputs[..] else { return None };
    let length = *values.shape.first()?;
    let inner = values.count() / length.max(1);
    let follow = |index: i64| {
        let first = usize::try_from(index).ok()?;
        let (mut rows, mut range) = (0.0, first..first + 1);
        for splits in levels {
            rows += range.len() as f64;
            range = below(usize::MAX, splits, range.start)?..below(usize::MAX, splits, range.end)?;
        }
        Some((rows, range.start.min(length) * inner..range.end.min(length) * inner))
    };
    let picked = || indices.integers().filter_map(follow);
    let (rows, count) =
        picked().fold((0.0, 0.0), |sum, (rows, range)| (sum.0 + rows, sum.1 + range.len() as f64));
    Some(72.0 * indices.count() as f64 + 24.0 * rows + text_of(values, count, picked().map(|it| it.1)))
}

/// What copies of the `picked` elements take, of which there are `count`.
fn text_of(table: &Input<'_>, count: f64, picked: impl Iterator<Item = Range<usize>>) -> f64 {
    if table.dtype != DtString || count == 0.0 {
        0.0
    } else if count > MOST_READ {
        count * on_heap(longest_of(table))
    } else {
        picked.flatten().map(|at| on_heap(table.text(at).len() as f64)).sum()
    }
}

fn elements_of(row: usize, width: usize) -> Range<usize> {
    row * width..(row + 1) * width
}

fn from_start(axis: i64, input: &Input<'_>) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + input.shape.len() as i64 } else { axis }).ok()
}

/// The index at `at`, unless the kernel will refuse it.
fn below(length: usize, indices: &Input<'_>, at: usize) -> Option<usize> {
    usize::try_from(indices.integer(at)?).ok().filter(|&index| index < length)
}
