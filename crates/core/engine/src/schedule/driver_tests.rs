use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    Executor, Format, Job, Loaded, Message, Model, ModelSource, Payload, Request, RequestExecutor, Response,
    Result, Runtime, Server, ServerOptions, Slot, config,
};

/// Keeps the first batch's slot, panics on the second, and answers the rest.
#[derive(Default)]
struct Faulty {
    batches: Mutex<usize>,
    held: Mutex<Option<Slot>>,
}

impl RequestExecutor for Faulty {
    fn execute(&self, slot: Slot, jobs: Vec<Job>) {
        *self.batches.lock() += 1;
        match *self.batches.lock() {
            1 => *self.held.lock() = Some(slot),
            2 => panic!("a runtime's bug"),
            _ => {}
        }
        jobs.into_iter().for_each(|job| job.responder.finish(Ok(Response::default())));
    }

    fn is_ready(&self, _instance: usize) -> bool {
        true
    }
}

impl Runtime for Arc<Faulty> {
    fn formats(&self) -> &'static [Format] {
        &[Format { backend: "python", platform: "", filename: "", extensions: &[], markers: &[] }]
    }

    fn load(&self, _source: &ModelSource) -> Result<Loaded> {
        let executor = Executor::Requests(self.clone());
        let (engine, signatures) = (String::new(), Vec::new());
        Ok(Loaded { engine, signatures, instances: 1, executor, config: None, description: None })
    }
}

#[tokio::test]
async fn a_panic_while_a_queued_batch_starts_fails_that_batch_alone() {
    let (server, faulty) = (Server::new(ServerOptions::default(), Vec::new()), Arc::<Faulty>::default());
    let ports = r#"[{"name": "x", "data_type": "TYPE_FP32", "dims": [1]}]"#;
    let config = format!(r#"{{"name": "m", "backend": "python", "input": {ports}, "output": {ports}}}"#);
    let source = ModelSource {
        name: "m".into(),
        version: 1,
        format: faulty.formats()[0],
        model_dir: Default::default(),
        path: Default::default(),
        files: Default::default(),
        config: config::from_json(&config).unwrap(),
        options: Default::default(),
        run_limit: Default::default(),
        server: server.clone(),
    };
    let model = Model::load(&faulty, &source, server.serving()).unwrap();
    let submit =
        || model.submit(Request { payload: Payload::Opaque(Message::default()), ..Request::default() });
    let [first, second, third] = [submit(), submit(), submit()];
    let slot = faulty.held.lock().take();
    drop(slot);
    assert!(first.single().await.is_ok() && second.single().await.is_err());
    assert!(third.single().await.is_ok() && submit().single().await.is_ok());
    assert!(server.is_live());
}
