//! The states that versions pass through as their files change and operators act.

use std::time::Duration;

use infermux_engine::VersionState::{self, Failed, Idle, Ready, Unloaded, Unloading};
use infermux_engine::{Error, Loading, Overrides, ServerOptions, VersionChoice};

use crate::{Served, request, serve, serve_with, values};

fn loading(loading: Loading) -> ServerOptions {
    ServerOptions { loading, ..ServerOptions::default() }
}

fn polling() -> ServerOptions {
    ServerOptions { poll: Some(Duration::from_millis(10)), ..ServerOptions::default() }
}

impl Served {
    /// Highest version first.
    fn states(&self, model: &str) -> Vec<VersionState> {
        self.server.statuses(Some(model)).iter().map(|status| status.state).collect()
    }

    async fn until(&self, model: &str, states: &[VersionState]) {
        let reached = async {
            while self.states(model) != states {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let in_time = tokio::time::timeout(Duration::from_secs(60), reached).await;
        assert!(in_time.is_ok(), "{:?}", self.server.report());
    }

    async fn factor(&self, model: &str) -> f32 {
        values(self.send(model, request(&[1.0])).await).await.unwrap()[0]
    }
}

#[tokio::test]
async fn a_replaced_version_unloads_only_after_its_last_user() {
    let served = serve_with([("m/1/model.scale", "1")], polling()).await;
    let held = served.server.resolve("m", &VersionChoice::Latest).await.unwrap();
    served.write("m/2/model.scale", "2");
    served.until("m", &[Ready, Unloading]).await;
    assert_eq!(served.factor("m").await, 2.0);
    assert_eq!(values(served.server.infer(&held, request(&[1.0]))).await, Ok(vec![1.0]));
    drop(held);
    served.until("m", &[Ready, Unloaded]).await;
}

#[tokio::test]
async fn a_broken_version_leaves_the_old_one_serving_until_it_is_repaired() {
    let served = serve_with([("m/1/model.scale", "1")], polling()).await;
    served.write("m/2/model.scale", "two");
    served.until("m", &[Failed, Ready]).await;
    assert!(served.server.is_ready() && served.factor("m").await == 1.0);
    served.write("m/2/model.scale", "2");
    served.until("m", &[Ready, Unloaded]).await;
}

#[tokio::test]
async fn a_transient_failure_is_retried_with_no_change_to_the_files() {
    let served = serve_with([("m/1/model.scale", "1")], polling()).await;
    served.toy.load_failures.lock().unwrap().push(Error::internal("busy").transient());
    served.write(".staged/model.scale", "2");
    std::fs::rename(served.folder.path().join(".staged"), served.folder.path().join("m/2")).unwrap();
    served.until("m", &[Ready, Unloaded]).await;
    assert!(served.toy.load_failures.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_failed_reload_is_reported_and_changes_nothing() {
    let served = serve_with([("m/1/model.scale", "1")], loading(Loading::Explicit(Vec::new()))).await;
    assert_eq!(served.server.statuses(None)[0].state, Idle);
    served.server.load("m", Overrides::default()).await.unwrap();
    served.write("m/1/model.scale", "one");
    let error = served.server.load("m", Overrides::default()).await.unwrap_err();
    assert!(error.message().contains("does not hold a number"), "{error}");
    assert_eq!((served.states("m"), served.factor("m").await), (vec![Ready], 1.0));
    served.server.unload("m", false).await.unwrap();
    served.until("m", &[Unloaded]).await;
}

#[tokio::test]
async fn the_runtimes_estimate_decides_how_many_models_fit_the_budget() {
    let files = [("a/1/model.scale", "1"), ("b/1/model.scale", "2"), ("c/1/model.scale", "3")];
    let served = serve_with(files, loading(Loading::OnDemand { budget: 2500 })).await;
    for (model, factor) in [("a", 1.0), ("b", 2.0), ("a", 1.0), ("c", 3.0)] {
        assert_eq!(served.factor(model).await, factor);
    }
    assert_eq!(["a", "b", "c"].map(|model| served.states(model)), [[Ready], [Unloaded], [Ready]]);
}

#[tokio::test]
async fn unknown_files_are_refused_with_the_formats_that_the_runtimes_declare() {
    let served = serve([("m/1/notes.txt", "")]).await;
    let error = served.server.report().remove(0).error.unwrap();
    assert_eq!(error.hint(), Some("expected model.echo, model.manual, model.scale"));
    assert!(served.states("m") == [Failed] && !served.server.is_ready());
}
