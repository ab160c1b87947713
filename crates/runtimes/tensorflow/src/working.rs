//! Bounds, from an op's inputs, what its CPU kernel takes from the heap beside its tensors: the text of
//! strings, hash tables and working vectors. An op that is not listed takes none that grows with a request.
//!
//! Sizes are floats, which cannot overflow. A vector that grows by doubling is counted three times.

mod examples;
mod gathers;

use std::collections::VecDeque;
use std::io;
use std::sync::LazyLock;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use foldhash::HashMap;
use infermux_system::environment;
use infermux_wire::tensorflow::DataType::{DtDouble, DtInt32, DtInt64, DtString};
use parking_lot::Mutex;

use crate::edit;
use crate::ffi::{Input, Op, STRING_SIZE};

#[derive(Clone, Copy)]
pub struct Need {
    pub at_once: usize,
    /// For each [`STRING_SIZE`] bytes of the tensors that it allocates.
    pub per_string: usize,
    /// It is a C library's, which survives being refused by `malloc`.
    pub checks_malloc: bool,
    /// Its tensors are part of `at_once`, since it would not survive being refused one.
    pub covers_tensors: bool,
    /// All of it is freed when the kernel ends, which the text of strings is not.
    pub is_temporary: bool,
}

impl Need {
    pub const NONE: Self =
        Self { at_once: 0, per_string: 0, checks_malloc: false, covers_tensors: false, is_temporary: false };
}

/// Gives what is needed at once, and what for each string.
type Rule = fn(&Op) -> (f64, f64);

/// Assumed of each string that is read from a table or a variable, where it cannot be seen beforehand.
const STORED_TEXT: f64 = 256.0;
/// So much more than a tensor's own size.
const AS_MUCH_AGAIN: f64 = STRING_SIZE as f64;
const DECODERS: &str = "DecodeAndCropJpeg DecodeGif DecodeImage DecodeJpeg DecodeJxl DecodePng DecodeWebP";
const PARSERS: &str =
    "ParseExample ParseExampleV2 ParseSequenceExample ParseSequenceExampleV2 ParseSingleExample";

