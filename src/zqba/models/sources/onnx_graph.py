"""What an ONNX file's graph shows: the files that hold its weights, and how its outputs end."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zqba.core.extras import import_extra

KEEP_VALUES = ("Identity", "Cast", "Flatten", "Reshape", "Squeeze")


class OnnxGraph:
    def __init__(self, path: Path) -> None:
        onnx = import_extra("onnx", "onnx", "An ONNX model")
        self._path, self._graph = path, onnx.load(path, "protobuf", load_external_data=False).graph

    def files(self) -> list[Path]:
        """The file itself, and the external data files that it names."""
        entries = (entry for tensor in _tensors(self._graph) for entry in tensor.external_data)
        names = sorted({entry.value for entry in entries if entry.key == "location"})
        return [self._path, *filter(Path.is_file, (self._path.parent / name for name in names))]

    def ends_in_sigmoid(self, output: str) -> bool:
        makers = {name: node for node in self._graph.node for name in node.output}
        while (node := makers.get(output)) and node.op_type in KEEP_VALUES:
            output = node.input[0]
        return node is not None and node.op_type in ("Sigmoid", "HardSigmoid")


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield attribute.t
        yield from _tensors(attribute.g)
