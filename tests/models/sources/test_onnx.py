"""What an ONNX file brings with it, and where it runs."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import PIL.Image
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from support import as_inputs, textured
from torchvision import transforms

import zqba
from zqba import InputError
from zqba.models.sources import load_model

PROCESSOR = {
    "size": {"shortest_edge": 28},
    "crop_size": {"height": 24, "width": 24},
    "do_center_crop": True,
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.2, 0.25, 0.3],
    "resample": 3,
}
PROCESSED = zqba.Preprocessing(28, (24, 24), "bicubic", (0.4, 0.5, 0.6), (0.2, 0.25, 0.3), True)


def write_onnx(path, bias=0.0, outputs=("scores",), location=None, **metadata):
    """Its outputs are `scores`, each channel's mean plus `bias`, and `7`, the means alone."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["7"], axes=[2, 3], keepdims=0),
        helper.make_node("Add", ["7", "bias"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "means",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, "h", "w"])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3]) for name in outputs],
        [numpy_helper.from_array(np.float32([0, 0, bias]), "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata)
    path.parent.mkdir(exist_ok=True)
    external = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(model, path, **(external if location else {}))
    return path


@pytest.mark.parametrize("location", [None, "weights.bin", "w" * 200])
def test_the_digest_follows_the_bytes_of_every_file(tmp_path, location):
    paths = [
        write_onnx(tmp_path / folder / "m.onnx", bias, location=location)
        for folder, bias in {"first": 0, "copy": 0, "changed": 1e-6}.items()
    ]
    first, copy, changed = (load_model(path).source_digest for path in paths)
    assert first == copy != changed


def test_a_yolo_classifier_sees_the_central_square(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", imgsz="[24, 24]", task="classify", channels="3")
    raster, ours = textured(np.random.default_rng(0), 41, 67), load_model(path).preprocessing
    steps = transforms.Resize(24), transforms.CenterCrop(24), transforms.ToTensor()
    expected = transforms.Compose(steps)(PIL.Image.fromarray(raster))
    assert torch.equal(ours.normalise(as_inputs([ours.frame(raster)]))[0], expected)
    assert load_model(f"{path},size=16").preprocessing == zqba.Preprocessing(16)


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_another_task_is_refused(tmp_path, task):
    with pytest.raises(InputError, match=task):
        load_model(write_onnx(tmp_path / "m.onnx", task=task))


@pytest.mark.parametrize("file", ["m.onnx", "onnx/m.onnx"])
@pytest.mark.parametrize("named", [{}, {"image_processor_type": "CLIPImageProcessor"}])
def test_hugging_faces_files_beside_it_are_used(tmp_path, file, named):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PROCESSOR | named))
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {2: "c", 0: "a", 1: "b"}}))
    model = load_model(write_onnx(tmp_path / file))
    assert (model.classes, model.preprocessing) == (("a", "b", "c"), PROCESSED)
    assert load_model(write_onnx(tmp_path / "other/m.onnx")).preprocessing == zqba.Preprocessing()


def test_a_processor_that_cannot_be_used_is_refused_unless_settings_replace_it(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "Unheard"}')
    path = write_onnx(tmp_path / "m.onnx")
    with pytest.raises(InputError, match="size=, mean=, std="):
        load_model(f"{path},size=24")
    assert load_model(f"{path},size=24,mean=0,std=1").preprocessing == zqba.Preprocessing(24)


def test_a_multilabel_task_is_read_from_the_metadata_or_the_config(tmp_path):
    declared = write_onnx(tmp_path / "other/m.onnx", task="multi-label-classification")
    (tmp_path / "config.json").write_text('{"problem_type": "multi_label_classification"}')
    for source in (declared, write_onnx(tmp_path / "m.onnx")):
        assert load_model(source).task == "multilabel"


def test_a_regression_config_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"problem_type": "regression"}))
    for source in (write_onnx(tmp_path / "m.onnx"), tmp_path):
        with pytest.raises(InputError, match="regression"):
            load_model(source)


@pytest.mark.parametrize(("output", "last"), [("scores", 1), ("1", 1), ("7", 0), ("0", 0)])
def test_an_output_is_picked_by_name_or_position(tmp_path, output, last):
    path = write_onnx(tmp_path / "m.onnx", 1, outputs=("7", "scores"))
    black = torch.zeros(1, 3, 4, 4)
    assert load_model(f"{path},output={output}").network(black).tolist() == [[0, 0, last]]
    assert list(load_model(path).network(black)) == ["7", "scores"]


def test_cuda_is_refused_where_onnx_runtime_lacks_it(tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    model = load_model(write_onnx(tmp_path / "m.onnx"))
    with pytest.raises(InputError, match="onnxruntime-gpu"):
        load_model(model, "cuda:1")


@pytest.mark.parametrize("libraries_load", [True, False])
def test_the_device_picks_the_provider(tmp_path, monkeypatch, libraries_load):
    cpu, cuda, asked = "CPUExecutionProvider", "CUDAExecutionProvider", []
    path, real = write_onnx(tmp_path / "m.onnx"), onnxruntime.InferenceSession

    def session(path, options, providers):
        asked.append(providers)
        if providers == [cpu] or not libraries_load:
            return real(path, options, providers=[cpu])
        return SimpleNamespace(get_providers=lambda: [cuda, cpu], disable_fallback=lambda: None)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cuda, cpu])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    load_model(path, "cpu").network(torch.zeros(1, 3, 4, 4))
    assert asked == [[cpu]]
    if libraries_load:
        load_model(path, "cuda:1")
    else:
        with pytest.raises(InputError, match="cannot run on cuda:1"):
            load_model(path, "cuda:1")
    assert asked[-1] == [(cuda, {"device_id": 1, "use_tf32": 0}), cpu]
