//! `Resize`, one axis after another. Positions are worked out in FP32 as ONNX Runtime does it, since
//! their last digit can decide which neighbour is nearest.

use tract_onnx::tract_hir::internal::*;

use super::wiring::{Outlets, Wiring, axis_of, elements};

/// Places along an axis whose weights are held at once.
const BLOCK: usize = 1024;

#[derive(Clone, Copy)]
enum Mode {
    Nearest(fn(f32) -> f32),
    Linear,
    Cubic { a: f32, excludes_outside: bool },
}

/// One axis of one run.
#[derive(Clone, Copy)]
struct Scaling {
    from: usize,
    to: usize,
    scale: f32,
}

/// Where an output's place lies in the input.
type Position = fn(f32, Scaling) -> f32;

pub fn resize(node: &mut Wiring<'_>) -> Outlets {
    ensure!(node.node.opset >= 11, "it needs operator set 11 or later");
    let (input, mode, position) = (node.input(0)?, mode(node)?, position(node)?);
    let fact = node.fact(input)?;
    let (datatype, mut shape) = (fact.datum_type, fact.shape.to_tvec());
    ensure!(datatype == DatumType::F32 || matches!(mode, Mode::Nearest(_)), "it interpolates only floats");
    let axes = node.proto.get_attr_opt_vec("axes")?.unwrap_or_else(|| Vec::from_iter(0..shape.len() as i64));
    let axes = axes.iter().map(|&axis| axis_of(axis, shape.len())).collect::<TractResult<Vec<_>>>()?;
    let fits = |&it: &OutletId| node.fact(it).is_ok_and(|fact| fact.shape.volume() == axes.len().to_dim());
    let (scales, sizes) = (node.optional(2).filter(fits), node.optional(3).filter(fits));
    let target = scales.or(sizes).context("it needs a scale or a size for each axis")?;
    let by_scale = scales.is_some();
    let (known_scales, known_sizes) =
        (scales.and_then(|it| node.known::<f32>(it)), sizes.and_then(|it| node.known::<TDim>(it)));
    for (index, &axis) in axes.iter().enumerate() {
        shape[axis] = match (known_scales.as_ref().map(|it| it[index]), shape[axis].as_i64(), &known_sizes) {
            (Some(scale), Some(length), _) => scaled(length as usize, scale).to_dim(),
            (Some(scale), None, _) => {
                ensure!(scale.fract() == 0.0, "its result depends on the length of a free dimension");
                shape[axis].clone() * scale as i64
            }
            (None, _, Some(sizes)) => sizes[index].clone(),
            (None, _, None) => node.unknown_length(),
        };
    }
    node.function(&[input, target], tvec!(datatype.fact(shape)), move |mut inputs| {
        let (target, mut value) = (elements::<f64>(&inputs[1])?, inputs.remove(0));
        let mut steps = Vec::new();
        for (&axis, &target) in axes.iter().zip(&target) {
            let from = value.shape()[axis];
            ensure!(target > 0.0 || (target == 0.0 && from == 0), "a scale or a size is not above 0");
            let (to, scale) = match by_scale {
                true => (scaled(from, target as f32), target as f32),
                false => (target as usize, target as f32 / from as f32),
            };
            ensure!(from > 0 || to == 0, "an empty tensor cannot grow");
            steps.push((axis, Scaling { from, to, scale }));
        }
        // ONNX Runtime copies a tensor whose shape stays, whatever the scales.
        if steps.iter().any(|(_, it)| it.from != it.to) {
            // Shrinking comes first, so that nothing on the way is larger than both ends.
            steps.sort_by(|(_, a), (_, b)| a.scale.total_cmp(&b.scale));
            for (axis, scaling) in steps.into_iter().filter(|(_, it)| it.scale != 1.0 || it.from != it.to) {
                value = along(&value, axis, scaling, mode, position)?.into_tvalue();
            }
        }
        Ok(tvec!(value))
    })
}

/// In FP64, 10 times the FP32 nearest to 0.7 would fall short of 7.
fn scaled(length: usize, scale: f32) -> usize {
    // A plan for free lengths takes a whole scale to be exact, also past the 24 bits of FP32.
    if scale.fract() == 0.0 {
        length.saturating_mul(scale as usize)
    } else {
        (length as f32 * scale) as usize
    }
}

fn mode(node: &Wiring<'_>) -> TractResult<Mode> {
    fn is_tie(x: f32) -> bool {
        (x - x.floor() - 0.5).abs() <= 1e-6
    }
    Ok(match (node.text("mode", "nearest")?, node.text("nearest_mode", "round_prefer_floor")?) {
        ("nearest", "floor") => Mode::Nearest(f32::floor),
        ("nearest", "ceil") => Mode::Nearest(f32::ceil),
        ("nearest", "round_prefer_floor") => Mode::Nearest(|x| if is_tie(x) { x.floor() } else { x.round() }),
        ("nearest", "round_prefer_ceil") => Mode::Nearest(|x| if is_tie(x) { x.ceil() } else { x.round() }),
        ("linear", _) => Mode::Linear,
        ("cubic", _) => Mode::Cubic {
            a: node.proto.get_attr_opt("cubic_coeff_a")?.unwrap_or(-0.75),
            excludes_outside: node.int("exclude_outside", 0)? != 0,
        },
        (mode, rounding) => bail!("it has no mode '{mode}' with '{rounding}'"),
    })
}

