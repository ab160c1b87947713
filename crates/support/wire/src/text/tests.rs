use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost_reflect::DescriptorPool;

use super::*;
use crate::inference::model_config::SchedulingChoice;
use crate::inference::{DataType, InferTensorContents, ModelConfig};

const SAMPLE: &str = r#"name: "a" 'b'  # joined
max_batch_size: 0 max_batch_size: 0x10;
input [
  { name: "x", data_type: TYPE_FP32, dims: [ -1, 3 ] },
  < name: "y" data_type: 9 dims: 1 dims: 010 >
]
output: { name: "z" }
parameters [ { key: "k" value { string_value: "\t\101\x42\u00e9\ud83d\ude00" } } ]
dynamic_batching { priority_queue_policy { key: 2 value { timeout_action: DELAY } } }
"#;

fn config(text: &str) -> ModelConfig {
    parse(text.as_bytes()).unwrap()
}

fn error(text: &str) -> String {
    parse::<ModelConfig>(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn reads_every_spelling_of_fields_lists_and_maps() {
    let config = config(SAMPLE);
    assert_eq!((config.name.as_str(), config.max_batch_size), ("ab", 16));
    assert_eq!(config.input[0].dims, [-1, 3]);
    assert_eq!((config.input[1].data_type(), &config.input[1].dims[..]), (DataType::TypeInt64, &[1, 8][..]));
    assert_eq!(config.output[0].name, "z");
    assert_eq!(config.parameters["k"].string_value, "\tABé😀");
    let Some(SchedulingChoice::DynamicBatching(batching)) = config.scheduling_choice else { panic!() };
    assert_eq!(batching.priority_queue_policy[&2].timeout_action, 1);
}

#[test]
fn encoding_line_ends_and_letter_case_change_nothing() {
    let clean = config(SAMPLE);
    assert_eq!(config(&format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))), clean);
    assert_eq!(config(&SAMPLE.replace('\n', "\r")), clean);
    assert_eq!(config(&SAMPLE.replace("TYPE_FP32", "type_fp32").replace("dims", "Dims")), clean);
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(unit).collect();
        assert_eq!(parse::<ModelConfig>(&wide).unwrap(), clean);
    }
    assert_eq!(parse::<ModelConfig>(b"# caf\xe9\nname: 'a'").unwrap().name, "a");
}

#[test]
fn errors_say_where_what_and_how_to_mend_it() {
    for (text, expected) in [
        (
            "\r\n  max_bach_size: 1",
            "2:3: unknown field `max_bach_size` in ModelConfig; hint: did you mean `max_batch_size`?",
        ),
        ("input [{}, { dim: 1 }]", "1:14: unknown field `dim` in `input[1]`; hint: did you mean `dims`?"),
        (
            "input { data_type: FP32 }",
            "1:20: `data_type` takes a DataType name, but found `FP32`; hint: did you mean `TYPE_FP32`?",
        ),
        ("max_batch_size: '8'", "hint: leave out the quotes"),
        ("max_batch_size: 2147483648", "to 2147483647, but found `2147483648`"),
        ("name: 'a'\nname: 'b'", "2:1: `name` is already set on line 1"),
        ("dynamic_batching {} sequence_batching {}", "cannot be set together with `dynamic_batching`"),
        ("\ninput {\n name: 'x'", "2:7: this block is never closed"),
        ("input [{} {}]", "1:11: expected `,` or `]` in the list `input`, but found `{`"),
        ("name: \"a\nbackend: \"b\"", "1:7: this string does not end on its line"),
        ("// note", "comments start with `#`"),
        ("response_cache: true", "write `response_cache { enable: … }`"),
        ("name: '\\xff'", "`name` is not valid UTF-8"),
    ] {
        assert!(error(text).contains(expected), "{text}: {}", error(text));
    }
}