/// These apply only where an output holds strings.
const FOR_TEXT: &[(&str, Rule)] = &[
    // Each copies an input's strings once at most.
    (
        "Concat ConcatV2 ConjugateTranspose DeepCopy DepthToSpace DynamicPartition DynamicStitch InplaceUpdate Pack \
         ParallelDynamicStitch Reverse ReverseV2 Roll ScatterNd Select Slice \
         SpaceToDepth Split SplitV StatelessShuffle TensorScatterUpdate Transpose Unpack",
        |op| (copy(op), 0.0),
    ),
    ("Fill OneHot Pad PadV2 SparseToDense", |op| (copy(op), filler(op))),
    // Each copies all of an input's strings about equally often.
    ("BroadcastTo MirrorPad TensorStridedSliceUpdate Tile", |op| (copy(op), mean_copy(op))),
    ("Gather GatherV2", |op| (gathers::along_axis(op).unwrap_or(0.0), 0.0)),
    ("StridedSlice", |op| match (op.input(0), op.input(1).integers().next()) {
        // A loop that takes one string in each turn must not read them all.
        (all, Some(index @ 0..)) if all.shape.len() == 1 && op.number("shrink_axis_mask") == 1 => {
            (all.text(index as usize).len() as f64, 0.0)
        }
        _ => (copy(op), 0.0),
    }),
    ("GatherNd", |op| (gathers::by_coordinates(op).unwrap_or(0.0), 0.0)),
    ("LookupTableFind LookupTableFindV2", |op| (0.0, STORED_TEXT + on_heap(longest_of(&op.input(2))))),
    ("ResourceGather ResourceGatherNd", |_| (0.0, STORED_TEXT)),
    (
        "TensorArrayConcatV3 TensorArrayGatherV3 TensorListConcat TensorListConcatV2 TensorListGather TensorListStack",
        |op| (0.0, on_heap(listed_text(op, 0.0))),
    ),
    ("Add SelectV2 StringJoin", join),
    ("RaggedCross SparseCross SparseCrossV2", |op| {
        let separator = longest_of(&op.inputs().last().unwrap_or_else(|| op.input(0))).max(24.0);
        (16.0 * elements(op), op.inputs().map(|it| longest_of(&it) + separator).sum())
    }),
    ("Substr", |op| {
        // A length is in characters of up to 4 bytes, and a negative one reaches to the end.
        let most = op.input(2).integers().map(|it| it as u64).max().unwrap_or(0);
        (copy(op), on_heap(longest(op).min(4.0 * most as f64)) * f64::from(op.input(1).count() > 1))
    }),
    ("AsString", |op| {
        let digits = match op.input(0).dtype {
            DtInt32 | DtInt64 | DtString => 0,
            DtDouble => 320,
            _ => 48,
        };
        let each = on_heap(op.number("width").max(op.number("precision") + digits) as f64);
        (copy(op) + (elements(op) + 2.0) * each, 0.0)
    }),
    ("ReduceJoin UnsortedSegmentJoin", |op| {
        (3.0 * (text(op) + elements(op) * (16 + op.text("separator").len()) as f64), 0.0)
    }),
    ("RegexReplace StaticRegexReplace", |op| {
        let rewrite = longest_of(&op.input(2)) + op.text("rewrite").len() as f64;
        (copy(op) + (text(op) + elements(op) + 3.0 * longest(op)) * (1.0 + rewrite), 0.0)
    }),
    ("StringNGrams", |op| {
        let (widths, separator) = (op.number("ngram_widths") as f64, op.text("separator").len() as f64);
        let padding = (op.text("left_pad").len() + op.text("right_pad").len()) as f64 + 2.0 * separator;
        (widths * (text(op) + elements(op) * separator + count(op, 1) * widths * padding), 32.0)
    }),
    ("StringSplit StringSplitV2", split),
    ("DecodeBase64 EncodeBase64 StringLower StringStrip StringUpper", |op| {
        (2.0 * copy(op) + 6.0 * longest(op), 0.0)
    }),
    ("UnicodeTranscode", |op| (4.0 * copy(op) + 16.0 * longest(op), 0.0)),
    ("EncodeJpeg EncodeJpegVariableQuality EncodePng EncodeWav SerializeTensor UnicodeEncode", |op| {
        (3.0 * text(op) + 24.0 * elements(op), 0.0)
    }),
    ("DecodeCompressed", inflate),
];

