//! The gRPC services.

mod predict;

use std::collections::BTreeSet;
use std::time::Instant;

use bytes::Bytes;
use infermux_engine::access::Operation;
use infermux_engine::{ApiKind, Code, Error, ModelHandle, RequestCount, Result, VersionChoice};
use infermux_web::grpc::{self, Messages, encode};
use infermux_web::{Request, Response, offload};
use infermux_wire::tensorflow::SerialisedInput;
use infermux_wire::tensorflow::serving::inference_result::Result as TaskResult;
use infermux_wire::tensorflow::serving::model_spec::VersionChoice as WireVersion;
use infermux_wire::tensorflow::serving::*;
use prost::Message;

use crate::examples::{CLASSIFY, REGRESS, serialise};
use crate::metrics::Endpoint;
use crate::target::{Method, Target, model_spec};
use crate::{Api, excerpt, status};

/// A `ClassificationRequest` or a `RegressionRequest`, with its examples left for the graph to parse.
#[derive(Message)]
struct ExamplesRequest {
    #[prost(message, optional, tag = "1")]
    model_spec: Option<ModelSpec>,
    #[prost(message, optional, tag = "2")]
    input: Option<SerialisedInput>,
}

/// A `MultiInferenceRequest`, likewise.
#[derive(Message)]
struct TasksRequest {
    #[prost(message, repeated, tag = "1")]
    tasks: Vec<InferenceTask>,
    #[prost(message, optional, tag = "2")]
    input: Option<SerialisedInput>,
}

impl prost::Name for ExamplesRequest {
    const NAME: &str = "ClassificationRequest";
    const PACKAGE: &str = "tensorflow.serving";
}

impl prost::Name for TasksRequest {
    const NAME: &str = "MultiInferenceRequest";
    const PACKAGE: &str = "tensorflow.serving";
}

/// A method that is not listed here is not served.
pub fn operation(path: &str) -> Option<Operation> {
    match path.strip_prefix("/tensorflow.serving.")?.split_once('/')? {
        ("PredictionService", "Predict" | "Classify" | "Regress" | "MultiInference") => {
            Some(Operation::Infer)
        }
        ("PredictionService", "GetModelMetadata") | ("ModelService", "GetModelStatus") => {
            Some(Operation::Metadata)
        }
        ("ModelService", "HandleReloadConfigRequest") => Some(Operation::ReplaceModels),
        _ => None,
    }
}

