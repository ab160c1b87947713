//! One model on one server.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response};
use infermux_tensor::NamedTensor;
use infermux_tensor::schema::Schema;
use serde_json::{Map, Value};

use crate::connection::{Call, Connection, Failure, Keep};
use crate::protocol::{chat, grpc, rest};
use crate::target::Endpoint;
use crate::{Error, Protocol, Result, Spec, Target};

pub struct Client {
    pub(crate) target: Target,
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) protocol: Protocol,
    pub(crate) timeout: Duration,
    pub(crate) connection: Connection,
    inputs: Vec<Spec>,
    schema: Option<Arc<Schema>>,
    image_input: Option<String>,
}

impl Client {
    /// Asks the server what the model takes. `timeout` bounds each call.
    pub async fn connect(target: Target, timeout: Duration) -> Result<Self> {
        let endpoint = Arc::new(Endpoint::new(&target)?);
        let mut client = Self {
            protocol: target.protocol.unwrap_or(Protocol::Json),
            connection: Connection::new(endpoint.clone()),
            inputs: Vec::new(),
            schema: None,
            image_input: None,
            target,
            endpoint,
            timeout,
        };
        if client.protocol == Protocol::Chat {
            return Ok(client);
        }
        let (inputs, schema, image_input) = if client.protocol == Protocol::Grpc {
            grpc::metadata(client.call(grpc::ask_metadata(&client.endpoint, &client.target)?).await?)?
        } else {
            let metadata = client.call(rest::ask_metadata(&client.endpoint, &client.target)?).await?;
            (
                rest::inputs(metadata.body())?,
                rest::schema(metadata.body()),
                rest::image_input(metadata.body()),
            )
        };
        (client.inputs, client.schema, client.image_input) = (inputs, schema.map(Arc::new), image_input);
        if client.target.protocol.is_none()
            && let Ok(answer) = client.call(rest::ask_extensions(&client.endpoint)?).await
            && rest::offers_binary(answer.body())
        {
            client.protocol = Protocol::Binary;
        }
        Ok(client)
    }

    pub fn inputs(&self) -> &[Spec] {
        &self.inputs
    }

    /// The columns of a table model.
    pub fn schema(&self) -> Option<Arc<Schema>> {
        self.schema.clone()
    }

    /// For the requests that follow.
    pub fn set_parameters(&mut self, parameters: Map<String, Value>) {
        self.target.parameters = parameters;
    }

    /// The input that takes photos as files, if the server prepares them.
    pub fn image_input(&self) -> Option<&str> {
        self.image_input.as_deref()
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
