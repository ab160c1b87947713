//! A convolution over images whose channels come first.
//!
//! It is the product of the weights, with a row for each output channel, and a matrix with a column for each
//! output pixel. That matrix is never whole: a task builds one block of it at a time, in the second-level cache.
//! Its rows go through the channels for one tap of the kernel and then the next, so they share their padding.

use std::cell::RefCell;
use std::ops::Range;
use std::{array, ptr};

use rten_simd::{Isa, SimdOp};

use super::float::{self, Product};
use super::{Aligned, Arena, MAX_PANEL, MAX_THREADS, MIN_TASK, SharedOutput, for_each, panel_width, part};

const BLOCK_DEPTH: usize = 288;
const BLOCK_PIXELS: usize = 7 * MAX_PANEL;
/// Bounds the sums that a task keeps from one block to the next.
const TASK_CHANNELS: usize = 512;
/// So many channels pass over a panel while it is in the first-level cache.
const GROUP_CHANNELS: usize = 24;
/// Pixels are copied so many at a time. It divides the width of any panel.
const SPAN: usize = 16;
const SPANS: usize = BLOCK_PIXELS / SPAN;
/// In place of an offset, for a tap that falls on the padding.
const OUTSIDE: u32 = u32::MAX;

thread_local! {
    /// A block's panels, and a task's sums.
    static SCRATCH: RefCell<[Aligned<f32>; 2]> = RefCell::default();
}

/// How the kernel moves down an image, or across it. An image with its padding has under 2³¹ pixels.
#[derive(Debug, Clone, Copy)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before the first pixel.
    pub padding: usize,
}

/// What is done to each result while it is still in the cache, in this order.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// A residual connection, of the output's size.
    pub addend: Option<&'a [f32]>,
    /// It keeps a NaN.
    pub relu: bool,
}

pub struct Convolution {
    inputs: usize,
    /// Input channels times taps.
    depth: usize,
    /// Block after block, each with a row for every output channel.
    weights: Aligned<f32>,
    bias: Vec<f32>,
}

impl Convolution {
    /// `weights` go by output channel, input channel and tap, as PyTorch stores them. None of those is 0.
    pub fn new(weights: &[f32], bias: &[f32], inputs: usize) -> Self {
        let (outputs, depth) = (bias.len(), weights.len() / bias.len());
        let taps = depth / inputs;
        let mut packed = Arena::default().zeros(weights.len());
        for block in blocks(depth) {
            let sources: Vec<usize> = block.clone().map(|row| row % inputs * taps + row / inputs).collect();
            let rows = packed[block.start * outputs..block.end * outputs].chunks_exact_mut(block.len());
            for (row, weights) in rows.zip(weights.chunks_exact(depth)) {
                row.iter_mut().zip(&sources).for_each(|(weight, &source)| *weight = weights[source]);
            }
        }
        Self { inputs, depth, weights: packed, bias: bias.to_vec() }
    }

    /// Applies it to as many images as `output` has room for.
    pub fn apply(
        &self,
        input: &[f32],
        axes: [Axis; 2],
        output: &mut [f32],
        last: Epilogue<'_>,
        threads: usize,
    ) {
        self.apply_by(input, axes, output, last, threads, |task| task.dispatch());
    }

