//! Every gRPC method but inference.

use infermux_engine::{Code, Error, Parameter, Result};
use infermux_web::grpc::{Messages, encode, unary_response};
use infermux_web::{Incoming, Response};
use infermux_wire::inference::system_shared_memory_status_response::RegionStatus;
use infermux_wire::inference::*;
use prost::Message;

use super::decode::malformed;
use super::unknown_method;
use crate::{State, control, logging, metadata, statistics, trace};

pub(super) async fn answer(state: &State, method: &str, messages: Messages<Incoming>) -> Result<Response> {
    let message = messages.single().await?;
    match method {
        "ServerLive" => send(&ServerLiveResponse { live: state.server.is_live() }),
        "ServerReady" => send(&ServerReadyResponse { ready: state.server.is_ready() }),
        "ModelReady" => {
            let ModelReadyRequest { name, version } = read(message)?;
            send(&ModelReadyResponse { ready: metadata::is_ready(state, &name, &version) })
        }
        "ServerMetadata" => send(&metadata::server(state)),
        "ModelMetadata" => {
            let ModelMetadataRequest { name, version } = read(message)?;
            let model = metadata::find(state, &name, &version).await?;
            let mut answer = metadata::model(state, &model, &version, "")?;
            answer.schema.extend(model.interface().table().map(|it| serde_json::json!(**it).to_string()));
            send(&answer)
        }
        "ModelConfig" => {
            let ModelConfigRequest { name, version } = read(message)?;
            send(&ModelConfigResponse {
                config: Some(metadata::find(state, &name, &version).await?.config().clone()),
            })
        }
        "ModelStatistics" => {
            let ModelStatisticsRequest { name, version } = read(message)?;
            send(&ModelStatisticsResponse { model_stats: statistics::collect(state, &name, &version)? })
        }
        "RepositoryIndex" => {
            let RepositoryIndexRequest { repository_name, ready } = read(message)?;
            refuse_repository(&repository_name)?;
            send(&RepositoryIndexResponse { models: control::index(state, ready).await })
        }
        "RepositoryModelLoad" => {
            let RepositoryModelLoadRequest { repository_name, model_name, parameters } = read(message)?;
            refuse_repository(&repository_name)?;
            send(&control::load(state, &model_name, choices(parameters)).await?)
        }
        "RepositoryModelUnload" => {
            let RepositoryModelUnloadRequest { repository_name, model_name, parameters } = read(message)?;
            refuse_repository(&repository_name)?;
            send(&control::unload(state, &model_name, choices(parameters)).await?)
        }
        "SystemSharedMemoryStatus" => {
            let SystemSharedMemoryStatusRequest { name } = read(message)?;
            let regions =
                state.regions.status(&name)?.into_iter().map(|region| (region.name.clone(), region));
            send(&SystemSharedMemoryStatusResponse { regions: regions.collect() })
        }
        "SystemSharedMemoryRegister" => {
            let SystemSharedMemoryRegisterRequest { name, key, offset, byte_size } = read(message)?;
            send(&state.regions.register(RegionStatus { name, key, offset, byte_size })?)
        }
        "SystemSharedMemoryUnregister" => {
            let SystemSharedMemoryUnregisterRequest { name } = read(message)?;
            send(&state.regions.unregister(&name)?)
        }
        "CudaSharedMemoryStatus" => {
            let CudaSharedMemoryStatusRequest { name } = read(message)?;
            let regions =
                state.regions.cuda_status(&name)?.into_iter().map(|region| (region.name.clone(), region));
            send(&CudaSharedMemoryStatusResponse { regions: regions.collect() })
        }
        "CudaSharedMemoryRegister" => send(&state.regions.register_cuda(read(message)).await?),
        "CudaSharedMemoryUnregister" => {
            let CudaSharedMemoryUnregisterRequest { name } = read(message)?;
            send(&state.regions.unregister_cuda(&name).await?)
        }
        "TraceSetting" => send(&trace_settings(state, read(message)?)?),
        "LogSettings" => send(&log_settings(state, read(message)?)?),
        _ => Err(unknown_method(method)),
    }
}

fn read<M: prost::Name + Default>(message: bytes::Bytes) -> Result<M> {
    infermux_wire::check_growth::<M>(&message)?;
    M::decode(message).map_err(malformed)
}

/// `()` stands for any message with no field set.
fn send(message: &impl Message) -> Result<Response> {
    encode(message).map(unary_response)
}

fn refuse_repository(name: &str) -> Result<()> {
    if name.is_empty() {
        return Ok(());
    }
    Err(Error::new(Code::Unimplemented, "'repository_name' specification is not supported"))
}

fn choices(parameters: impl IntoIterator<Item = (String, ModelRepositoryParameter)>) -> control::Parameters {
    parameters.into_iter().map(|(key, value)| (key, value.parameter_choice)).collect()
}

fn trace_settings(state: &State, request: TraceSettingRequest) -> Result<TraceSettingResponse> {
    let changes: Vec<_> = request.settings.into_iter().map(|(key, setting)| (key, setting.value)).collect();
    let settings = trace::update(state, &request.model_name, &changes)?;
    let settings =
        settings.map(|(key, value)| (key.to_owned(), trace_setting_response::SettingValue { value }));
    Ok(TraceSettingResponse { settings: settings.into() })
}

fn log_settings(state: &State, request: LogSettingsRequest) -> Result<LogSettingsResponse> {
    use log_settings_request::setting_value::ParameterChoice as Given;
    use log_settings_response::setting_value::ParameterChoice as Shown;

    let changes =
        request.settings.into_iter().filter_map(|(key, setting)| match setting.parameter_choice? {
            Given::BoolParam(flag) => Some((key, Parameter::Bool(flag))),
            Given::Uint32Param(number) => Some((key, Parameter::Int(number.into()))),
            Given::StringParam(text) => Some((key, Parameter::Text(text))),
        });
    let settings = logging::update(state, &changes.collect::<Vec<_>>())?.map(|(key, value)| {
        let parameter_choice = match value {
            Parameter::Bool(flag) => Some(Shown::BoolParam(flag)),
            Parameter::Int(number) => number.try_into().ok().map(Shown::Uint32Param),
            Parameter::Text(text) => Some(Shown::StringParam(text)),
            Parameter::Uint(_) | Parameter::Float(_) => None,
        };
        (key.to_owned(), log_settings_response::SettingValue { parameter_choice })
    });
    Ok(LogSettingsResponse { settings: settings.into() })
}