#[test]
fn reading_goes_on_after_each_fault() {
    let text = "nme: { a: [1, 2] }\nbackend = “python” // why\nmax_batch_size: ${size}\n\
                input [{ name: x dims: [1, 'a', 3] } { name 'y' }]\nbackend: 'b'\nplatform: 'last'";
    let Reading { message, positions, faults } = read::<ModelConfig>(text.as_bytes());
    let lines: Vec<_> = faults.iter().map(|fault| fault.position.line).collect();
    assert_eq!(lines, [1, 2, 2, 2, 3, 4, 4, 4, 4, 5], "{faults:#?}");
    let rest = "backend: 'python' platform: 'last' input [{ dims: [1, 3] }, { name: 'y' }]";
    assert_eq!(message, Some(config(rest)));
    assert!(positions.has_gap_at("input[0].name") && !positions.has_gap_at("input[1].dims"));
    assert_eq!(read::<ModelConfig>("a: 1 ".repeat(1000).as_bytes()).faults.len(), MAX_FAULTS);
}

#[test]
fn a_printed_message_reads_back() {
    assert_eq!(config(&print(&config(SAMPLE))), config(SAMPLE));
    assert_eq!(print(&config("input { dims: [-1, 3] } dynamic_batching {}")).lines().count(), 4);
}

#[test]
fn finds_a_field_or_the_nearest_around_it() {
    let positions = read::<ModelConfig>(SAMPLE.as_bytes()).positions;
    assert_eq!(positions.find("input[0].dims"), Some(Position { line: 4, column: 38 }));
    assert_eq!(positions.find("input[1].reshape.shape"), Some(Position { line: 5, column: 3 }));
    assert_eq!(positions.find("backend"), None);
}

#[test]
fn size_count_and_depth_are_limited() {
    assert!(error(&" ".repeat(MAX_SIZE + 1)).contains("16 MiB"));
    assert!(error(&format!("input {{ dims: [{}] }}", "1,".repeat(MAX_VALUES))).contains("500000 values"));
    let recursive = DescriptorPool::global().get_message_by_name("google.protobuf.DescriptorProto").unwrap();
    let nested = |depth| "nested_type {".repeat(depth) + &"}".repeat(depth);
    assert!(parser::parse(&nested(MAX_DEPTH), recursive.clone()).faults.is_empty());
    assert!(parser::parse(&nested(100_000), recursive).faults[0].message.contains("64 deep"));
}

#[test]
fn expands_any() {
    let any = DescriptorPool::global().get_message_by_name("google.protobuf.Any").unwrap();
    let message = parser::parse("[types/google.protobuf.Duration] { seconds: 3 }", any).message.unwrap();
    let any: prost_types::Any = message.transcode_to().unwrap();
    assert_eq!((any.type_url.as_str(), &any.value[..]), ("types/google.protobuf.Duration", &[8, 3][..]));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn printed_values_read_back(
        signed: Vec<i64>, unsigned: Vec<u64>, floats: Vec<f32>, doubles: Vec<f64>, bytes: Vec<u8>,
    ) {
        let escaped: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
        let text = format!(
            "int64_contents: {signed:?} uint64_contents: {unsigned:?} fp32_contents: {floats:?} \
             fp64_contents: {doubles:?} bytes_contents: '{escaped}'"
        );
        let expected = InferTensorContents {
            int64_contents: signed,
            uint64_contents: unsigned,
            fp32_contents: floats,
            fp64_contents: doubles,
            bytes_contents: vec![bytes.into()],
            ..Default::default()
        };
        prop_assert_eq!(parse(print(&expected).as_bytes()), Ok(expected.clone()));
        prop_assert_eq!(parse(text.as_bytes()), Ok(expected));
    }

    #[test]
    fn damage_gives_a_result_or_an_error_inside_the_file(
        edits in prop::collection::vec((0..SAMPLE.len(), any::<u8>()), 1..4), keep in 0..2 * SAMPLE.len(),
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (at, byte) in edits {
            bytes[at] = byte;
        }
        bytes.truncate(keep);
        if let Err(error) = parse::<ModelConfig>(&bytes) {
            let lines = 1 + bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
            prop_assert!((1..=lines).contains(&(error.position.line as usize)), "{}", error);
        }
    }
}
