"""The tensors and the `model.json` of Triton's vLLM backend."""

import json
import queue

import numpy as np
import pytest
import tritonclient.grpc as grpc

from harness import free_ports, run
from llm.engines import user


def generate(server, model="small", **body):
    return server.post(f"/v2/models/{model}/generate", json={"text_input": "two words", **body})


def test_generate_starts_with_the_prompt_and_stops_at_16_tokens(server):
    assert generate(server).json()["text_output"] == "two words one two three"
    assert len(generate(server, "large", exclude_input_in_output=True).json()["text_output"].split()) == 16
    both = generate(server, parameters={"stream": False, "n": 2, "max_tokens": 1})
    assert both.json()["text_output"] == ["two words one"] * 2


def test_parameters_are_typed_and_extra_outputs_come_when_asked(server, shared_engine):
    sampling = {"temperature": "0.5", "max_tokens": "2", "stop": "5", "ignore_eos": "True", "model": "other"}
    extras = ("finish_reason", "cumulative_logprob", "num_input_tokens", "num_output_tokens")
    asked = {f"return_{name}": True for name in extras}
    answer = generate(server, sampling_parameters=json.dumps(sampling), **asked).json()
    assert [answer[name] for name in extras] == ["stop", -1, 2, 2]
    sent = shared_engine.last_request()
    assert [sent[name] for name in sampling] == [0.5, 2, "5", True, "small"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"stream": True, "exclude_input_in_output": False}, "is not allowed"),
        ({"sampling_parameters": "[]"}, "not a JSON object"),
        ({"temperature": "warm"}, "`temperature` cannot be"),
        ({"n": 129}, "from 1 to 128"),
        ({"image": "AAAA"}, "`image` is not supported"),
        ({"lora_name": "a"}, "`lora_name` is not supported"),
        ({"return_logprobs": True}, "`return_logprobs` is not supported"),
        ({"image_data": "http://pictures.invalid/a.png"}, "fetches no media"),
        ({"text_input": "stop short"}, "broke off"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(server, body, words):
    assert words in generate(server, **body).json()["error"]


def test_generate_stream_gives_each_token(server):
    body = {"text_input": "x", "stream": True, "return_finish_reason": True, "return_num_output_tokens": True}
    text = server.post("/v2/models/small/generate_stream", json=body).text
    events = [json.loads(line.removeprefix("data: ")) for line in text.split("\n\n")[:-1]]
    found = [(it["text_output"], it["finish_reason"], it["num_output_tokens"]) for it in events]
    assert found == [(" one", "None", 1), (" two", "None", 1), (" three", "None", 1), ("", "stop", 0)]


def test_grpc_streams_as_tritons_sample_client_asks(server):
    def tensor(name, datatype, value):
        return grpc.InferInput(name, [1], datatype).set_data_from_numpy(value)

    inputs = [
        tensor("text_input", "BYTES", np.array([b"x"], object)),
        tensor("stream", "BOOL", np.array([True])),
        tensor("sampling_parameters", "BYTES", np.array([b'{"top_p": "0.95"}'], object)),
    ]
    results, texts = queue.Queue(), []
    with server.grpc_client() as client:
        client.start_stream(lambda result, error: results.put(error or result))
        client.async_stream_infer("small", inputs, outputs=[grpc.InferRequestedOutput("text_output")])
        while True:
            result = results.get(timeout=30)
            texts += list(result.as_numpy("text_output"))
            if result.get_response().parameters["triton_final_response"].bool_param:
                break
    assert b"".join(texts) == b" one two three" and len(texts) == 4


def test_a_vllm_repository_runs_unchanged_with_an_openai_port(start, repository, engine):
    arguments = {
        "model": "facebook/opt-125m",
        "disable_log_requests": True,
        "gpu_memory_utilization": 0.5,
        "enforce_eager": "true",
        "enable_prefix_caching": False,
        "trust_remote_code": False,
        "tokenizer": "{key}",
    }
    config = """backend: "vllm" instance_group [{count: 1 kind: KIND_GPU gpus: [1]}]
        input [{name: "text_input" data_type: TYPE_STRING dims: [1]}]"""
    repository.add("opt", config=config, files={"1/model.json": json.dumps(arguments)})
    (port,) = free_ports(1)
    env = engine.env | {"CUDA_VISIBLE_DEVICES": "4,6"}
    server = start("tritonserver", "--model-repository", repository, f"--openai-port={port}", env=env)

    started = engine.wait_for("start")
    assert started["arguments"][:5] == ["serve", "facebook/opt-125m", "--served-model-name", "opt", "--uds"]
    flags = [
        "--gpu-memory-utilization=0.5",
        "--enforce-eager",
        "--no-enable-prefix-caching",
        "--tokenizer={key}",
    ]
    assert started["arguments"][6:] == flags and started["env"]["CUDA_VISIBLE_DEVICES"] == "6"
    assert "`disable_log_requests` in model.json has no effect" in server.log
    assert generate(server, "opt", stream=False).json()["text_output"] == "two words from the hub"
    assert server.get("/v2/models/opt/config").json()["model_transaction_policy"]["decoupled"]

    url = f"http://127.0.0.1:{port}"
    assert server.session.get(f"{url}/health/ready").ok
    assert server.session.get(f"{url}/v1/models").json()["data"][0]["id"] == "opt"
    answer = server.session.post(f"{url}/v1/chat/completions", json={"model": "opt", "messages": user("hi")})
    assert answer.json()["choices"][0]["message"]["content"] == " from the hub"


def test_only_the_operator_can_give_flags_that_run_code(repository, engine, tmp_path):
    repository.add("m", files={"1/model.json": '{"model": "a/b", "trust_remote_code": true}'})
    refused = run("check", repository, env=engine.env)
    assert (
        refused.returncode == 1 and "--trust-remote-code in `engine.args`" in refused.stdout + refused.stderr
    )
    assert not engine.events("start")
    settings = tmp_path / "settings.toml"
    settings.write_text("models.m.engine.args = ['--trust-remote-code']")
    checked = run("check", repository, "--config", settings, env=engine.env)
    assert checked.returncode == 0 and "by its engine" in checked.stdout, checked
    assert engine.wait_for("start")["arguments"].count("--trust-remote-code") == 1
