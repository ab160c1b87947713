//! One model on one server.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response};
use infermux_tensor::schema::Schema;
use infermux_tensor::{DataType, NamedTensor, cast};
use serde_json::{Map, Value};

use crate::connection::{Call, Connection, Failure, Keep};
use crate::error::fail;
use crate::files::RequestOptions;
use crate::protocol::{Metadata, chat, grpc, rest};
use crate::target::Endpoint;
use crate::{Error, Protocol, RequestedOutput, Result, Spec, Target};

pub struct Client {
    pub(crate) target: Target,
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) protocol: Protocol,
    pub(crate) timeout: Duration,
    pub(crate) connection: Connection,
    metadata: Metadata,
}

impl Client {
    /// Asks the server what the model takes. `timeout` bounds each call.
    pub async fn connect(target: Target, timeout: Duration) -> Result<Self> {
        let endpoint = Arc::new(Endpoint::new(&target)?);
        let mut client = Self {
            protocol: target.protocol.unwrap_or(Protocol::Json),
            connection: Connection::new(endpoint.clone()),
            metadata: Metadata::default(),
            target,
            endpoint,
            timeout,
        };
        if client.protocol == Protocol::Chat {
            return Ok(client);
        }
        client.metadata = if client.protocol == Protocol::Grpc {
            grpc::metadata(client.call(grpc::ask_metadata(&client.endpoint, &client.target)?).await?)?
        } else {
            rest::metadata(client.call(rest::ask_metadata(&client.endpoint, &client.target)?).await?.body())?
        };
        if client.target.protocol.is_none()
            && let Ok(answer) = client.call(rest::ask_extensions(&client.endpoint)?).await
            && rest::offers_binary(answer.body())
        {
            client.protocol = Protocol::Binary;
        }
        Ok(client)
    }

    pub fn inputs(&self) -> &[Spec] {
        &self.metadata.inputs
    }

    /// The columns of a table model.
    pub fn schema(&self) -> Option<Arc<Schema>> {
        self.metadata.schema.clone()
    }

    /// For the requests that follow.
    pub fn set_parameters(&mut self, parameters: Map<String, Value>) {
        self.target.parameters = parameters;
    }

    /// For the requests that follow. The target's own parameters win.
    pub fn add_options(&mut self, RequestOptions { outputs, parameters }: RequestOptions) {
        self.target.outputs = outputs;
        for (name, value) in parameters {
            self.target.parameters.entry(name).or_insert(value);
        }
    }

    /// In the requests that follow, each output of floats comes as its highest `classes` scores, or for 0 as it is.
    pub fn set_classes(&mut self, classes: u32) -> Result<()> {
        let (described, asked) = (&self.metadata.outputs, &mut self.target.outputs);
        if asked.is_empty() && classes > 0 {
            asked.extend(described.iter().map(|it| RequestedOutput { name: it.name.clone(), classes: 0 }));
        }
        for output in asked.iter_mut() {
            let has_scores = described.iter().any(|it| it.name == output.name && cast::is_float(it.datatype));
            output.classes = if has_scores { classes } else { 0 };
        }
        if classes > 0 && asked.iter().all(|output| output.classes == 0) {
            fail!("no output holds scores to classify by; the model gives {}", Spec::list(described));
        }
        Ok(())
    }

    /// As [`Self::infer`], but photos get their highest `classes` scores if the model has labels for them.
    pub async fn infer_with_labels(
        &mut self,
        inputs: &[NamedTensor],
        classes: u32,
    ) -> Result<Vec<NamedTensor>> {
        let are_photos = matches!(inputs, [input]
            if self.image_input() == Some(input.name.as_str()) && input.tensor.datatype() == DataType::Bytes);
        let gives_one_row = matches!(self.metadata.outputs.as_slice(), [output]
            if output.shape.len() == 2 && cast::is_float(output.datatype));
        if are_photos && gives_one_row && self.target.outputs.is_empty() {
            self.set_classes(classes)?;
            let outputs = self.infer(inputs).await;
            self.target.outputs.clear();
            // Metadata does not say whether there are labels. Without them, the row may be an embedding.
            let outputs = outputs?;
            let has_label = |line: &[u8]| line.iter().filter(|&&byte| byte == b':').count() > 1;
            if outputs.iter().flat_map(|output| output.tensor.strings()).any(has_label) {
                return Ok(outputs);
            }
        }
        self.infer(inputs).await
    }

    /// The input that takes photos as files, if the server prepares them.
    pub fn image_input(&self) -> Option<&str> {
        self.metadata.image_input.as_deref()
    }

    pub async fn infer(&mut self, inputs: &[NamedTensor]) -> Result<Vec<NamedTensor>> {
        let answer = self.call(self.encode(inputs)?).await?;
        if self.protocol == Protocol::Grpc { grpc::outputs(answer) } else { rest::outputs(&answer) }
    }

    pub(crate) fn encode(&self, inputs: &[NamedTensor]) -> Result<Call> {
        match self.protocol {
            Protocol::Grpc => grpc::ask_inference(&self.endpoint, &self.target, inputs),
            Protocol::Chat => {
                let texts = inputs.iter().flat_map(|input| input.tensor.strings());
                let messages: Vec<_> =
                    texts.map(|it| chat::message("user", &String::from_utf8_lossy(it))).collect();
                chat::ask(&self.endpoint, &self.target, &messages)
            }
            other => rest::ask_inference(
                &self.endpoint,
                &self.target,
                inputs,
                other == Protocol::Binary,
                self.image_input(),
            ),
        }
    }

    pub(crate) async fn call(&mut self, call: Call) -> std::result::Result<Response<Bytes>, Failure> {
        let answer = tokio::time::timeout(self.timeout, self.connection.call(call, Keep::Body)).await;
        answer.unwrap_or_else(|_| Err(timed_out(self.timeout)))
    }
}

/// One HTTP request with no body, to any path of the target's server. Gives the answer's body.
pub async fn call(target: &Target, method: Method, path: &str, timeout: Duration) -> Result<Bytes> {
    let endpoint = Arc::new(Endpoint::new(target)?);
    let (call, mut connection) =
        (rest::call(&endpoint, method, path, Vec::new())?, Connection::new(endpoint));
    let answer = tokio::time::timeout(timeout, connection.call(call, Keep::Body)).await;
    Ok(answer.map_err(|_| Error(format!("no answer within {timeout:?}")))??.into_body())
}

pub(crate) fn timed_out(timeout: Duration) -> Failure {
    Failure::Failed(Error(format!("no answer within {timeout:?}, which `--timeout` sets")))
}
