//! A real server over a temporary repository of toy models.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use infermux_engine::{Payload, Reply, Request, Result, Server, ServerOptions, Target, VersionChoice};
use infermux_tensor::{NamedTensor, Tensor};
use tempfile::TempDir;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::{Batch, Toy};

pub struct Served {
    pub server: Server,
    pub toy: Arc<Toy>,
    /// Those of the `model.manual` models, in the order in which they were started.
    pub batches: UnboundedReceiver<Batch>,
    pub folder: TempDir,
}

/// `files` are paths in the repository with their contents, such as `("double/1/model.scale", "2")`.
/// It returns when the first loads have ended.
pub async fn serve(files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>) -> Served {
    serve_with(files, ServerOptions::default()).await
}

pub async fn serve_with(
    files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    options: ServerOptions,
) -> Served {
    let (folder, (toy, batches)) = (tempfile::tempdir().unwrap(), Toy::new());
    let (toy, targets) = (Arc::new(toy), vec![Target::Repository(folder.path().into())]);
    let server = Server::new(ServerOptions { targets, ..options }, vec![toy.clone()]);
    let served = Served { server, toy, batches, folder };
    files.into_iter().for_each(|(path, contents)| served.write(path, contents));
    served.server.start().await.unwrap();
    served.server.settled().await;
    served
}

impl Served {
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Sends `request` to the model's default version, which must exist.
    pub async fn send(&self, model: &str, request: Request) -> Reply {
        self.server.infer(&self.server.resolve(model, &VersionChoice::Latest).await.unwrap(), request)
    }
}

/// With one row of the input `x` for each value.
pub fn request(x: &[f32]) -> Request {
    let input = NamedTensor::new("x", Tensor::from_slice(&[x.len()], x).unwrap());
    Request { payload: Payload::Tensors(vec![input]), ..Request::default() }
}

/// Those of the answer's first output.
pub async fn values(reply: Reply) -> Result<Vec<f32>> {
    let outputs = reply.single().await?.payload.into_tensors();
    Ok(outputs[0].tensor.values::<f32>().unwrap().into_owned())
}