const FOR_ANY: &[(&str, Rule)] = &[
    (
        "DenseToDenseSetOperation DenseToSparseSetOperation EditDistance ListDiff LookupTableImportV2 \
         LookupTableInsertV2 SetSize SparseToSparseSetOperation Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2",
        |op| (120.0 * elements(op) + 2.0 * copy(op), 0.0),
    ),
    (
        "CombinedNonMaxSuppression NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 \
         NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps",
        |op| {
            let batch = op.input(0).shape.first().filter(|_| op.input(0).shape.len() == 4).copied();
            let padded = match batch {
                Some(batch) => batch as f64 * largest(op, 3),
                None => largest(op, 2) * f64::from(op.flag("pad_to_max_output_size")),
            };
            (48.0 * (count(op, 1) + padded), 0.0)
        },
    ),
    (
        "NthElement SparseAdd SparseConcat SparseReduceMax SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse \
         SparseReorder SparseSlice SparseSoftmax SparseSparseMaximum SparseSparseMinimum SparseSplit RaggedTensorToSparse",
        |op| (32.0 * elements(op) + 2.0 * copy(op), 0.0),
    ),
    ("RandomShuffle", |op| (copy(op) + 4.0 * outer_length(&op.input(0)), 0.0)),
    ("ReverseSequence", |op| (copy(op) + bytes(op, 1), 0.0)),
    ("RaggedGather", |op| (gathers::ragged(op).unwrap_or(0.0), 0.0)),
    // A value says how many rows these keep something for.
    ("RaggedTensorToTensor", |op| {
        let rows = largest(op, 3).max(op.input(0).integers().next().unwrap_or(0) as f64);
        (16.0 * (elements(op) + rows) + copy(op), on_heap(longest_of(&op.input(2))))
    }),
    ("RaggedFillEmptyRows SparseFillEmptyRows", |op| (24.0 * first(op, 2) + copy(op), filler(op))),
    ("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum", |op| {
        (8.0 * first(op, 2), 0.0)
    }),
    ("DenseCountSparseOutput RaggedCountSparseOutput SparseCountSparseOutput", |op| {
        (160.0 * elements(op) + 64.0 * first(op, 2), 0.0)
    }),
    ("SerializeManySparse", |op| (64.0 * elements(op) + 3.0 * text(op) + 512.0 * first(op, 2), 0.0)),
    ("QuantizedResizeBilinear ResizeArea ResizeBicubic ResizeBilinear ScaleAndTranslate", |op| {
        (64.0 * largest(op, 1), 0.0)
    }),
    ("TensorArrayV3", |op| (128.0 * first(op, 0), 0.0)),
    ("TensorListReserve TensorListResize", |op| (64.0 * first(op, 1), 0.0)),
    ("TensorArrayWriteV3 TensorListPushBack TensorListSetItem", |op| {
        listed_text(op, longest(op));
        // An index may lengthen the list. Those of an ordinary loop are not worth a reservation for each turn.
        let index = if op.name() == b"TensorListPushBack" { 0.0 } else { first(op, 1) };
        (128.0 * (index - 100_000.0).max(0.0), 0.0)
    }),
    (
        "RaggedTensorToVariant TensorArrayScatterV3 TensorArraySplitV3 TensorListFromTensor TensorListScatter \
         TensorListScatterIntoExistingList TensorListScatterV2 TensorListSplit",
        |op| {
            listed_text(op, longest(op));
            // Each row becomes a tensor, and the allocator counts no small ones.
            let rows = op.inputs().filter_map(|it| it.shape.first().copied()).max().unwrap_or(0) as f64;
            let length =
                if op.name() == b"TensorListScatterV2" { first(op, 3).max(largest(op, 1)) } else { 0.0 };
            (320.0 * rows + 64.0 * length + copy(op), AS_MUCH_AGAIN)
        },
    ),
    ("AudioSpectrogram TopK TopKV2", |_| (0.0, 2.0 * AS_MUCH_AGAIN)),
    ("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D RFFT RFFT2D RFFT3D", |op| {
        let axes = if op.name().ends_with(b"D") { 3 } else { 1 };
        (256.0 * largest(op, 1).max(last_lengths(&op.input(0), axes).fold(0.0, f64::max)), 0.0)
    }),
    (
        "Cholesky Eig LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse MatrixLogarithm MatrixSolve MatrixSolveLs \
         MatrixSquareRoot Qr SelfAdjointEigV2 Svd",
        |op| {
            // Each thread works on one matrix.
            let matrices: f64 = op.inputs().map(|it| last_lengths(&it, 2).product::<f64>()).sum();
            (64.0 * elements(op).min(matrices * environment::cores() as f64), 2.0 * AS_MUCH_AGAIN)
        },
    ),
    ("CTCBeamSearchDecoder", |op| {
        (128.0 * op.number("beam_width") as f64 * count(op, 0) / count(op, 1).max(1.0), 0.0)
    }),
    ("UnicodeDecode UnicodeDecodeWithOffsets", |op| (36.0 * text(op), 0.0)),
    ("DecodeCSV", |op| {
        (96.0 * longest(op) + 2.0 * text(op), on_heap(op.inputs().skip(1).map(|it| longest_of(&it)).sum()))
    }),
    (PARSERS, |op| (examples::need(op), 0.0)),
    ("ParseSingleSequenceExample", |op| (64.0 * text(op), 0.0)),
    (
        "DecodeJSONExample DecodeProtoV2 DeserializeManySparse DeserializeSparse EncodeProto SerializeSparse StringFormat",
        |op| (64.0 * (text(op) + elements(op)), 0.0),
    ),
    // A tensor's last value is repeated to fill its shape.
    ("ParseTensor", |op| (24.0 * text(op), on_heap(last_string(op)))),
    (DECODERS, |_| (0.0, AS_MUCH_AGAIN)),
];