    pub(super) fn apply_by(
        &self,
        input: &[f32],
        axes: [Axis; 2],
        output: &mut [f32],
        last: Epilogue<'_>,
        threads: usize,
        run: impl Fn(Task) + Sync,
    ) {
        let (channels, pixels) = (self.bias.len(), axes[0].output * axes[1].output);
        let Some(images) = output.len().checked_div(channels * pixels) else { return };
        let image_size = self.inputs * axes[0].input * axes[1].input;
        let threads = threads.min(output.len().saturating_mul(self.depth) / MIN_TASK).clamp(1, MAX_THREADS);
        let pixel_parts = pixels.div_ceil(BLOCK_PIXELS);
        // Tasks that share pixels each build the same blocks, so channels are cut only to keep threads busy.
        let regions = images * pixel_parts;
        let is_even = regions >= 4 * threads || regions.is_multiple_of(threads);
        let for_threads = if is_even { 1 } else { threads.div_ceil(regions).max(2) };
        let channel_parts = channels.div_ceil(TASK_CHANNELS).next_multiple_of(for_threads).min(channels);
        let output = SharedOutput(output.as_mut_ptr());
        for_each(regions * channel_parts, threads, |index| {
            let (region, mut scratch) = (index / channel_parts, SCRATCH.take());
            let (image, [panels, sums]) = (region / pixel_parts, &mut scratch);
            let columns = part(pixels.div_ceil(MAX_PANEL), pixel_parts, region % pixel_parts);
            let start = image * channels * pixels;
            run(Task {
                layer: self,
                image: &input[image * image_size..][..image_size],
                axes,
                pixels: columns.start * MAX_PANEL..pixels.min(columns.end * MAX_PANEL),
                channels: part(channels, channel_parts, index % channel_parts),
                output: output.at(start),
                last: Epilogue { addend: last.addend.map(|addend| &addend[start..]), ..last },
                panels: panels.scratch((BLOCK_DEPTH + 1) * BLOCK_PIXELS),
                sums: sums.scratch(TASK_CHANNELS * BLOCK_PIXELS),
            });
            SCRATCH.set(scratch);
        });
    }
}

#[inline(always)]
fn blocks(depth: usize) -> impl Iterator<Item = Range<usize>> {
    let count = depth.div_ceil(BLOCK_DEPTH);
    (0..count).map(move |index| part(depth, count, index))
}

/// Some channels of some pixels of one image, which it alone writes. `output` and the addend start at that image.
pub(super) struct Task<'a> {
    layer: &'a Convolution,
    image: &'a [f32],
    axes: [Axis; 2],
    pixels: Range<usize>,
    channels: Range<usize>,
    output: *mut f32,
    last: Epilogue<'a>,
    panels: &'a mut [f32],
    sums: &'a mut [f32],
}

/// Where the kernel's first tap lies, for consecutive pixels of the output.
#[derive(Clone, Copy, Default)]
struct Span {
    tops: [i32; SPAN],
    lefts: [i32; SPAN],
    /// The first one's offset in a channel, if the others follow it in memory.
    start: Option<i32>,
}