impl Api {
    pub(crate) fn count_call(&self, path: &str) -> RequestCount<'_> {
        match operation(path) {
            Some(Operation::Infer) => self.server.count_request(ApiKind("tfserving_grpc")),
            _ => RequestCount::none(),
        }
    }

    pub(crate) async fn grpc(&self, request: Request) -> Response {
        let mut count = self.count_call(request.uri().path());
        let result = self.call(request, &mut count).await;
        count.finish_as(&result);
        result.map_or_else(|error| grpc::error_response(&error), grpc::unary_response)
    }

    async fn call(&self, request: Request, count: &mut RequestCount<'_>) -> Result<Vec<u8>> {
        let (head, body) = request.into_parts();
        let deadline = grpc::deadline(&head.headers);
        let limit = self.options.max_message_bytes.unwrap_or(self.options.max_request_bytes);
        let message = Messages::new(&head.headers, body, limit)?.single().await?;
        match head.uri.path().trim_start_matches("/tensorflow.serving.") {
            "PredictionService/Predict" => {
                let length = message.len();
                let PredictRequest { model_spec, inputs, output_filter } = decode(message).await?;
                let call = async {
                    let target = self.target(&model_spec, Method::Predict, count).await?;
                    self.predict(target, inputs, output_filter, length, deadline).await
                };
                self.counted(&model_spec, "Predict", call).await
            }
            method => Box::pin(self.other_call(method, message, deadline, count)).await,
        }
    }

    async fn other_call(
        &self,
        method: &str,
        message: Bytes,
        deadline: Option<Instant>,
        count: &mut RequestCount<'_>,
    ) -> Result<Vec<u8>> {
        match method {
            "PredictionService/Classify" => {
                let ExamplesRequest { model_spec, input } = decode(message).await?;
                let call = async {
                    let target = self.target(&model_spec, Method::Classify, count).await?;
                    let result = Some(self.classify(&target, serialise(input)?, deadline).await?);
                    encode(&ClassificationResponse { result, model_spec: Some(target.spec()) })
                };
                self.counted(&model_spec, "Classify", call).await
            }
            "PredictionService/Regress" => {
                let ExamplesRequest { model_spec, input } = decode(message).await?;
                let call = async {
                    let target = self.target(&model_spec, Method::Regress, count).await?;
                    let result = Some(self.regress(&target, serialise(input)?, deadline).await?);
                    encode(&RegressionResponse { result, model_spec: Some(target.spec()) })
                };
                self.counted(&model_spec, "Regress", call).await
            }
            "PredictionService/MultiInference" => {
                encode(&self.multi_inference(decode(message).await?, deadline, count).await?)
            }
            "PredictionService/GetModelMetadata" => encode(&self.metadata(decode(message).await?).await?),
            "ModelService/GetModelStatus" => {
                let GetModelStatusRequest { model_spec } = decode(message).await?;
                let (spec, version) = named(&model_spec)?;
                encode(&self.status(&spec.name, &version)?)
            }
            "ModelService/HandleReloadConfigRequest" => encode(&self.reload(decode(message).await?).await?),
            _ => Err(Error::new(Code::Unimplemented, format!("there is no method {}", excerpt(method)))),
        }
    }

    async fn counted(
        &self,
        spec: &Option<ModelSpec>,
        api: &'static str,
        call: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Vec<u8>> {
        let started = Instant::now();
        let result = call.await;
        if let Some(metrics) = &self.metrics {
            let model = spec.as_ref().map_or("", |spec| &spec.name);
            metrics.answered(model, Endpoint { api, entrypoint: "GRPC" }, result.as_ref().err(), started);
        }
        result
    }

    async fn model_of(&self, spec: &Option<ModelSpec>, count: &mut RequestCount<'_>) -> Result<ModelHandle> {
        let (spec, version) = named(spec)?;
        let model = self.model(&spec.name, &version).await;
        let model = model.inspect_err(|_| count.asked_for(&spec.name, &version))?;
        count.reached(&model);
        Ok(model)
    }

    async fn target(
        &self,
        spec: &Option<ModelSpec>,
        method: Method,
        count: &mut RequestCount<'_>,
    ) -> Result<Target> {
        Target::find(&self.model_of(spec, count).await?, &named(spec)?.0.signature_name, method)
    }

    /// Every task runs on the version that the first one names.
    async fn multi_inference(
        &self,
        request: TasksRequest,
        deadline: Option<Instant>,
        count: &mut RequestCount<'_>,
    ) -> Result<MultiInferenceResponse> {
        let first =
            request.tasks.first().ok_or_else(|| Error::invalid("Inference request contained no tasks"))?;
        let model = self.model_of(&first.model_spec, count).await?;
        let (mut tasks, mut seen) = (Vec::new(), BTreeSet::new());
        for task in &request.tasks {
            let (spec, _) = named(&task.model_spec)?;
            if spec.name != *model.name() {
                return Err(Error::invalid(
                    "All ModelSpecs in a MultiInferenceRequest must access the same model name",
                ));
            }
            let target = Target::find(&model, &spec.signature_name, Method::Classify)?;
            if !seen.insert(target.name().to_owned()) {
                return Err(Error::invalid(format!("Duplicate evaluation of signature: {}", target.name())));
            }
            if task.method_name != CLASSIFY && task.method_name != REGRESS {
                let message = format!("Unsupported signature method_name: {}", excerpt(&task.method_name));
                return Err(Error::new(Code::Unimplemented, message)
                    .with_hint(format!("use {CLASSIFY} or {REGRESS}")));
            }
            tasks.push((target, task.method_name == CLASSIFY));
        }
        let examples = serialise(request.input)?;
        self.metrics.iter().for_each(|metrics| metrics.examples(model.name(), examples.element_count()));
        let mut results = Vec::new();
        for (target, classifies) in tasks {
            let result = match classifies {
                true => TaskResult::ClassificationResult(
                    self.classify(&target, examples.clone(), deadline).await?,
                ),
                false => {
                    TaskResult::RegressionResult(self.regress(&target, examples.clone(), deadline).await?)
                }
            };
            results.push(InferenceResult { model_spec: Some(target.spec()), result: Some(result) });
        }
        Ok(MultiInferenceResponse { results })
    }

    async fn metadata(&self, request: GetModelMetadataRequest) -> Result<GetModelMetadataResponse> {
        const FIELD: &str = "signature_def";
        let problem = match request.metadata_field.iter().find(|field| *field != FIELD) {
            Some(field) => format!("Metadata field {} is not supported", excerpt(field)),
            None if request.metadata_field.is_empty() => {
                "GetModelMetadataRequest must specify at least one metadata_field".to_owned()
            }
            None => {
                let (spec, version) = named(&request.model_spec)?;
                let model = self.described(&spec.name, &version).await?;
                let type_url = "type.googleapis.com/tensorflow.serving.SignatureDefMap".to_owned();
                let packed = prost_types::Any { type_url, value: status::signatures(&model).encode_to_vec() };
                let metadata = [(FIELD.to_owned(), packed)].into();
                return Ok(GetModelMetadataResponse { model_spec: Some(model_spec(&model)), metadata });
            }
        };
        Err(Error::invalid(problem).with_hint(format!("ask for '{FIELD}'")))
    }

    async fn reload(&self, request: ReloadConfigRequest) -> Result<ReloadConfigResponse> {
        let reloader = self.options.reloader.as_ref().ok_or_else(|| {
            Error::new(Code::PermissionDenied, "this server does not let clients replace its models")
                .with_hint("only the tensorflow_model_server command does")
        })?;
        let config = request.config.filter(|config| config.config.is_some()).ok_or_else(|| {
            Error::invalid("ServerModelConfig type not supported by HandleReloadConfigRequest")
                .with_hint("send a model_config_list")
        })?;
        reloader.apply(&self.server, &config).await?;
        Ok(ReloadConfigResponse { status: Some(StatusProto::default()) })
    }
}

async fn decode<M: prost::Name + Default + 'static>(message: Bytes) -> Result<M> {
    offload(message.len() / 4, move || {
        infermux_wire::check_growth::<M>(&message)?;
        M::decode(message).map_err(|error| Error::invalid(format!("malformed request: {error}")))
    })
    .await
}

fn named(spec: &Option<ModelSpec>) -> Result<(&ModelSpec, VersionChoice)> {
    let spec = spec.as_ref().filter(|spec| !spec.name.is_empty());
    let spec = spec.ok_or_else(|| Error::invalid("Missing ModelSpec").with_hint("set model_spec.name"))?;
    let version = match &spec.version_choice {
        None => VersionChoice::Latest,
        Some(WireVersion::Version(number)) => VersionChoice::Number(*number),
        Some(WireVersion::VersionLabel(label)) => VersionChoice::Label(label.into()),
    };
    Ok((spec, version))
}
