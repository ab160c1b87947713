use infermux_tensor::DataType;
use serde_json::json;

use super::*;

fn config(text: &str) -> ModelConfig {
    parse(text.as_bytes(), "config.pbtxt").unwrap()
}

fn refusal(text: &str) -> String {
    parse(text.as_bytes(), "config.pbtxt").expect_err(text).to_string()
}

#[test]
fn a_broken_rule_is_reported_at_its_line() {
    assert_eq!(
        refusal("input [\n  { name: 'a' },\n  { name: 'b' dims: [2, 0] }\n]"),
        "config.pbtxt:3:15: `input[1].dims` is [2, 0], but a dimension must be 1 or more, or -1 for any length"
    );
}

#[test]
fn a_review_finds_every_fault_and_none_that_only_follows_from_another() {
    let text = "max_batch_size: 4\nbakend: 'x'\ninput { nme: 'a' }\noutput { name: 'y' dims: 0 }\n\
                dynamic_batching { preferred_batch_size: 8 }\nbatch_input {}";
    let mut lines: Vec<_> =
        Review::of(text.as_bytes()).findings.iter().map(|it| it.position.unwrap().line).collect();
    lines.dedup();
    assert_eq!(lines, [2, 3, 4, 6, 5]);
    assert_eq!(Review::of(b"input { nme: 'a' }").findings.len(), 1);
}

