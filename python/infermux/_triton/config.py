"""The object that `auto_complete_config` fills in."""

from __future__ import annotations

import json
from typing import Any

_OTHER_SCHEDULERS = ("sequence_batching", "ensemble_scheduling")


class ModelConfig:
    """Each method raises `ValueError` where the written configuration says otherwise."""

    def __init__(self, model_config_json: str) -> None:
        self._config: dict[str, Any] = json.loads(model_config_json)

    def __str__(self) -> str:
        return json.dumps(self._config)

    def as_dict(self) -> dict[str, Any]:
        return self._config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        written = self._config.get("max_batch_size", 0)
        if written > max_batch_size:
            raise ValueError(
                f"the configuration has max_batch_size {written}, "
                f"but auto_complete_config allows only {max_batch_size}"
            )
        self._config["max_batch_size"] = int(max_batch_size)

    def set_dynamic_batching(self) -> None:
        for scheduler in _OTHER_SCHEDULERS:
            if scheduler in self._config:
                raise ValueError(
                    f"the configuration has {scheduler}, but auto_complete_config sets dynamic_batching"
                )
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: dict[str, Any]) -> None:
        _check_keys("model_transaction_policy", transaction_policy_dict, (), ("decoupled",))
        policy = self._config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, bool(value)) != bool(value):
                raise ValueError(
                    f"the configuration has {key}: {policy[key]}, but auto_complete_config sets {value}"
                )

    def add_input(self, input: dict[str, Any]) -> None:
        self._add("input", input, ("optional",))

    def add_output(self, output: dict[str, Any]) -> None:
        self._add("output", output, ())

    def _add(self, side: str, tensor: dict[str, Any], optional_keys: tuple[str, ...]) -> None:
        _check_keys(side, tensor, ("name", "data_type", "dims"), optional_keys)
        tensor = {**tensor, "dims": [int(dim) for dim in tensor["dims"]]}
        entries = self._config.setdefault(side, [])
        written = next((entry for entry in entries if entry["name"] == tensor["name"]), None)
        if written is None:
            entries.append(tensor)
            return
        for key, value in tensor.items():
            if written.get(key) not in (None, False, [], "TYPE_INVALID", value):
                raise ValueError(
                    f"the configuration gives {side} '{tensor['name']}' the {key} {written[key]}, "
                    f"but auto_complete_config gives it {value}"
                )
        written.update(tensor)


def _check_keys(
    what: str, given: dict[str, Any], required: tuple[str, ...], optional: tuple[str, ...]
) -> None:
    for key in given:
        if key not in required + optional:
            raise ValueError(
                f"{what} in auto_complete_config has '{key}', and takes only {required + optional}"
            )
    for key in required:
        if key not in given:
            raise ValueError(f"{what} in auto_complete_config is missing the '{key}' property")
