//! The readers on the fuzzer's seeds. `tests/classic/test_trees.py` compares their answers with the libraries'.
#![cfg(test)]

use fastrand::Rng;
use infermux_tensor::schema::{ColumnSettings, ColumnType, SchemaSettings};
use infermux_trees::ensemble::Predictions;
use infermux_trees::files::{Options, ReadError, read};

type Result<T> = std::result::Result<T, ReadError>;

const SEEDS: [&str; 6] = [
    "xgboost_dart.json",
    "xgboost_dart.ubj",
    "xgboost_vectors.json",
    "xgboost_vectors.ubj",
    "lightgbm_categories.txt",
    "lightgbm_linear.txt",
];

fn seed(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../../fuzz/seeds/tree_files/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn text(name: &str) -> String {
    String::from_utf8(seed(name)).unwrap()
}

fn scores(bytes: impl AsRef<[u8]>) -> Result<Vec<f64>> {
    let ensemble = read(bytes.as_ref(), Options::default())?.ensemble;
    let values = [0.0, 1.0, -1.5, 2.0, f64::NAN, 0.7, 1.0].into_iter().cycle();
    let mut rows: Vec<_> =
        values.take(ensemble.features * if ensemble.features < 9 { 40 } else { 1 }).collect();
    let mut predictions = Predictions::default();
    ensemble.predict(&mut rows, &mut predictions).unwrap();
    Ok(predictions.scores)
}

#[test]
fn json_and_ubjson_give_one_model() {
    for pair in SEEDS[..4].chunks(2) {
        assert_eq!(scores(seed(pair[0])).unwrap(), scores(seed(pair[1])).unwrap());
    }
}

#[test]
fn a_mark_of_byte_order_and_other_line_ends_change_nothing() {
    for name in ["lightgbm_categories.txt", "lightgbm_linear.txt", "xgboost_dart.json"] {
        let saved = format!("\u{feff}{}\r\n", text(name).replace('\n', "\r\n"));
        assert_eq!(scores(&saved).unwrap(), scores(seed(name)).unwrap());
        let columns = |bytes: &[u8]| read(bytes, Options::default()).unwrap().columns;
        assert_eq!(columns(saved.as_bytes()), columns(&seed(name)));
    }
}

#[test]
fn a_file_cut_within_its_trees_is_refused() {
    for name in SEEDS {
        let bytes = seed(name);
        for length in 0..bytes.len() {
            assert!(scores(&bytes[..length]).is_err(), "{name} at {length}");
            if bytes[length..].starts_with(b"\nend of trees") {
                break;
            }
        }
    }
}

#[test]
fn no_damage_makes_a_reader_or_its_model_panic() {
    const WORDS: [&[u8]; 8] = [b"-1", b"0", b"2", b"99", b"NaN", b"4294967295", b"9223372036854775807", b""];
    let (mut random, mut loaded) = (Rng::with_seed(17), 0);
    for mut bytes in SEEDS.map(seed).into_iter().cycle().take(20_000) {
        for _ in 0..random.u8(1..4) {
            let place = random.usize(..bytes.len());
            match bytes[place..].iter().position(u8::is_ascii_digit).filter(|_| random.bool()) {
                Some(offset) => {
                    drop(bytes.splice(place + offset..=place + offset, WORDS[random.usize(..8)].to_vec()))
                }
                None => bytes[place] = [random.u8(..), random.u8(..4), 0xff][random.usize(..3)],
            }
        }
        loaded += usize::from(scores(&bytes).is_ok());
    }
    assert!(loaded > 1000, "only {loaded} loaded, which tests little of the models");
}

#[test]
fn deep_nesting_is_refused() {
    for opening in [&b"{\"a\":"[..], b"{U\x01a"] {
        assert!(matches!(scores(opening.repeat(100_000)), Err(ReadError::Invalid { .. })));
    }
}

#[test]
fn dart_weights_count_wherever_a_version_keeps_them() {
    let mut model: serde_json::Value = serde_json::from_slice(&seed("xgboost_dart.json")).unwrap();
    let unweighted = scores(model.to_string()).unwrap();
    let (booster, weights) = (&mut model["learner"]["gradient_booster"], serde_json::json!([0.25, 0.5]));
    booster["weight_drop"] = weights.clone();
    let mut beside = booster["gbtree"].clone();
    let mut inside = beside.clone();
    (beside["weight_drop"], inside["model"]["weight_drop"]) = (weights.clone(), weights);
    let expected = scores(model.to_string()).unwrap();
    assert_ne!(expected, unweighted);
    for booster in [beside, inside] {
        model["learner"]["gradient_booster"] = booster;
        assert_eq!(scores(model.to_string()).unwrap(), expected);
    }
}

#[test]
fn an_unknown_objective_is_left_to_the_library() {
    let error = scores(text("xgboost_dart.json").replace("binary:logistic", "reg:expectileerror"));
    assert_eq!(error, Err(ReadError::NotCovered("the objective `reg:expectileerror`".into())));
}

/// A model with no trees, whose features have these ranges.
fn category_places(spans: &str, lists: &str, declared: &str) -> Result<Vec<usize>> {
    let text = format!(
        "tree\nnum_class=1\nmax_feature_idx=2\nfeature_names=a b c\nfeature_infos={spans}\nend of trees\n\
         [categorical_feature: ]\npandas_categorical:{lists}\n"
    );
    let entry = ColumnSettings {
        name: Some(declared.into()),
        kind: Some(ColumnType::Category),
        ..Default::default()
    };
    let settings = SchemaSettings { schema: vec![entry], ..Default::default() };
    let columns = read(text.as_bytes(), Options { settings: Some(&settings), ..Options::default() })?.columns;
    Ok((0..3).filter(|&place| columns[place].ordered).collect())
}

#[test]
fn an_ordered_category_is_found_by_its_range_or_named_by_the_user() {
    let bands = r#"[["low", "mid", "high"]]"#;
    assert_eq!(category_places("[0:1] [0:2] [0:2.5]", bands, ""), Ok(vec![1]));
    assert!(matches!(category_places("[0:2] [0:2] [0:9]", bands, ""), Err(ReadError::Invalid { .. })));
    assert_eq!(category_places("[0:2] [0:2] [0:9]", bands, "b"), Ok(vec![1]));
    assert_eq!(category_places("[0:3] [-1:1] [0:1]", "[[1, 2, 3, 4], [true, false]]", ""), Ok(vec![0, 2]));
}
