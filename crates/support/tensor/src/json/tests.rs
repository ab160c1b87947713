use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{DataType, Tensor};

fn read(text: impl AsRef<[u8]>, datatype: DataType, dialect: Dialect) -> Result<Tensor, JsonError> {
    let mut reader = Reader::new(text.as_ref(), dialect);
    let mut builder = Builder::new(datatype);
    let shape = builder.read_nested(&mut reader)?;
    reader.finish()?;
    Ok(builder.finish(&shape).unwrap())
}

fn problem(text: &str, datatype: DataType) -> Problem {
    read(text, datatype, Dialect::V2).unwrap_err().problem().clone()
}

fn written(tensor: &Tensor, floats: Floats) -> String {
    let mut out = Vec::new();
    write_nested(&mut out, tensor, Style { floats, strings: ByteStrings::TextOrBase64 }).unwrap();
    String::from_utf8(out).unwrap()
}

fn tensors() -> impl Strategy<Value = Tensor> {
    let shapes = prop::collection::vec(1..4usize, 0..4);
    (prop::sample::select(&DataType::V2[..]), shapes).prop_flat_map(|(datatype, shape)| {
        let elements =
            prop::collection::vec(any::<([u8; 8], String, bool)>(), shape.iter().product::<usize>());
        elements.prop_map(move |elements| {
            let elements = elements.into_iter();
            match (datatype, datatype.size()) {
                (DataType::Bool, _) => {
                    Tensor::new(datatype, &shape, Vec::from_iter(elements.map(|e| e.2.into())))
                }
                (_, Some(size)) => {
                    Tensor::new(datatype, &shape, Vec::from_iter(elements.flat_map(|e| e.0[..size].to_vec())))
                }
                _ => Tensor::from_strings(
                    &shape,
                    elements.map(|e| if e.2 { e.0.to_vec() } else { e.1.into() }),
                ),
            }
            .unwrap()
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn reading_undoes_writing(tensor in tensors()) {
        for floats in [Floats::Shortest, Floats::Widened, Floats::Printf] {
            let text = written(&tensor, floats);
            let back = read(&text, tensor.datatype(), Dialect::TensorFlow).unwrap();
            // A NaN loses its payload, so those are compared as text.
            prop_assert_eq!(&written(&back, floats), &text);
            prop_assert!(text.contains("NaN") || back == tensor, "{}", text);
        }
    }

    #[test]
    fn floats_round_as_the_standard_library_does(text in "-?(0|[1-9][0-9]{0,9})(\\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?") {
        let padded = format!("{text}        ");
        prop_assert_eq!(read(&padded, DataType::F32, Dialect::V2).unwrap().into_data(), &text.parse::<f32>().unwrap().to_le_bytes()[..]);
        prop_assert_eq!(read(&padded, DataType::F64, Dialect::V2).unwrap().into_data(), &text.parse::<f64>().unwrap().to_le_bytes()[..]);
    }

    #[test]
    fn a_number_next_to_a_tie_is_rounded_once(bits in 0x3000_0000..0x5000_0000u32, digits in 14..19usize) {
        let tie = (f64::from(f32::from_bits(bits)) + f64::from(f32::from_bits(bits + 1))) / 2.0;
        let text = format!("{tie:.digits$e}");
        prop_assert_eq!(read(&text, DataType::F32, Dialect::V2).unwrap().into_data(), &text.parse::<f32>().unwrap().to_le_bytes()[..]);
    }

    #[test]
    fn syntax_is_judged_as_another_parser_judges_it(text in r#"(\[|\]|\{|\}|,|:| |"a"|"|\\|0|12|-|\.|e|true|null){0,9}"#) {
        let mut reader = Reader::new(text.as_bytes(), Dialect::V2);
        let mut other = jiter::Jiter::new(text.as_bytes());
        let valid = other.next_skip().and_then(|()| other.finish()).is_ok();
        prop_assert_eq!(reader.skip().and_then(|_| reader.finish()).is_ok(), valid);
        for datatype in DataType::V2 {
            prop_assert!(read(&text, datatype, Dialect::TensorFlow).is_err() || valid);
        }
    }
}

#[test]
fn integers_are_exact_and_never_wrap() {
    let extremes = read("[18446744073709551615, 0]", DataType::U64, Dialect::V2).unwrap();
    assert_eq!(*extremes.values::<u64>().unwrap(), [u64::MAX, 0]);
    for (text, datatype) in
        [("300", DataType::U8), ("-1", DataType::U32), ("9223372036854775808", DataType::I64)]
    {
        assert!(matches!(problem(text, datatype), Problem::OutOfRange { .. }), "{text}");
    }
    for text in ["1.0", "1e2", "\"1\"", "null", "true", "NaN", "{}"] {
        assert!(matches!(problem(text, DataType::I32), Problem::WrongElement { .. }), "{text}");
    }
}

#[test]
fn ragged_lists_have_no_shape_but_can_be_read_flat() {
    for text in ["[[1],[2,3]]", "[[1],2]", "[1,[2]]", "[[],[[]]]", "[[[1]],[2]]", "[[[1]],[]]", "[[1],[[2]]]"]
    {
        let problem = problem(text, DataType::I8);
        assert!(matches!(problem, Problem::RaggedLength { .. } | Problem::RaggedDepth { .. }), "{text}");
        Builder::new(DataType::I8).read_flat(&mut Reader::new(text.as_bytes(), Dialect::V2)).unwrap();
    }
    assert_eq!(read("[[],[]]", DataType::I8, Dialect::V2).unwrap().shape(), [2, 0]);
}

#[test]
fn depth_is_limited() {
    let text = "[".repeat(100_000);
    let mut reader = Reader::new(text.as_bytes(), Dialect::V2);
    assert_eq!(reader.clone().skip().unwrap_err().problem(), &Problem::TooDeep);
    assert_eq!(Builder::new(DataType::F32).read_flat(&mut reader).unwrap_err().problem(), &Problem::TooDeep);
}

#[test]
fn only_tensorflow_takes_its_own_spellings() {
    for (text, datatype) in
        [(&b"-Inf"[..], DataType::F32), (br#"{"b64":"YQ"}"#, DataType::Bytes), (b"\"\xFF\"", DataType::Bytes)]
    {
        assert!(
            read(text, datatype, Dialect::TensorFlow).is_ok() && read(text, datatype, Dialect::V2).is_err()
        );
    }
    let error = read(r#"{"b64":"-_"}"#, DataType::Bytes, Dialect::TensorFlow).unwrap_err();
    assert_eq!(error.problem(), &Problem::Base64);
}

#[test]
fn each_front_end_has_its_spelling_of_floats() {
    let values = [7.0, 0.1, 1.0 / 3.0, 1234567.0, 4e6, 2e-5, -0.0, 0.00012, 1e-45, f32::NEG_INFINITY];
    let tensor = Tensor::from_slice(&[10], &values).unwrap();
    assert_eq!(
        written(&tensor, Floats::Printf),
        "[7.0,0.1,0.333333343,1234567.0,4e+06,2e-05,-0.0,0.00012,1.4013e-45,-Infinity]"
    );
    assert!(written(&tensor, Floats::Shortest).starts_with("[7.0,0.1,0.33333334,"));
    assert!(written(&tensor, Floats::Widened).starts_with("[7.0,0.10000000149011612,"));
}

#[test]
fn an_error_says_what_stood_where() {
    let error = read("[1,\r\n \"two\"]", DataType::F32, Dialect::V2).unwrap_err();
    assert_eq!(error.to_string(), "expected a value of type FP32 but found `\"two\"` at line 2, column 2");
}