fn position(node: &Wiring<'_>) -> TractResult<Position> {
    Ok(match node.text("coordinate_transformation_mode", "half_pixel")? {
        "asymmetric" => |x, it| x / it.scale,
        "half_pixel" => |x, it| (x + 0.5) / it.scale - 0.5,
        "pytorch_half_pixel" => |x, it| if it.to > 1 { (x + 0.5) / it.scale - 0.5 } else { 0.0 },
        "align_corners" => {
            |x, it| if it.to > 1 { x * (it.from - 1) as f32 / (it.to - 1) as f32 } else { 0.0 }
        }
        other => bail!("it has no `coordinate_transformation_mode` '{other}'"),
    })
}

fn along(
    input: &Tensor,
    axis: usize,
    scaling: Scaling,
    mode: Mode,
    position: Position,
) -> TractResult<Tensor> {
    let mut shape = input.shape().to_vec();
    shape[axis] = scaling.to;
    let bytes =
        shape.iter().try_fold(input.datum_type().size_of(), |bytes, &length| bytes.checked_mul(length));
    ensure!(bytes.is_some_and(|bytes| isize::try_from(bytes).is_ok()), "its output would be too large");
    let mut output = Tensor::zero_dt(input.datum_type(), &shape)?;
    if bytes == Some(0) {
        return Ok(output);
    }
    let last = (scaling.from - 1) as f32;
    let at = |place: usize| position(place as f32, scaling);
    let index = |x: f32| (x as usize).min(scaling.from - 1);
    let inner: usize = shape[axis + 1..].iter().product();
    let lines = Lines { scaling, inner };
    match mode {
        Mode::Nearest(round) => {
            let lines = Lines { inner: inner * input.datum_type().size_of(), ..lines };
            let copy = |&at: &usize, from: &[u8], to: &mut [u8]| {
                to.copy_from_slice(&from[at * to.len()..][..to.len()])
            };
            lines.fill(input.as_bytes(), output.as_bytes_mut(), |place| index(round(at(place))), copy);
        }
        Mode::Linear => lines.blend(input, &mut output, |place| {
            let x = at(place).clamp(0.0, last);
            [(index(x), 1.0 - x.fract()), (index(x + 1.0), x.fract())]
        })?,
        Mode::Cubic { a, excludes_outside } => lines.blend(input, &mut output, |place| {
            let x = at(place);
            let taps = [-1.0, 0.0, 1.0, 2.0].map(|offset| {
                let neighbour = x.floor() + offset;
                let is_dropped = excludes_outside && !(0.0..=last).contains(&neighbour);
                (index(neighbour), if is_dropped { 0.0 } else { cubic_weight((x - neighbour).abs(), a) })
            });
            let total: f32 = taps.iter().map(|(_, weight)| weight).sum();
            taps.map(|(index, weight)| (index, weight / total))
        })?,
    }
    Ok(output)
}

/// Keys's kernel, for a distance up to 2.
fn cubic_weight(x: f32, a: f32) -> f32 {
    if x <= 1.0 { ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0 } else { a * (((x - 5.0) * x + 8.0) * x - 4.0) }
}

/// A tensor seen as lines along one axis, with `inner` elements at each place.
#[derive(Clone, Copy)]
struct Lines {
    scaling: Scaling,
    inner: usize,
}

impl Lines {
    /// Calls `write` for each place of each output line, with its `plan` and the input's line.
    fn fill<T, P>(
        self,
        from: &[T],
        to: &mut [T],
        plan: impl Fn(usize) -> P,
        write: impl Fn(&P, &[T], &mut [T]),
    ) {
        let Self { scaling, inner } = self;
        for first in (0..scaling.to).step_by(BLOCK) {
            let plans: Vec<P> = (first..scaling.to.min(first + BLOCK)).map(&plan).collect();
            for (from, to) in from.chunks(scaling.from * inner).zip(to.chunks_mut(scaling.to * inner)) {
                plans
                    .iter()
                    .zip(to[first * inner..].chunks_mut(inner))
                    .for_each(|(plan, to)| write(plan, from, to));
            }
        }
    }

    /// `taps` gives the places that an output's place is a sum of, and their weights.
    fn blend<const N: usize>(
        self,
        input: &Tensor,
        output: &mut Tensor,
        taps: impl Fn(usize) -> [(usize, f32); N],
    ) -> TractResult<()> {
        let (input, mut output) = (input.try_as_plain_ram()?, output.try_as_plain_ram_mut()?);
        self.fill(input.as_slice::<f32>()?, output.as_slice_mut::<f32>()?, taps, |taps, from, to| {
            for &(place, weight) in taps {
                to.iter_mut().zip(&from[place * self.inner..]).for_each(|(sum, x)| *sum += weight * x);
            }
        });
        Ok(())
    }
}
