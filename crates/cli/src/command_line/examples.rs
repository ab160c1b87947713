//! What ends each command's `--help`.

pub const INFERMUX: &str = "\
Examples:
  infermux serve model.onnx
  infermux infer model '[5.1, 3.5, 1.4, 0.2]'
  infermux check models/
  infermux tritonserver --model-repository=/models

Each flag has a variable, such as INFERMUX_HTTP_PORT for --http-port. The flag wins.";

pub const SERVE: &str = "\
Examples:
  infermux serve models/                   # a Triton repository; config.pbtxt is optional
  infermux serve iris.onnx saved_model/    # model files, SavedModels, folders of versions
  infermux serve app:predict               # a function or a service in app.py
  infermux serve models/ --host 0.0.0.0 --latency-target 50ms";

pub const CHECK: &str = "\
Examples:
  infermux check models/
  infermux check iris.onnx --print-config
  infermux check config.pbtxt models.config bentofile.yaml --json
  infermux check -- tritonserver --model-repository=/models --http-thread-count=8

A TARGET may also be a lone config.pbtxt, TensorFlow Serving's model config file, or a
bentofile. After `--` may come a server's whole command line.

The exit status is 0 if all would load, and 1 if not.";

pub const INFER: &str = "\
Examples:
  infermux infer iris '[5.1, 3.5, 1.4, 0.2]'
  infermux infer iris flowers.csv --output predictions.csv
  infermux infer resnet cat.jpg dog.png
  infermux infer all-MiniLM-L6-v2 --text cat --text dog
  infermux infer smol --chat Hello
  infermux infer bert input_ids=ids.npy attention_mask=mask.npy --json";

pub const SCORE: &str = "\
Examples:
  infermux score fraud.ubj payments.csv --output scores.csv --keep id
  infermux score models/ payments.parquet --model fraud --output scores.parquet

The exit status is 0 if every row was scored, 3 if some were rejected, and 1 if nothing was written.";

pub const BENCH: &str = "\
Examples:
  infermux bench resnet --connections 32
  infermux bench minilm --rate 50 --length 8..256 --values input_ids=1000..20000 --latency-target 200ms
  infermux bench smol --chat Hello --parameter max_tokens=64
  infermux bench iris --input flowers.csv --protocol grpc --json run.json --plot run.svg

The exit status is 1 if any request failed. A refusal (429 or 503) is not a failure.";

pub const ROLLOUT: &str = "\
Examples:
  infermux rollout status ranker
  infermux rollout promote ranker --model-version 8
  infermux rollout reject ranker --url https://models.example.com";

pub const REPLAY: &str = "\
Examples:
  infermux replay captured/ranker new/model.onnx
  infermux replay s3://bucket/captured/ranker http://127.0.0.1:8000 --model-version 8 --json

The exit status is 1 if the agreement is below --min-agreement.";

pub const TRITONSERVER: &str = "\
Examples:
  infermux tritonserver --model-repository=/models
  infermux tritonserver --model-repository=/models --model-control-mode=explicit --load-model=ranker";

pub const TENSORFLOW_MODEL_SERVER: &str = "\
Examples:
  infermux tensorflow_model_server --model_name=ranker --model_base_path=/models/ranker --rest_api_port=8501
  infermux tensorflow_model_server --model_config_file=/models/models.config --enable_batching";

pub const BENTOML: &str = "\
Examples:
  infermux bentoml serve                   # the bentofile.yaml or service.py in this folder
  infermux bentoml serve service:Summarizer --port 3001 --reload";

pub const COMPLETIONS: &str = "\
Examples:
  infermux completions bash > ~/.local/share/bash-completion/completions/infermux
  infermux completions zsh > ~/.zfunc/_infermux
  infermux completions fish > ~/.config/fish/completions/infermux.fish";
