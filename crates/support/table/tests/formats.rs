//! Every format gives the same tensors for the same table, or an error that says where.
#![cfg(test)]

use std::io::{Seek, Write};
use std::sync::Arc;

use bytes::Bytes;
use infermux_table::{
    Answers, Format, Input, Layout, Output, ReadOptions, Stream, TableError, Value, Writer, preview, read,
};
use infermux_tensor::schema::{Category, Column, ColumnType, MISSING_TEXT, Schema};
use infermux_tensor::{DataType, NamedTensor, Tensor};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn layout_of(columns: Vec<Column>) -> Layout {
    let input = |column: &Column| Input::new(column.name.as_str(), column.datatype(), Some(&[-1]));
    Layout::new(columns.iter().map(input).collect(), Some(Arc::new(Schema::new(columns).unwrap()))).unwrap()
}

fn fraud() -> Layout {
    layout_of(vec![
        Column::new("amount", ColumnType::Number),
        Column::categorical("country", ["BR", "NA"].map(|it| Category::Text(it.into())).to_vec()),
        Column { optional: true, ..Column::new("coupon", ColumnType::Text) },
        Column { unread: true, ..Column::new("id", ColumnType::Text) },
    ])
}

fn matrix(names: &[&str]) -> Layout {
    let schema =
        Schema::new(names.iter().map(|name| Column::new(*name, ColumnType::Integer)).collect()).unwrap();
    let input = Input::new("input", DataType::F64, Some(&[-1, names.len() as i64]));
    Layout::new(vec![input], Some(Arc::new(schema))).unwrap()
}

fn inputs(body: impl AsRef<[u8]>, format: Format, layout: &Layout) -> Result<Vec<NamedTensor>, TableError> {
    read(Bytes::copy_from_slice(body.as_ref()), format, layout, &ReadOptions::default())
        .map(|rows| rows.inputs)
}

fn refusal(body: &str, format: Format, layout: &Layout) -> String {
    inputs(body, format, layout).unwrap_err().to_string()
}

fn fraud_rows(amounts: &[f64], countries: &[&[u8]], coupons: &[&[u8]]) -> Vec<NamedTensor> {
    let shape = [amounts.len()];
    vec![
        NamedTensor::new("amount", Tensor::from_slice(&shape, amounts).unwrap()),
        NamedTensor::new("country", Tensor::from_strings(&shape, countries).unwrap()),
        NamedTensor::new("coupon", Tensor::from_strings(&shape, coupons).unwrap()),
    ]
}

