//! Models that answer with their inputs.

use infermux_engine::{Server};

/// An input for each datatype, all optional.
const EVERY_TYPE: [&str; 14] = [
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP16", "BF16", "FP32",
    "FP64", "STRING",
];

/// A configuration whose outputs are its inputs: each a name, a datatype and its dimensions.
fn config(tensors: &[(&str, &str, &str)], input_fields: &str) -> String {
    let both = |(name, datatype, dims): &(&str, &str, &str)| {
        let tensor = format!("name: '{name}' data_type: TYPE_{datatype} dims: [{dims}]");
        format!("input {{ {tensor} {input_fields} }} output {{ {tensor} }}\n")
    };
    tensors.iter().map(both).collect()
}

pub async fn server() -> Server {
    let models = [
        ("every", config(&EVERY_TYPE.map(|datatype| (datatype, datatype, "-1")), "optional: true")),
        ("floats", config(&[("x", "FP32", "-1, -1")], "")),
        ("text", config(&[("x", "STRING", "-1")], "")),
        ("pair", config(&[("a", "INT64", "2"), ("b_bytes", "STRING", "1")], "") + "max_batch_size: 4"),
    ];
    let files = models.iter().flat_map(|(name, config)| {
        [(format!("{name}/1/model.echo"), String::new()), (format!("{name}/config.pbtxt"), config.clone())]
    });
    let server = infermux_toy::serve(files).await.server;
    assert_eq!(server.ready_models().len(), models.len(), "{:?}", server.report());
    server
}
