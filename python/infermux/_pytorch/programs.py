"""The kinds of file, each as a function from named inputs to named outputs."""

from __future__ import annotations

import importlib
import os
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from infermux._worker import LoadError, TensorSpec, configs

from . import naming
from .tensors import datatype_of


class Program:
    module: Any
    #: What the file says of itself, if it does.
    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()

    def __call__(self, inputs: dict[str, Any]) -> Mapping[str, Any]:
        raise NotImplementedError


def open_program(path: str, config: dict[str, Any], device: str | None) -> Program:
    """Tells the kinds apart by their contents. Anything else is refused unread, as it would be a pickle.

    With no `device`, each weight stays on the one that it was saved from.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            paths = archive.namelist()
            _register_operators(archive)
    except zipfile.BadZipFile:
        paths = []
    members = {name.rpartition("/")[2] for name in paths}
    if "constants.pkl" in members:
        return Script(path, config, device)
    if any("data/aotinductor/" in name for name in paths):
        return Compiled(path, config, device)
    if members & {"archive_format", "serialized_exported_program.json"}:
        return Exported(path, config, device)
    raise LoadError(
        "the file is neither TorchScript nor a torch.export archive, or is cut short; "
        "hint: write it with torch.export.save or torch.jit.save, not torch.save"
    )


def _register_operators(archive: zipfile.ZipFile) -> None:
    """Importing torchvision registers `nms` and its like. That takes seconds, so it is done only for them."""
    programs = (name for name in archive.namelist() if name.endswith((".py", ".json")))
    if any(re.search(rb"ops\.torchvision\.|torchvision::", archive.read(name)) for name in programs):
        importlib.import_module("torchvision")


def _named(results: Sequence[Any], places: dict[str, int]) -> dict[str, Any]:
    return {name: results[place] for name, place in places.items() if place < len(results)}


def _load_script(path: str, device: str | None) -> Any:
    try:
        # PyTorch 2.16 has no `torch.jit.load`. The function is here in that version and earlier ones.
        from torch.jit._serialization import load
    except ImportError:
        raise LoadError(
            f"PyTorch {torch.__version__} cannot read TorchScript; "
            "hint: `pip install 'torch<2.17'`, or save the model with torch.export"
        ) from None
    with warnings.catch_warnings():
        # That TorchScript is deprecated concerns the model's author, not its operator.
        warnings.simplefilter("ignore")
        return load(path, map_location=device).eval()  # type: ignore[no-untyped-call]


class Script(Program):
    def __init__(self, path: str, config: dict[str, Any], device: str | None) -> None:
        if not config["output"]:
            raise LoadError(
                "a TorchScript file does not say what it takes and gives; "
                "hint: list its inputs and outputs in config.pbtxt, or save it with torch.export"
            )
        self.module = _load_script(path, device)
        parameters = self.module.forward.schema.arguments[1:]
        self._takes_dict = len(parameters) == 1 and isinstance(parameters[0].type, torch.DictType)
        if not self._takes_dict:
            required = sum(not parameter.has_default_value() for parameter in parameters)
            own_names = [parameter.name for parameter in parameters]
            self._arguments = naming.arguments(configs.input_names(config), own_names, required)
        self._places = naming.positions(list(configs.output_types(config)))

    def __call__(self, inputs: dict[str, Any]) -> Mapping[str, Any]:
        if self._takes_dict:
            result = self.module(inputs)
        else:
            result = self.module(**{self._arguments[name]: value for name, value in inputs.items()})
        if isinstance(result, dict):
            return (
                result if result.keys() >= self._places.keys() else _named([*result.values()], self._places)
            )
        is_texts = isinstance(result, list) and all(isinstance(item, str) for item in result)
        return _named(
            result if isinstance(result, (tuple, list)) and not is_texts else [result], self._places
        )


class Exported(Program):
    def __init__(self, path: str, config: dict[str, Any], device: str | None) -> None:
        from torch.utils import _pytree

        program = torch.export.load(path)
        if device and any(
            str(each.device) != device for each in _examples(program).values() if torch.is_tensor(each)
        ):
            from torch.export.passes import move_to_device_pass

            program = move_to_device_pass(program, device)
        self._trees: Any = _pytree
        self.module = program.module()
        self._structure = program.call_spec.in_spec
        examples = _examples(program)
        signature = program.graph_signature

        # Arguments that are no tensors were fixed at export, and must be passed as they were.
        self._leaves = list(signature.user_inputs)
        tensors = [leaf for leaf in self._leaves if isinstance(examples.get(str(leaf)), torch.Tensor)]
        self.inputs = [_spec(str(leaf), examples[str(leaf)]) for leaf in tensors]
        self._devices = {str(leaf): examples[str(leaf)].device for leaf in tensors}
        own_inputs = [spec.name for spec in self.inputs]
        names = configs.input_names(config) if config["input"] else own_inputs
        self._arguments = naming.arguments(names, own_inputs, len(own_inputs))

        results = [examples.get(str(leaf)) for leaf in signature.user_outputs]
        own_outputs = self._output_names(program.call_spec.out_spec, len(results))
        pairs = zip(own_outputs, results)
        self.outputs = [_spec(name, result) for name, result in pairs if isinstance(result, torch.Tensor)]
        wanted = list(configs.output_types(config)) or [spec.name for spec in self.outputs]
        self._places = naming.positions(wanted, own_outputs)

    def _output_names(self, structure: Any, count: int) -> list[str]:
        """The keys of a flat dictionary, or else numbers."""
        shape = self._trees.tree_unflatten(list(range(count)), structure)
        if isinstance(shape, dict) and list(shape.values()) == list(range(count)):
            return [str(key) for key in shape]
        return [f"OUTPUT__{index}" for index in range(count)]

    def __call__(self, inputs: dict[str, Any]) -> Mapping[str, Any]:
        given: dict[Any, Any] = {self._arguments[name]: value for name, value in inputs.items()}
        leaves = [
            given[leaf].to(self._devices[str(leaf)]) if leaf in given else leaf for leaf in self._leaves
        ]
        arguments, keywords = self._trees.tree_unflatten(leaves, self._structure)
        return _named(self._trees.tree_leaves(self.module(*arguments, **keywords)), self._places)


class Compiled(Program):
    """A package from `aoti_compile_and_package`: machine code for one kind of device."""

    #: A compiled package exposes no module, so its state cannot be read.
    module = None

    def __init__(self, path: str, config: dict[str, Any], device: str | None) -> None:
        from torch.utils import _pytree

        if not config["output"]:
            raise LoadError(
                "an AOT Inductor package does not say what it takes and gives; "
                "hint: list its inputs and outputs in config.pbtxt, as INPUT__0, OUTPUT__0 and so on"
            )
        # Unchecked, the code reads an input of another shape or type as if it were the right one.
        os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
        loader = torch._C._aoti.AOTIModelPackageLoader
        target = loader.load_metadata_from_package(path, "model")["AOTI_DEVICE_KEY"]  # type: ignore[attr-defined]
        if target != "cpu" and device == "cpu":
            raise LoadError(
                f"the package was compiled for {target}, but its instance is on the CPU; "
                "hint: give it a KIND_GPU instance, or compile it again for the CPU"
            )
        self._instance_device = device or "cpu"
        self._device = torch.device("cpu" if target == "cpu" else device or target)
        index = -1 if self._device.index is None else self._device.index
        self._loader = loader(path, "model", False, 1, index)
        self._has_rows = config["max_batch_size"] > 0
        #: The compiler may take a dimension that varies to be at least 2. A lone row is then doubled.
        self._needs_two_rows = False

        def names(structure: str, *prefixes: str) -> list[str]:
            tree = _pytree.treespec_loads(structure)
            found = _pytree.tree_flatten_with_path(tree.unflatten(range(tree.num_leaves)))[0]
            return [naming.path_name(keys, prefixes) for keys, _ in found]

        takes, gives = self._loader.get_call_spec()
        own_inputs, own_outputs = names(takes, "ARGS", "KWARGS"), names(gives, "RESULT")
        inputs = naming.by_path(configs.input_names(config), own_inputs)
        if sorted(inputs.values()) != list(range(len(inputs))):
            raise LoadError(
                f"the configuration's inputs ({', '.join(inputs)}) do not fit the model's "
                f"({', '.join(own_inputs)}); hint: list each tensor once, by that name or its number"
            )
        self._order = sorted(inputs, key=inputs.__getitem__)
        self._places = naming.by_path(list(configs.output_types(config)), own_outputs)

    def __call__(self, inputs: dict[str, Any]) -> Mapping[str, Any]:
        tensors = [inputs[name].to(self._device).contiguous() for name in self._order]
        try:
            results = self._run(tensors)
        except RuntimeError as error:
            # The cause comes first, and then advice for the authors of operators.
            raise RuntimeError(str(error).partition("\n")[0]) from None
        return _named([each.to(self._instance_device) for each in results], self._places)

    def _run(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        is_lone_row = self._has_rows and len(tensors[0]) == 1
        if not (is_lone_row and self._needs_two_rows):
            try:
                return self._loader.run(tensors)
            except RuntimeError as error:
                if not (is_lone_row and "too small at 0" in str(error)):
                    raise
                self._needs_two_rows = True
        return [each[:1] for each in self._loader.run([torch.cat([it, it]) for it in tensors])]


def _examples(program: Any) -> dict[str, Any]:
    return {node.name: node.meta.get("val") for node in program.graph.nodes}


def _spec(name: str, example: Any) -> TensorSpec:
    return TensorSpec(
        name, datatype_of(example), [dim if isinstance(dim, int) else -1 for dim in example.shape]
    )