#[test]
fn digits_in_quotes_or_csv_are_refused_where_the_model_may_take_texts() {
    let layout = layout_of(vec![Column { ambiguous: true, ..Column::new("code", ColumnType::Number) }]);
    assert!(refusal(r#"[{"code":"7995"}]"#, Format::Json, &layout).contains("set it in `schema`"));
    assert!(refusal("code\n007", Format::Csv, &layout).contains("line 2, column 1: `007` cannot be read"));
    assert!(inputs("code\nNaN", Format::Csv, &layout).is_ok());
    assert!(inputs(r#"[{"code":7995}]"#, Format::Json, &layout).is_ok());
}

#[test]
fn a_preview_has_what_the_model_gets_after_the_columns_that_it_ignores() {
    let shown = |body: &str, format, layout: &Layout| {
        let found = preview(Bytes::from(body.to_owned()), format, layout, ReadOptions::default());
        let columns = found.map_err(|error| error.to_string())?.columns.into_iter().map(|column| {
            let cells = Vec::from_iter(column.cells.iter().map(|cell| cell.as_deref().unwrap_or("-")));
            format!("{}{}: {}", column.name, if column.is_read { "" } else { "?" }, cells.join(" "))
        });
        Ok::<_, String>(Vec::from_iter(columns).join(", "))
    };
    for (format, body) in [
        (Format::Csv, "country;id;amount\nNA;007;1.200,5\n;8;3"),
        (Format::Json, r#"[{"country":"NA","id":"007","amount":1200.5},{"country":null,"id":8,"amount":3}]"#),
    ] {
        let expected = "id?: 007 8, amount: 1200.5 3, country: NA -, coupon: - -";
        assert_eq!(shown(body, format, &fraud()).unwrap(), expected);
    }
    let plain = Layout::new(vec![Input::new("x", DataType::F32, Some(&[-1, 2]))], None).unwrap();
    assert_eq!(shown(",b,a\n7,0.1,2", Format::Csv, &plain).unwrap(), "?: 7, b: 0.1, a: 2");
    assert_eq!(shown("[[1,2],[3,4]]", Format::Json, &plain).unwrap(), "x0: 1 3, x1: 2 4");
    assert!(shown("0,1\n5,6", Format::Csv, &plain).unwrap_err().contains("with the Header menu"));
}

#[test]
fn every_form_of_a_table_gives_the_same_tensors() {
    let expected = fraud_rows(&[1200.5, f64::NAN], &[b"NA", MISSING_TEXT], &[MISSING_TEXT, b""]);
    for (format, body) in [
        (Format::Csv, "amount,country,coupon\n1200.5,NA,\nNaN,,\"\"\n".to_owned()),
        (Format::Csv, "\u{feff}Report;;\r\n\r\nCOUPON;Country;amount\r\n;NA;1.200,5\r\n\"\";N/A;NA\r\n\r\n".into()),
        (Format::Csv, ", country, amount, coupon\r0, NA, \"1,200.5\", \r1, , , \"\"".into()),
        (Format::Csv, "1200.5,NA,,7\nnull,,\"\",8".into()),
        (Format::Json, r#"[{"country":"NA","amount":"1200.5","x":[1]},{"amount":null,"country":"","coupon":""}]"#.into()),
        (Format::Json, r#"[[1200.5,"NA",null,{}],[NaN,null,"",2]]"#.into()),
        (Format::Json, r#"{"columns":["coupon","amount","country"],"index":[0,1],"data":[[null,1200.5,"NA"],["",null,null]]}"#.into()),
        (Format::Json, r#"{"amount":[[1200.5],[null]],"coupon":[null,""],"country":[{"b64":"TkE"},null]}"#.into()),
        (Format::JsonLines, "{\"amount\":1200.5,\"country\":\"NA\"}\r\n\n{\"amount\":\"\",\"country\":null,\"coupon\":\"\"}".into()),
    ] {
        assert_eq!(inputs(&body, format, &fraud()), Ok(expected.clone()), "{body}");
    }
}

#[test]
fn what_could_be_read_in_two_ways_is_refused_with_its_place() {
    let (named, unnamed) = (matrix(&["a", "b"]), matrix(&["", ""]));
    for (layout, format, body, said) in [
        (
            &named,
            Format::Csv,
            "a,c\n1,2",
            "line 1: no column is headed `b`; the table has a, c, and the model has a, b",
        ),
        (&named, Format::Csv, "x,y\n1,2", "no column is headed `a`"),
        (&named, Format::Csv, "a,b,A \n1,2,3\n4", "line 3 has 1 cells"),
        (&named, Format::Csv, "a,b,a\n1,2,3", "more than one column is headed `a`"),
        (&named, Format::Csv, "a;b\n1;2\n3;1,234", "line 3, column 2: `1,234` could be a fraction"),
        (&named, Format::Csv, "a,b\n1,2\n,\n3,4", "line 3 could be an empty row or a row of missing values"),
        (
            &named,
            Format::Csv,
            "a,b,c\n1,2,\"x\ny\"\n3,z,",
            "line 4, column 2: `z` is not a number, which `b` must be",
        ),
        (&named, Format::Csv, "a,b,c\n1,2,\"x\n3,4,y", "line 2, column 3: a quote opens and never closes"),
        (&named, Format::Csv, "a,b\n1,9007199254740993", "FP64 holds exactly"),
        (&named, Format::Csv, "a,b\n", "no rows"),
        (&named, Format::Csv, "a,b\n1,2\n,\n", "line 3 could be an empty row"),
        (&named, Format::Csv, ",\n1,2\n", "line 1 could be an empty row"),
        (&named, Format::Csv, "sep= \na b\n1 2", "no column is headed `a`"),
        (&named, Format::Json, r#"{"data":[[2,1]],"names":["b","a"]}"#, "the table has data, names"),
        (&matrix(&["a"]), Format::Csv, "a\n1\n\n2", "line 3 could be an empty row"),
        (&unnamed, Format::Csv, "0,1\n5,6", "line 1 could be a header or data"),
        (&unnamed, Format::Json, r#"[{"a":1,"b":2}]"#, "the model has no column names"),
        (
            &named,
            Format::Json,
            "[{\"a\":1,\"b\":2},\n {\"a\":1}]",
            "line 2, column 2: row 2: the row has no key `b`",
        ),
        (&named, Format::Json, r#"[{"a":1,"a":2}]"#, "the key `a` twice"),
        (&named, Format::Json, r#"[[1,"1,5"]]"#, "line 1, column 5: row 1: the text `1,5` is not a number"),
        (&named, Format::Json, "[[1,2,3]]", "rows of 2 columns, not 3"),
        (&named, Format::Json, r#"{"a":[1],"b":[1,2]}"#, "differ in length"),
        (&named, Format::JsonLines, "[1,2]\n\n[1,x]", "line 3, column 4"),
        (&fraud(), Format::Json, r#"[{"amount":1,"country":"BR","cupon":"x"}]"#, "looks like `coupon`"),
        (&fraud(), Format::Csv, "amount,country,cupon\n1,BR,x", "looks like `coupon`"),
    ] {
        let error = refusal(body, format, layout);
        assert!(error.contains(said), "{body}: {error}");
    }
}

#[test]
fn a_model_with_no_names_takes_positions_or_pandas_numbers() {
    let expected = vec![NamedTensor::new("input", Tensor::from_slice(&[1, 2], &[5.0, 1.0]).unwrap())];
    for (format, body) in [
        (Format::Csv, "p,q\n5,TRUE"),
        (Format::Csv, ",0,1\n0,5,1"),
        (Format::Json, r#"[{"1":true,"0":5}]"#),
        (Format::Json, r#"[{"input":[5,1]}]"#),
        (Format::Json, r#"{"input":[[5,1]]}"#),
    ] {
        assert_eq!(inputs(body, format, &matrix(&["", ""])), Ok(expected.clone()), "{body}");
    }
}

#[test]
fn spaces_stay_for_a_model_that_was_fitted_with_them() {
    let work = Column::categorical(" work", vec![Category::Text(" Private".into())]);
    let layout = layout_of(vec![Column::new("age", ColumnType::Number), work]);
    let read = inputs("age, work\n39, Private\n", Format::Csv, &layout).unwrap();
    assert_eq!(read[1].tensor, Tensor::from_strings(&[1], [" Private"]).unwrap());
}

#[test]
fn a_tensor_model_takes_no_missing_or_quoted_number() {
    let layout = Layout::new(vec![Input::new("x", DataType::F32, Some(&[-1, 2]))], None).unwrap();
    assert!(inputs("[[1,NaN]]", Format::Json, &layout).is_ok());
    for body in ["[[1,null]]", "[[1,true]]", r#"[[1,"2"]]"#] {
        assert!(refusal(body, Format::Json, &layout).contains("is not a number"), "{body}");
    }
}

#[test]
fn rows_that_would_take_too_much_memory_are_refused() {
    let options = ReadOptions { max_bytes: 1000, ..ReadOptions::default() };
    let amounts = NamedTensor::new("a", Tensor::from_slice(&[200], &[0.0; 200]).unwrap());
    for (format, body) in [
        (Format::Csv, "1\n".repeat(200).into_bytes()),
        (Format::Parquet, written(&[amounts], Format::Parquet)),
    ] {
        let error = read(body.into(), format, &matrix(&["a"]), &options).unwrap_err();
        assert!(error.is_too_large(), "{error}");
    }
}

fn written(outputs: &[NamedTensor], format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    let mut writer = Writer::new(&mut out);
    writer.write(Answers::new(outputs.iter().map(Output::from)).unwrap().encode(format).unwrap()).unwrap();
    writer.finish().unwrap();
    out
}

#[test]
fn a_stream_is_cut_between_records_and_sets_bad_rows_aside() {
    const ROWS: usize = 30_000;
    let row = |index| {
        format!(
            "{index},{},BR,\"two\r\nlines, \"\"quoted\"\" é\"\r\n",
            if index % 9999 == 1 { "x" } else { "1" }
        )
    };
    let text = String::from("\u{feff}id,amount,country,coupon\r\n") + &String::from_iter((0..ROWS).map(row));
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).and_then(|()| file.rewind()).unwrap();
        let options = ReadOptions { keep: vec!["id".into()], ..ReadOptions::default() };
        let mut stream = Stream::open(file, Format::Csv, &fraud(), options).unwrap();
        let (mut chunks, mut ids, mut rejected) = (0, Vec::new(), Vec::new());
        while let Some(chunk) = stream.next_chunk().unwrap() {
            let mut rows = stream.decoder().decode(&chunk).unwrap();
            assert!(rows.inputs[2].tensor.strings().all(|it| it == "two\r\nlines, \"quoted\" é".as_bytes()));
            ids.append(&mut rows.kept[0]);
            rejected.extend(rows.rejected.iter().map(|(origin, _)| origin.line));
            chunks += 1;
        }
        let good =
            (0..ROWS).filter(|index| index % 9999 != 1).map(|index| Value::Text(index.to_string().into()));
        assert!(chunks > 1 && ids.into_iter().eq(good));
        assert_eq!(rejected, [1, 10_000, 19_999, 29_998].map(|index| 2 + 2 * index));
    }
}

const FORMATS: [Format; 3] = [Format::Csv, Format::JsonLines, Format::Parquet];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_is_read_back(rows in prop::collection::vec((prop::num::f64::NORMAL, "[a-zé,;|\"\t\r\n ]{0,8}"), 1..6)) {
        let amounts: Vec<_> = rows.iter().map(|row| row.0).collect();
        let coupons: Vec<_> = rows.iter().map(|row| row.1.as_bytes()).collect();
        let table = fraud_rows(&amounts, &vec![&b"BR"[..]; rows.len()], &coupons);
        for format in FORMATS {
            prop_assert_eq!(inputs(written(&table, format), format, &fraud()), Ok(table.clone()));
        }
    }

    #[test]
    fn a_damaged_table_gives_even_columns_or_an_error(damage: Vec<(prop::sample::Index, u8)>, count in 1..4usize) {
        for format in FORMATS {
            let mut body = written(&fraud_rows(&[1.5, 2.0], &[b"BR", b"NA"], &[b"a,b", b""]), format);
            damage.iter().take(count).for_each(|(at, byte)| *at.get_mut(&mut body) = *byte);
            if let Ok(inputs) = inputs(body, format, &fraud()) {
                prop_assert!(inputs.iter().all(|it| it.tensor.shape() == inputs[0].tensor.shape()));
            }
        }
    }

    #[test]
    fn any_text_gives_rows_or_an_error(parts in prop::collection::vec(0..16usize, 0..24)) {
        let words = ["1", "é", ",", ";", "\t", "\"", "\n", "\r", " ", "sep=", "2,5", "a", "b", "[", "]", "{\"a\":"];
        let text: String = parts.iter().map(|&part| words[part]).collect();
        let lone = Layout::new(vec![Input::new("a", DataType::Bytes, Some(&[-1, -1]))], None).unwrap();
        for layout in [matrix(&["a", "b"]), matrix(&[""]), lone] {
            for format in [Format::Csv, Format::Json, Format::JsonLines] {
                if let Ok(rows) = read(text.clone().into(), format, &layout, &ReadOptions::default()) {
                    prop_assert_eq!(rows.inputs[0].tensor.shape()[0], rows.count);
                }
            }
        }
    }
}
