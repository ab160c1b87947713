"""Tells whether a module keeps state: whether any run has changed it since it was loaded."""

from __future__ import annotations

import zlib
from typing import Any

import torch
from torch.utils import _pytree


def fingerprint(module: torch.nn.Module) -> list[object] | None:
    """A digest of all the module's state. `None` if some of that cannot be read."""
    try:
        return [_digest(value) for value in _pytree.tree_leaves(_attributes(module))]
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return None


def _attributes(module: torch.nn.Module) -> list[Any]:
    if isinstance(module, torch.jit.ScriptModule):
        found = torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"]  # type: ignore[attr-defined]
        return [value for _, value in found if not isinstance(value, torch.ScriptModule)]
    # An exported program can write only to tensors.
    constants = [it for each in module.modules() for it in vars(each).values() if torch.is_tensor(it)]
    return [*module.parameters(), *module.buffers(), *constants]


def _digest(value: Any) -> object:
    if torch.is_tensor(value):
        # The version shows a write that put the first values back, and the values one through `.data`.
        data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return value._version, value.shape, zlib.crc32(data.data)
    if value is None or isinstance(value, (int, float, str, torch.device, torch.dtype)):
        return repr(value)
    raise TypeError(f"a {type(value).__name__} cannot be compared")
