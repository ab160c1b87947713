//! What a platform that brings its own models, one folder at a time, asks of the server.

use std::path::PathBuf;

use infermux_model::{Result, VersionChoice};
use infermux_tensor::Name;

use super::Server;

impl Server {
    /// Loads the model in `folder` as `name`. It needs explicit control. The error is `AlreadyExists` for a
    /// name in use, and `ResourceExhausted` if unloading another model could help.
    pub async fn register(&self, name: &str, folder: PathBuf) -> Result<()> {
        // The folder's code could call any other model.
        self.authorize_every_model()?;
        self.0.register(name, folder).await
    }

    /// Undoes [`Self::register`], and returns when the model's last request has ended and its memory is free.
    pub async fn unregister(&self, name: &str) -> Result<()> {
        self.authorize_model(name)?;
        self.0.unregister(name).await
    }

    /// The registered models that serve, by name, with their folders.
    pub async fn registered(&self) -> Result<Vec<(Name, PathBuf)>> {
        let mut models = self.0.registered().await?;
        models.retain(|(name, _)| self.ready_model(name, &VersionChoice::Latest).is_ok());
        Ok(models)
    }
}
