use rten_simd::isa::GenericIsa;

use super::*;

fn noise(random: &mut fastrand::Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.f32() * 2.0 - 1.0).collect()
}

fn padded(values: &[f32], width: usize) -> Vec<f32> {
    let pad = |row: &[f32]| [row, &vec![0.0; stride(width) - width]].concat();
    values.chunks(width).flat_map(pad).collect()
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
}

#[test]
fn a_dense_layer_gives_the_plain_product_and_the_same_bits_in_any_batch() {
    let mut random = fastrand::Rng::with_seed(1);
    for (rows, inputs, outputs) in [(1, 1, 1), (7, 33, 5), (14, 384, 400), (150, 801, 70), (300, 100, 130)] {
        let (weights, bias) = (noise(&mut random, inputs * outputs), noise(&mut random, outputs));
        let input = padded(&noise(&mut random, rows * inputs), inputs);
        let before = padded(&noise(&mut random, rows * outputs), outputs);
        let spread = (inputs as f64).sqrt();
        for (precision, tolerance) in [(Precision::Float32, 2e-6 * spread), (Precision::Int8, 3e-2 * spread)]
        {
            let layer = Linear::new(&weights, &bias, precision, &mut Arena::new(1 << 20));
            let (mut whole, mut portable) = (before.clone(), before.clone());
            layer.apply(&input, &mut whole, Output::Add, 3);
            // Four lanes, as NEON has.
            let isa = GenericIsa::new();
            let narrow =
                Linear::with_panel_width(&weights, &bias, precision, &mut Arena::default(), panel_width(isa));
            narrow.apply_by(&input, &mut portable, Output::Add, 1, |task| match precision {
                Precision::Float32 => SimdOp::eval(task, isa),
                Precision::Int8 => int8::ByteOp::eval(task, int8::Portable),
            });
            for (row, input) in input.chunks(stride(inputs)).enumerate() {
                let at = row * stride(outputs)..(row + 1) * stride(outputs);
                let mut alone = before[at.clone()].to_vec();
                layer.apply(input, &mut alone, Output::Add, 1);
                assert_eq!(alone, whole[at.clone()]);
                assert!(alone[outputs..].iter().all(|padding| *padding == 0.0));
                for (column, weights) in weights.chunks(inputs).enumerate() {
                    let expected = dot(input, weights) + f64::from(bias[column] + before[at.start + column]);
                    // A 16-bit sum that overflowed would show here.
                    assert!((alone[column] - portable[at.start + column]).abs() < 1e-4);
                    for found in [alone[column], portable[at.start + column]] {
                        assert!(
                            (f64::from(found) - expected).abs() < tolerance,
                            "{precision:?}: {found} {expected}"
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn no_activations_can_overflow_a_sum_of_four_rounded_weights() {
    let mut random = fastrand::Rng::with_seed(3);
    for power in (0..200).map(|round| round % 7) {
        let weights: Vec<_> = noise(&mut random, 160).iter().map(|it| it.powi(power)).collect();
        let mut rounded = [0; 160];
        quantize::weights(&weights, &mut [0.0; 160], &mut rounded);
        for (step, first) in rounded.chunks(8).flat_map(|step| [(step, 0), (step, 2)]) {
            let four = [0, 1, 4, 5].map(|at| 255 * i32::from(step[first + at]));
            let extremes =
                [four.iter().map(|it| *it.max(&0)).sum::<i32>(), four.iter().map(|it| *it.min(&0)).sum()];
            assert!(extremes.iter().all(|sum| i16::try_from(*sum).is_ok()));
        }
    }
}

#[test]
fn gelu_is_by_the_error_function() {
    let mut values = [-1e6, -6.0, -3.0, -1.0, -0.1, 0.0, 0.5, 2.0, 4.0, 6.0].repeat(5);
    let exact =
        [0.0, 0.0, -0.004049694, -0.15865525, -0.046017216, 0.0, 0.34573123, 1.9544997, 3.9998733, 6.0];
    Activation::Gelu.apply(&mut values);
    assert!(
        values.iter().zip(exact.repeat(5)).all(|(found, exact)| (found - exact).abs() < 2e-6),
        "{values:?}"
    );
}

#[test]
fn layer_norm_counts_no_padding_and_leaves_it_zero() {
    let mut random = fastrand::Rng::with_seed(4);
    for width in [5, 32, 36, 384] {
        let (gain, bias) = (noise(&mut random, width), noise(&mut random, width));
        let rows: Vec<_> = noise(&mut random, 3 * width).iter().map(|value| value + 2.0).collect();
        let mut results = padded(&rows, width);
        LayerNorm::new(gain.clone(), bias.clone(), 0.1).apply(&mut results);
        for (row, result) in rows.chunks(width).zip(results.chunks(stride(width))) {
            let mean = row.iter().sum::<f32>() / width as f32;
            let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / width as f32;
            let expected = |at: usize| (row[at] - mean) / (variance + 0.1).sqrt() * gain[at] + bias[at];
            assert!((0..width).all(|at| (result[at] - expected(at)).abs() < 1e-5));
            assert!(result[width..].iter().all(|padding| *padding == 0.0));
        }
    }
}

#[test]
fn each_text_attends_to_itself_alone() {
    let mut random = fastrand::Rng::with_seed(2);
    let (heads, texts) = (3, [0..1, 1..18, 18..50, 50..125]);
    for head_width in [4, 26, 32, 64] {
        let width = heads * head_width;
        let bias = |head: usize, distance: isize| (head as f32 + distance as f32).sin();
        let attention = Attention { heads, head_width, bias: Some(RelativeBias::new(heads, 75, bias)) };
        let queries = padded(&noise(&mut random, 125 * width), width);
        let keys_values = padded(&noise(&mut random, 250 * width), 2 * width);
        let mut results = queries.clone();
        attention.apply(&mut results, &keys_values, &texts, false, 2);
        for (text, head) in texts.iter().flat_map(|text| (0..heads).map(move |head| (text, head))) {
            let part =
                |token: usize, first| &keys_values[token * stride(2 * width) + first + head * head_width..];
            for token in text.clone() {
                let at = token * stride(width) + head * head_width;
                let weight = |other: usize| {
                    let score =
                        dot(&queries[at..][..head_width], part(other, 0)) / (head_width as f64).sqrt();
                    (score + f64::from(bias(head, other as isize - token as isize))).exp()
                };
                let weights: Vec<_> = text.clone().map(weight).collect();
                for column in 0..head_width {
                    let values = text.clone().map(|other| f64::from(part(other, width)[column]));
                    let mixed: f64 = values.zip(&weights).map(|(value, weight)| value * weight).sum();
                    assert!(
                        (f64::from(results[at + column]) - mixed / weights.iter().sum::<f64>()).abs() < 1e-5
                    );
                }
            }
        }
    }
}

#[test]
fn a_convolution_gives_the_plain_sums_and_the_same_bits_on_any_threads() {
    let mut random = fastrand::Rng::with_seed(5);
    for round in 0..40 {
        let (inputs, outputs, side) = [(3, 5, 24), (70, 27, 6), (2, 530, 4), (16, 50, 12)][round % 4];
        let axes = [(); 2].map(|()| {
            let (kernel, stride) = (random.usize(1..4), [1, 1, 2, 3][random.usize(..4)]);
            let (dilation, padding) = (random.usize(1..3), random.usize(..3));
            let (field, input) = ((kernel - 1) * dilation + 1, random.usize(5..5 + side));
            let after = if random.bool() { padding } else { random.usize(..3) };
            let output = (input + padding + after - field) / stride + 1;
            Axis { input, output, kernel, stride, dilation, padding }
        });
        let [down, across] = axes;
        let (images, depth) = (random.usize(1..3), inputs * down.kernel * across.kernel);
        let (weights, bias) = (noise(&mut random, outputs * depth), noise(&mut random, outputs));
        let mut input = noise(&mut random, images * inputs * down.input * across.input);
        // It must reach the pixels that it lies under, and no others.
        input[across.input - 1] = f32::NAN;
        let addend = noise(&mut random, images * outputs * down.output * across.output);
        let last = Epilogue { addend: random.bool().then_some(&addend[..]), relu: random.bool() };

        let layer = Convolution::new(&weights, &bias, inputs);
        let [mut alone, mut shared, mut portable] = [(); 3].map(|()| vec![7.0; addend.len()]);
        layer.apply(&input, axes, &mut alone, last, 1);
        layer.apply(&input, axes, &mut shared, last, 3);
        layer.apply_by(&input, axes, &mut portable, last, 1, |task| SimdOp::eval(task, GenericIsa::new()));
        assert!(alone.iter().zip(&shared).all(|(a, b)| a.to_bits() == b.to_bits()));

        let source = |axis: Axis, at: usize, tap: usize| {
            (at * axis.stride + tap * axis.dilation).checked_sub(axis.padding).filter(|&it| it < axis.input)
        };
        for place in (0..addend.len()).step_by(7) {
            let (x, y) = (place % across.output, place / across.output % down.output);
            let plane = place / (across.output * down.output);
            let mut expected = f64::from(bias[plane % outputs] + last.addend.map_or(0.0, |it| it[place]));
            for (row, weight) in weights[plane % outputs * depth..][..depth].iter().enumerate() {
                let channel = plane / outputs * inputs + row / (down.kernel * across.kernel);
                let y = source(down, y, row / across.kernel % down.kernel);
                if let (Some(y), Some(x)) = (y, source(across, x, row % across.kernel)) {
                    expected += f64::from(weight * input[(channel * down.input + y) * across.input + x]);
                }
            }
            let expected = if last.relu && expected < 0.0 { 0.0 } else { expected };
            for found in [alone[place], portable[place]].map(f64::from) {
                let agrees = (found - expected).abs() < 1e-4 || (found.is_nan() && expected.is_nan());
                assert!(agrees, "{axes:?} at {place}: {found} {expected}");
            }
        }
    }
}

#[test]
fn pairs_of_matrices_give_their_plain_products() {
    let mut random = fastrand::Rng::with_seed(6);
    for sizes in [[1, 1, 1], [50, 300, 37], [7, 32, 64], [3, 0, 5], [0, 4, 4]] {
        let ([rows, depth, columns], pairs) = (sizes, 4);
        let left = noise(&mut random, pairs * rows * depth);
        let right = noise(&mut random, pairs * depth * columns);
        let mut output = vec![1.0; pairs * rows * columns];
        add_products(&left, &right, &mut output, sizes, 2);
        for (place, found) in output.iter().enumerate() {
            let (row, column) = (place / columns, place % columns);
            let other: Vec<f32> =
                (0..depth).map(|at| right[(row / rows * depth + at) * columns + column]).collect();
            let expected = 1.0 + dot(&left[row * depth..][..depth], &other);
            assert!((f64::from(*found) - expected).abs() < 1e-4, "{sizes:?} at {place}");
        }
    }
}