/// Most of these are parts of an expression that Eigen evaluates into a buffer of its own.
const TEMPORARY: &[(&str, Rule)] = &[
    ("Cumprod Cumsum CumulativeLogsumexp", |op| (bytes(op, 0), 0.0)),
    ("LogSoftmax Softmax", |op| (column(op), 0.0)),
    ("SoftmaxCrossEntropyWithLogits", |op| (bytes(op, 0) + column(op), 0.0)),
    ("HistogramFixedWidth", |op| (4.0 * count(op, 0), 0.0)),
    ("LRN", |op| (2.0 * bytes(op, 0), 0.0)),
    ("CTCGreedyDecoder", |op| (32.0 * outer_length(&op.input(0)) * count(op, 1), 0.0)),
];

pub fn need(op: &Op) -> Need {
    /// With whether the rule is only for text, and its flags.
    type Row = (Rule, bool, Need);
    static RULES: LazyLock<HashMap<&[u8], Row>> = LazyLock::new(|| {
        let rows = (FOR_TEXT.iter().map(|row| (row, true, false)))
            .chain(FOR_ANY.iter().map(|row| (row, false, false)))
            .chain(TEMPORARY.iter().map(|row| (row, false, true)));
        rows.flat_map(|(&(names, rule), is_for_text, is_temporary)| {
            let (checks_malloc, covers_tensors) = (names == DECODERS, names == PARSERS);
            let flags = Need { checks_malloc, covers_tensors, is_temporary, ..Need::NONE };
            names.split(' ').map(move |name| (name.as_bytes(), (rule, is_for_text, flags)))
        })
        .collect()
    });
    match RULES.get(op.name()) {
        Some(&(rule, is_for_text, flags)) if !is_for_text || has_text(op) => {
            let (at_once, per_string) = rule(op);
            Need { at_once: at_once as usize, per_string: per_string.ceil() as usize, ..flags }
        }
        _ => Need::NONE,
    }
}

fn has_text(op: &Op) -> bool {
    op.outputs().any(|dtype| dtype == DtString)
}

/// A short string lies in its tensor.
fn on_heap(length: f64) -> f64 {
    if length <= 22.0 { 0.0 } else { length + 32.0 }
}

fn count(op: &Op, input: usize) -> f64 {
    op.input(input).count() as f64
}

fn bytes(op: &Op, input: usize) -> f64 {
    op.input(input).byte_size() as f64
}

/// The bytes of one value for each of the first input's innermost rows.
fn column(op: &Op) -> f64 {
    let input = op.input(0);
    input.byte_size() as f64 / last_lengths(&input, 1).fold(1.0, f64::max)
}

fn outer_length(input: &Input<'_>) -> f64 {
    input.shape.first().map_or(0.0, |&it| it as f64)
}

fn first(op: &Op, input: usize) -> f64 {
    op.input(input).integers().next().unwrap_or(0).max(0) as f64
}

fn largest(op: &Op, input: usize) -> f64 {
    op.input(input).integers().fold(0, i64::max) as f64
}

fn last_lengths(input: &Input<'_>, axes: usize) -> impl Iterator<Item = f64> {
    input.shape.iter().rev().take(axes).map(|&it| it as f64)
}

fn longest_of(input: &Input<'_>) -> f64 {
    input.texts().map(<[u8]>::len).max().unwrap_or(0) as f64
}

fn copy_of(input: &Input<'_>) -> f64 {
    input.texts().map(|text| on_heap(text.len() as f64)).sum()
}

fn elements(op: &Op) -> f64 {
    op.inputs().map(|it| it.count() as f64).sum()
}

fn text(op: &Op) -> f64 {
    op.inputs().flat_map(|it| it.texts()).map(|text| text.len() as f64).sum()
}