#[test]
fn each_rule_names_its_field() {
    let control =
        |body| format!("sequence_batching {{ control_input {{ name: 'c' control {{ {body} }} }} }}");
    let state = |body| {
        let state = "input_name: 'i' output_name: 'o' data_type: TYPE_FP32 dims: -1";
        format!("sequence_batching {{ state {{ {state} initial_state {{ {body} }} }} }}")
    };
    let warmup =
        |body| format!("model_warmup {{ inputs {{ key: 'x' value {{ data_type: TYPE_FP32 {body} }} }} }}");
    for (text, expected) in [
        ("max_batch_size: -1", "`max_batch_size` must be 0 or more"),
        ("default_model_filename: '../other/1/model.py'", "leaves the model's folder"),
        ("output { name: 'y' label_filename: '/labels' }", "`output[0].label_filename`"),
        ("version_policy { latest {} }", "num_versions` must be 1 or more"),
        ("input [{ name: 'x' }, { name: 'x' }]", "`input[1].name` repeats"),
        ("input { dims: 1 }", "`input[0].name` must be set"),
        ("input { name: 'x' dims: [4294967296, 4294967296] }", "64 bits"),
        ("input { name: 'x' dims: [2, 3] reshape { shape: 5 } }", "same elements"),
        ("input { name: 'x' dims: [2, -1] reshape { shape: [-1, 2] } }", "same elements"),
        ("input { name: 'x' dims: 2 format: FORMAT_NCHW }", "needs 3 `dims`"),
        ("input { name: 'x' data_type: TYPE_FP32 is_shape_tensor: true }", "needs TYPE_INT32"),
        ("max_batch_size: 4 dynamic_batching { preferred_batch_size: 8 }", "above `max_batch_size` of 4"),
        ("dynamic_batching { priority_levels: 2 }", "default_priority_level` names level 0"),
        (
            "dynamic_batching { priority_levels: 1 default_priority_level: 1 priority_queue_policy { key: 2 } }",
            "level 2",
        ),
        (
            "dynamic_batching { priority_levels: 2 default_priority_level: 1 preserve_ordering: true }",
            "reorder",
        ),
        ("input { name: 'ids' } batch_input { source_input: 'id' }", "did you mean `ids`?"),
        ("batch_input { source_input: 'x' target_name: 'n' }", "TYPE_INT32 or TYPE_FP32"),
        ("output { name: 'y' } batch_output { source_input: 'x' target_name: 'z' }", "not an output"),
        ("instance_group { kind: KIND_CPU gpus: 0 }", "cannot be set with KIND_CPU"),
        ("instance_group [{ count: 1000 }, { count: 25 }]", "the limit is 1024"),
        ("instance_group { rate_limit: 5 }", "takes `rate_limiter {"),
        ("instance_group { rate_group: 5 }", "takes `rate_limiter {"),
        ("platform: 'ensemble'", "no `ensemble_scheduling`"),
        ("backend: 'python' ensemble_scheduling {}", "ensembles only"),
        ("instance_group {} ensemble_scheduling {}", "cannot be set for an ensemble"),
        ("response_cache { enable: true } sequence_batching {}", "`response_cache` cannot"),
        ("sequence_batching { direct { minimum_slot_utilization: nan } }", "from 0 to 1"),
        (&control("int32_false_true: 1"), "with 2 entries"),
        (&control("kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_FP32"), "must be TYPE_UINT64"),
        (&state("data_type: TYPE_INT32"), "the state's, TYPE_FP32"),
        (&state("data_type: TYPE_FP32 dims: -1"), "fixed lengths"),
        (&state("data_type: TYPE_FP32 dims: 1 data_file: '../x'"), "leaves"),
        ("model_warmup { count: 100001 }", "above the limit"),
        (&warmup("dims: -1"), "fixed lengths"),
        (&warmup("dims: 1"), "needs `zero_data`"),
    ] {
        let message = refusal(text);
        assert!(message.starts_with("config.pbtxt:1:") && message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn what_the_model_may_fill_in_is_demanded_only_afterwards() {
    for text in ["input { name: 'x' }", "dynamic_batching { preferred_batch_size: 4 }"] {
        assert_eq!(validate(&config(text), &[]), Ok(vec![]));
        assert!(ensure_complete(&config(text)).is_err());
    }
}

#[test]
fn what_cannot_be_honoured_is_valid_but_does_not_load() {
    let config = config("model_repository_agents { agents {} } optimization { cuda { graphs: true } }");
    let warnings = validate(&config, &[]).unwrap();
    assert!(warnings[0].contains("agents") && warnings[1].contains("`optimization.cuda` is ignored"));
    assert!(ensure_supported(&config).unwrap_err().message().contains("agents"));
}

#[test]
fn counts_working_instances() {
    let count = |text| instance_count(&config(text));
    assert_eq!((count(""), count("instance_group { kind: KIND_CPU }")), (None, None));
    assert_eq!(count("instance_group [{ count: 2 }, {}, { count: 5 passive: true }]"), Some(3));
    assert_eq!(count("instance_group { kind: KIND_GPU count: 2 gpus: [0, 1, 2] }"), Some(6));
}

#[test]
fn json_is_spelled_as_triton_spells_it_and_reads_back() {
    let mut config = config(
        "name: 'm' max_batch_size: 8 input { name: 'x' data_type: TYPE_FP32 dims: -1 }
         sequence_batching { direct { minimum_slot_utilization: 0.1 } }",
    );
    normalise(&mut config, 2);
    let json = to_json(&config);
    assert_eq!(json["version_policy"], json!({"latest": {"num_versions": 1}}));
    assert_eq!((&json["input"][0]["dims"], &json["output"]), (&json!([-1]), &json!([])));
    assert_eq!(json["sequence_batching"]["max_sequence_idle_microseconds"], 1_000_000);
    assert_eq!(json["sequence_batching"]["direct"]["minimum_slot_utilization"], 0.1);
    let group = &json["instance_group"][0];
    assert_eq!(
        (&group["name"], &group["kind"], &group["count"]),
        (&json!("m"), &json!("KIND_CPU"), &json!(2))
    );
    assert!(json.get("dynamic_batching").is_none() && json["input"][0].get("reshape").is_none());
    assert_eq!(from_json(&json.to_string()), Ok(config));
}

#[test]
fn json_errors_give_the_nearest_name() {
    let error = |text| from_json(text).unwrap_err().to_string();
    assert!(error(r#"{"input": [{"dim": [1]}]}"#).contains("did you mean `dims`?"));
    assert!(error(r#"{"input": [{"dataType": "fp32"}]}"#).contains("did you mean `TYPE_FP32`?"));
    assert!(error(r#"{"instance_group": [{"rate_limit": 1}]}"#).contains("rate_limiter {"));
    assert!(error(&"[".repeat(10_000)).contains("recursion limit"));
}

#[test]
fn every_datatype_of_the_protocol_has_a_number() {
    for expected in DataType::V2 {
        assert_eq!(datatype(config_datatype(expected)), Some(expected));
    }
    assert_eq!(datatype(config_datatype(DataType::Complex64)), None);
}

#[test]
fn a_field_is_ignored_unless_a_format_that_may_be_meant_acts_on_it() {
    let config_fields = &[infermux_model::ConfigField::GraphOptimization];
    let formats = [
        Format { backend: "a", config_fields, ..Format::DEFAULT },
        Format { backend: "b", ..Format::DEFAULT },
    ];
    let warnings =
        |backend| validate(&config(&format!("backend: '{backend}' optimization {{ graph {{}} }}")), &formats);
    assert_eq!(["", "a", "b"].map(|backend| warnings(backend).unwrap().len()), [0, 0, 1]);
}

#[test]
fn a_clients_paths_must_stay_inside_the_model() {
    assert!(check_inside("1/model.onnx").is_ok());
    for path in ["", "/model.onnx", "../other/1/model.onnx", "1/../../x"] {
        assert!(check_inside(path).is_err(), "{path}");
    }
    assert!(Declared::from_client(r#"{"output": [{"label_filename": "../x"}]}"#).is_err());
}
