from __future__ import annotations

import json
from typing import Any


def using_decoupled_model_transaction_policy(model_config: dict[str, Any]) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled", False))


class ModelConfig:
    """What `auto_complete_config` adds to. It refuses to contradict config.pbtxt."""

    def __init__(self, model_config: str) -> None:
        self._config: dict[str, Any] = json.loads(model_config)

    def __str__(self) -> str:
        return json.dumps(self._config)

    def as_dict(self) -> dict[str, Any]:
        return self._config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        configured = self._config["max_batch_size"]
        if configured > max_batch_size:
            raise ValueError(
                f"config.pbtxt has max_batch_size {configured}, "
                f"but the model takes only {max_batch_size}"
            )
        self._config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        if "sequence_batching" in self._config:
            raise ValueError("config.pbtxt has sequence_batching, which excludes dynamic_batching")
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: dict[str, Any]) -> None:
        policy = self._config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if key != "decoupled":
                raise ValueError(f"a transaction policy has no property {key!r}")
            if policy.setdefault(key, value) != value:
                raise ValueError(
                    f"config.pbtxt has decoupled: {policy[key]}, but the model {value}"
                )

    def add_input(self, input: dict[str, Any]) -> None:
        self._add("input", input, more_keys={"optional"})

    def add_output(self, output: dict[str, Any]) -> None:
        self._add("output", output, more_keys=set())

    def _add(self, role: str, tensor: dict[str, Any], more_keys: set[str]) -> None:
        required = {"name", "data_type", "dims"}
        if missing := required - tensor.keys():
            raise ValueError(f"the {role} {tensor} lacks {min(missing)!r}")
        if unknown := tensor.keys() - required - more_keys:
            raise ValueError(f"the {role} {tensor['name']!r} cannot be given {min(unknown)!r}")
        tensor = {**tensor, "dims": [int(size) for size in tensor["dims"]]}
        known = next((each for each in self._config[role] if each["name"] == tensor["name"]), None)
        if known is None:
            self._config[role].append(tensor)
            return
        for key, unset in (("data_type", "TYPE_INVALID"), ("dims", [])):
            if known[key] not in (unset, tensor[key]):
                raise ValueError(
                    f"config.pbtxt gives the {role} {tensor['name']!r} the {key} {known[key]}, "
                    f"but the model gives it {tensor[key]}"
                )
        known.update(tensor)
