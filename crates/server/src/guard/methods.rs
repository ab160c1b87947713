//! What each gRPC method asks for. One that is not here is not served to a guarded call.

use infermux_engine::access::Operation;

pub fn operation(path: &str) -> Option<Operation> {
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    Some(match service {
        "inference.GRPCInferenceService" => match method {
            "ModelInfer" => Operation::Infer,
            "ModelStreamInfer" => Operation::InferStream,
            "ServerLive" | "ServerReady" | "ModelReady" => Operation::Health,
            "ServerMetadata" | "ModelMetadata" => Operation::Metadata,
            "ModelConfig" => Operation::ModelConfig,
            "ModelStatistics" => Operation::Statistics,
            "RepositoryIndex" => Operation::Index,
            "RepositoryModelLoad" | "RepositoryModelUnload" => Operation::Control,
            "SystemSharedMemoryStatus"
            | "SystemSharedMemoryRegister"
            | "SystemSharedMemoryUnregister"
            | "CudaSharedMemoryStatus"
            | "CudaSharedMemoryRegister"
            | "CudaSharedMemoryUnregister" => Operation::SharedMemory,
            "TraceSetting" => Operation::Trace,
            "LogSettings" => Operation::Logging,
            _ => return None,
        },
        "tensorflow.serving.PredictionService" => match method {
            "Predict" | "Classify" | "Regress" | "MultiInference" => Operation::Infer,
            "GetModelMetadata" => Operation::Metadata,
            _ => return None,
        },
        "tensorflow.serving.ModelService" => match method {
            "GetModelStatus" => Operation::Metadata,
            "HandleReloadConfigRequest" => Operation::ReplaceModels,
            _ => return None,
        },
        "grpc.health.v1.Health" if matches!(method, "Check" | "Watch") => Operation::Health,
        "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection"
            if method == "ServerReflectionInfo" =>
        {
            Operation::Reflection
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_in_the_descriptors_has_a_scope() {
        let mut count = 0;
        for service in infermux_wire::descriptors().services() {
            for method in service.methods() {
                let path = format!("/{}/{}", service.full_name(), method.name());
                assert!(operation(&path).is_some(), "{path} has no declared scope");
                count += 1;
            }
        }
        assert!(count >= 27);
        assert_eq!(operation("/tensorflow.serving./tensorflow.serving.ModelService/GetModelStatus"), None);
    }
}
