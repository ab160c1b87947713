//! Models that answer with their inputs.

use std::fs;
use std::sync::Arc;

use infermux_engine::{
    Executor, Format, Job, Loaded, ModelSource, Result, Runtime, Server, ServerOptions, Slot, Target,
    RequestExecutor,
};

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
    let repository = tempfile::tempdir().unwrap();
    for (name, config) in &models {
        let folder = repository.path().join(name);
        fs::create_dir_all(folder.join("1")).unwrap();
        fs::write(folder.join("1/model.echo"), "").unwrap();
        fs::write(folder.join("config.pbtxt"), format!("backend: 'echo' {config}")).unwrap();
    }
    let options =
        ServerOptions { targets: vec![Target::Repository(repository.path().into())], ..Default::default() };
    let server = Server::new(options, vec![Arc::new(Echo)]);
    server.start().await.unwrap();
    server.settled().await;
    assert_eq!(server.ready_models().len(), models.len(), "{:?}", server.report());
    server
}

struct Echo;

impl Runtime for Echo {
    fn formats(&self) -> &'static [Format] {
        &[Format { backend: "echo", platform: "", filename: "model.echo", extensions: &[], markers: &[] }]
    }

    fn load(&self, _: &ModelSource) -> Result<Loaded> {
        Ok(Loaded {
            engine: "echo".into(),
            signatures: Vec::new(),
            instances: 1,
            executor: Executor::Requests(Arc::new(Echo)),
            config: None,
            description: None,
        })
    }
}

impl RequestExecutor for Echo {
    fn execute(&self, slot: Slot, jobs: Vec<Job>) {
        drop(slot);
        jobs.into_iter().for_each(|job| job.responder.finish(Ok(job.request.payload.into())));
    }

    fn is_ready(&self, _: usize) -> bool {
        true
    }
}