impl Task<'_> {
    /// The last may go on past the task's pixels. What is computed for those is dropped.
    #[inline(always)]
    fn spans(&self, count: usize) -> [Span; SPANS] {
        let [down, across] = self.axes;
        let place = |axis: Axis, at: usize| at.wrapping_mul(axis.stride).wrapping_sub(axis.padding) as i32;
        let (mut row, mut column) = (self.pixels.start / across.output, self.pixels.start % across.output);
        let mut spans = [Span::default(); SPANS];
        for span in &mut spans[..count] {
            for (top, left) in span.tops.iter_mut().zip(&mut span.lefts) {
                (*top, *left) = (place(down, row), place(across, column));
                (row, column) = if column + 1 == across.output { (row + 1, 0) } else { (row, column + 1) };
            }
            let offsets: [i32; SPAN] = array::from_fn(|lane| {
                span.tops[lane].wrapping_mul(across.input as i32).wrapping_add(span.lefts[lane])
            });
            span.start = offsets.is_sorted_by(|a, b| a.wrapping_add(1) == *b).then_some(offsets[0]);
        }
        spans
    }

    /// Builds these rows of the matrix, as panels of `width` columns that lie `panel_size` apart.
    #[inline(always)]
    fn build(&mut self, spans: &[Span], block: &Range<usize>, width: usize, panel_size: usize) {
        let ([down, across], inputs, image) = (self.axes, self.layer.inputs, self.image);
        let (plane_size, mut offsets) = (down.input * across.input, [[OUTSIDE; SPAN]; SPANS]);
        for tap in block.start / inputs..block.end.div_ceil(inputs) {
            let below = (tap / across.kernel * down.dilation) as i32;
            let beside = (tap % across.kernel * across.dilation) as i32;
            let shift = below.wrapping_mul(across.input as i32).wrapping_add(beside);
            for (offsets, span) in offsets.iter_mut().zip(spans) {
                for ((offset, top), left) in offsets.iter_mut().zip(&span.tops).zip(&span.lefts) {
                    let (y, x) = (top.wrapping_add(below) as u32, left.wrapping_add(beside) as u32);
                    let is_inside = (y < down.input as u32) & (x < across.input as u32);
                    *offset =
                        if is_inside { y.wrapping_mul(across.input as u32).wrapping_add(x) } else { OUTSIDE };
                }
            }
            for row in block.start.max(tap * inputs)..block.end.min((tap + 1) * inputs) {
                let first = (row - tap * inputs) * plane_size;
                let plane = &image[first..][..plane_size];
                for (index, (span, offsets)) in spans.iter().zip(&offsets).enumerate() {
                    let column = index * SPAN;
                    let at = column / width * panel_size + (row - block.start) * width + column % width;
                    // The padding's places then hold other pixels of the image, which are masked.
                    let start =
                        span.start.map(|it| first.wrapping_add_signed(it.wrapping_add(shift) as isize));
                    let mut values = [0.0; SPAN];
                    if let Some(given) = start.and_then(|start| image.get(start..)?.first_chunk::<SPAN>()) {
                        for ((value, given), &offset) in values.iter_mut().zip(given).zip(offsets) {
                            *value =
                                f32::from_bits(given.to_bits() & u32::from(offset != OUTSIDE).wrapping_neg());
                        }
                        self.panels[at..][..SPAN].copy_from_slice(&values);
                    } else {
                        for (value, &offset) in self.panels[at..][..SPAN].iter_mut().zip(offsets) {
                            *value = plane.get(offset as usize).copied().unwrap_or(0.0);
                        }
                    }
                }
            }
        }
    }

    /// Writes one channel, whose sums start at `at`.
    #[inline(always)]
    fn finish(&mut self, channel: usize, at: usize) {
        let (count, bias) = (self.pixels.len(), self.layer.bias[channel]);
        let start = channel * self.axes[0].output * self.axes[1].output + self.pixels.start;
        // SAFETY: these pixels of this channel lie in the output, and are this task's alone.
        let output = unsafe { std::slice::from_raw_parts_mut(self.output.add(start), count) };
        let least = if self.last.relu { 0.0 } else { f32::NEG_INFINITY };
        let clip = |value: f32| if value < least { least } else { value };
        let pairs = output.iter_mut().zip(&self.sums[at..][..count]);
        if let Some(addend) = self.last.addend {
            for ((output, sum), addend) in pairs.zip(&addend[start..][..count]) {
                *output = clip(sum + bias + addend);
            }
        } else {
            for (output, sum) in pairs {
                *output = clip(sum + bias);
            }
        }
    }
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let (layer, width) = (self.layer, panel_width(isa));
        let panels = self.pixels.len().div_ceil(width);
        let columns = panels * width;
        let spans = self.spans(columns / SPAN);
        let groups = self.channels.len().div_ceil(GROUP_CHANNELS);
        for block in blocks(layer.depth) {
            // With a spare row, so that the panels do not all fall on one set of the cache.
            let (depth, panel_size) = (block.len(), (block.len() + 1) * width);
            self.build(&spans[..columns / SPAN], &block, width, panel_size);
            for group in 0..groups {
                let first = group * GROUP_CHANNELS;
                let rows = GROUP_CHANNELS.min(self.channels.len() - first);
                let channel = self.channels.start + first;
                let weights =
                    &layer.weights[block.start * layer.bias.len() + channel * depth..][..rows * depth];
                // Sums that no later block adds to can all use one place.
                let at = if depth == layer.depth { 0 } else { first * columns };
                let sums = self.sums[at..][..rows * columns].as_mut_ptr();
                let next_step = (GROUP_CHANNELS * size_of::<f32>()).div_ceil(panels);
                for panel in 0..panels {
                    let product = Product {
                        rows,
                        depth,
                        left: weights.as_ptr(),
                        left_stride: depth,
                        panel: self.panels[panel * panel_size..][..depth * width].as_ptr(),
                        bias: ptr::null(),
                        output: sums.wrapping_add(panel * width),
                        output_stride: columns,
                        accumulates: block.start > 0,
                        next: weights.as_ptr_range().end.wrapping_byte_add(panel * next_step * depth),
                        next_step,
                    };
                    // SAFETY: the product takes its extents from the slices above.
                    unsafe { float::multiply(isa, product) };
                }
                if block.end == layer.depth {
                    for row in 0..rows {
                        self.finish(channel + row, at + row * columns);
                    }
                }
            }
        }
    }
}