fn longest(op: &Op) -> f64 {
    op.inputs().map(|it| longest_of(&it)).fold(0.0, f64::max)
}

fn copy(op: &Op) -> f64 {
    op.inputs().map(|it| copy_of(&it)).sum()
}

fn mean_copy(op: &Op) -> f64 {
    op.inputs().map(|it| copy_of(&it) / it.count().max(1) as f64).fold(0.0, f64::max)
}

/// A copy of the scalar that fills the gaps.
fn filler(op: &Op) -> f64 {
    op.inputs().filter(|it| it.shape.is_empty()).map(|it| copy_of(&it)).fold(0.0, f64::max)
}

/// Its inputs are broadcast. It may write in the place of one, and so allocate no tensor.
fn join(op: &Op) -> (f64, f64) {
    let rank = op.inputs().map(|it| it.shape.len()).max().unwrap_or(0);
    let length = |axis| op.inputs().filter_map(|it| it.shape.iter().nth_back(axis).copied()).max();
    let strings: f64 = (0..rank).filter_map(length).map(|it| it as f64).product();
    let separator = op.text("separator").len() as f64;
    let mean = |it: Input<'_>| it.texts().map(<[u8]>::len).sum::<usize>() as f64 / it.count().max(1) as f64;
    let each: f64 = op.inputs().map(|it| mean(it) + separator).sum();
    (strings * (each + 32.0) + 2.0 * op.inputs().map(|it| longest_of(&it) + separator).sum::<f64>(), 0.0)
}

/// With no separator, it splits at every byte or at white space.
fn split(op: &Op) -> (f64, f64) {
    let (mut may_part, separator) = ([false; 256], op.input(1).text(0));
    match separator {
        [] if op.name() == b"StringSplit" => may_part.fill(true),
        [] => may_part[..=usize::from(b' ')].fill(true),
        _ => separator.iter().for_each(|&byte| may_part[usize::from(byte)] = true),
    }
    let tokens = op.input(0).texts().flatten().filter(|&&byte| may_part[usize::from(byte)]).count();
    (64.0 * (tokens as f64 + elements(op)) + copy(op), 0.0)
}

/// Of a serialised tensor.
fn last_string(op: &Op) -> f64 {
    const STRING_VAL: u32 = 8;
    let mut last = 0;
    edit::visit(op.input(0).text(0), &[STRING_VAL], &mut |text| last = text.len());
    last as f64
}

/// Only inflating tells the size, so that is done twice if it could be large.
fn inflate(op: &Op) -> (f64, f64) {
    const MOST_RATIO: f64 = 1032.0;
    let size = |packed: &[u8]| {
        let mut reader: Box<dyn io::Read> = match op.text("compression_type") {
            b"ZLIB" => Box::new(ZlibDecoder::new(packed)),
            b"GZIP" => Box::new(MultiGzDecoder::new(packed)),
            _ => Box::new(packed),
        };
        io::copy(&mut reader, &mut io::sink()).map_or(MOST_RATIO * packed.len() as f64, |size| size as f64)
    };
    let is_small = text(op) < 4096.0;
    (4.0 * if is_small { MOST_RATIO * text(op) } else { op.input(0).texts().map(size).sum() }, 0.0)
}

/// The longest string that this run has put in a list, `length` included. A list's own cannot be seen.
fn listed_text(op: &Op, length: f64) -> f64 {
    const MOST_RUNS: usize = 1024;
    static LONGEST: Mutex<VecDeque<(i64, f64)>> = Mutex::new(VecDeque::new());
    if on_heap(length) == 0.0 && !has_text(op) {
        return 0.0;
    }
    let (mut runs, step) = (LONGEST.lock(), op.step());
    let place = runs.iter().position(|&(run, _)| run == step);
    let longest = place.and_then(|place| runs.remove(place)).map_or(STORED_TEXT, |it| it.1).max(length);
    runs.truncate(MOST_RUNS - 1);
    runs.push_front((step, longest));
    longest
}
