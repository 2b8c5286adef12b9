import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from email.utils import formatdate
from pathlib import Path

import httpx
import pytest
import torch
from stub_server import serving
from support import export_onnx

import zqba
from zqba import InputError
from zqba.models.sources import load_model
from zqba.models.sources.server import connection

TOKEN = "s3cr3t-t0ken"
RUNTIME = """
import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

class Runtime(MLModel):
    async def load(self):
        self.session = onnxruntime.InferenceSession("model.onnx")
        return True

    async def predict(self, request):
        images = NumpyCodec.decode_input(request.inputs[0])
        (scores,) = self.session.run(None, {self.session.get_inputs()[0].name: images})
        return InferenceResponse(model_name="tiny", outputs=[NumpyCodec.encode_output("y", scores)])

class Choosy(MLModel):
    async def predict(self, request):
        images = NumpyCodec.decode_input(request.inputs[0])
        if len(images) > 2:
            raise ValueError("too many images")
        means = images.mean((2, 3)).astype("float16")
        outputs = [NumpyCodec.encode_output(asked.name, means) for asked in request.outputs]
        return InferenceResponse(model_name="choosy", outputs=outputs)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def served_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def mlserver(net, served_folder):
    """The URL of `net` behind a real MLServer, which also serves the model `choosy`."""
    if not (program := os.environ.get("ZQBA_TEST_MLSERVER") or shutil.which("mlserver")):
        pytest.skip("set ZQBA_TEST_MLSERVER to an mlserver program that has onnxruntime")
    export_onnx(net, served_folder / "model.onnx", torch.rand(4, 3, 24, 24))
    ports = {f"{kind}_port": free_port() for kind in ("http", "grpc")}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "metrics_endpoint": None, **ports}
    inputs = [{"name": "x", "datatype": "FP32", "shape": [4, 3, 24, 24]}]
    model = {"name": "tiny", "implementation": "runtime.Runtime", "inputs": inputs}
    (served_folder / "settings.json").write_text(json.dumps(settings))
    outputs = [{"name": name, "datatype": "FP16", "shape": [-1, 3]} for name in ("a", "b")]
    choosy = {"name": "choosy", "implementation": "runtime.Choosy", "outputs": outputs}
    for described in (model, choosy):
        (folder := served_folder / described["name"]).mkdir()
        (folder / "model-settings.json").write_text(json.dumps(described))
        (folder / "runtime.py").write_text(RUNTIME)
    url = f"http://127.0.0.1:{ports['http_port']}/v2/models/tiny"
    with subprocess.Popen([program, "start", "."], cwd=served_folder) as process:
        try:
            for _ in range(600):
                assert process.poll() is None
                time.sleep(0.2)
                with contextlib.suppress(httpx.TransportError):
                    if all(
                        httpx.get(f"{u}/ready", trust_env=False).is_success
                        for u in (url, url.replace("tiny", "choosy"))
                    ):
                        break
            yield url
        finally:
            process.kill()


def test_one_network_predicts_alike_as_module_onnx_pt2_and_server(
    net, data, mlserver, served_folder
):
    torch.export.save(
        torch.export.export(net, (torch.rand(4, 3, 24, 24),)), served_folder / "model.pt2"
    )
    targets = [
        net,
        served_folder / "model.onnx",
        served_folder / "model.pt2",
        f"{mlserver},rate=500",
    ]
    options = {"attack": "refined", "surrogate": net, "steps": 1, "min_ssim": 0.96}
    run = zqba.evaluate(data[0][:30], targets, labels=data[1][:30], controls=False, **options)
    for column in ("clean_prediction", "prediction"):
        by_target = run.rows[column].to_numpy().reshape(4, -1)
        assert (by_target == by_target[0]).all()
    assert run.results[0].success_rate > 0
    with pytest.raises(InputError, match="404"):
        load_model(mlserver.replace("tiny", "absent"))


def test_mlserver_gets_the_output_and_a_batch_that_it_takes(mlserver):
    model = load_model(mlserver.replace("tiny", "choosy") + ",output=1,retries=0,rate=500")
    images = torch.rand(9, 3, 4, 4)
    assert (model.network(images) - images.mean((2, 3))).abs().max() < 1e-3


@pytest.fixture
def stub(net, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT", 0.001)
    monkeypatch.setenv("ZQBA_TOKEN", TOKEN)
    with serving(net) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v2/models/m,rate=1000"
        yield server


def evaluate(target, data, **options):
    return zqba.evaluate(data[0][:10], target, attack="checkerboard", controls=False, **options)


@pytest.mark.parametrize("extensions", [[], ["binary_tensor_data"]])
def test_passing_faults_change_no_result_and_only_finished_images_are_sent(
    stub, net, data, extensions
):
    stub.extensions = extensions
    stub.faults += [None, lambda r: r.answer(503), lambda r: r.connection.close(), None]
    stub.faults += [lambda r: r.answer(500)] * 4
    served, local = evaluate(f"{stub.url},batch=4", data), evaluate(net, data)
    assert served.rows.drop("target") == local.rows.drop("target")
    attacked = zqba.perturb(data[0][:10], attack="checkerboard").images
    finished = {raster.tobytes() for raster in [*data[0], *(image.pixels for image in attacked)]}
    for _, headers, images in stub.requests:
        assert headers["Authorization"] == f"Bearer {TOKEN}"
        assert ("Inference-Header-Content-Length" in headers) == bool(extensions)
        assert len(images) <= 4
        rasters = images.mul(255).round().byte().permute(0, 2, 3, 1).numpy()
        assert {raster.tobytes() for raster in rasters} <= finished


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(stub, data, as_date):
    def busy(request):
        wait = formatdate(time.time() + 2, usegmt=True) if as_date else 1
        request.answer(429, Retry_After=wait)

    stub.faults.append(busy)
    evaluate(stub.url, data)
    assert stub.requests[1][0] - stub.requests[0][0] >= 1


def test_the_wait_doubles_unless_retry_after_replaces_it(stub, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT", 5)
    network, waits = load_model(stub.url).network, []
    monkeypatch.setattr(time, "sleep", waits.append)
    stub.faults += [lambda r: r.answer(503)] * 2 + [lambda r: r.answer(503, Retry_After=2)]
    network(torch.zeros(1, 3, 24, 24))
    assert [wait for wait in waits if wait > 0.1] == pytest.approx([5, 10, 2], abs=0.9)


def test_a_reply_that_does_not_announce_its_length_is_limited_too(stub, monkeypatch):
    def unannounced(request):
        request.send_response(200)
        request.end_headers()
        request.wfile.write(bytes(2000))

    monkeypatch.setattr(connection, "MAX_REPLY_BYTES", 1000)
    stub.faults.append(unannounced)
    with pytest.raises(InputError, match="over the limit"):
        load_model(stub.url).network(torch.zeros(1, 3, 24, 24))


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be changed")
def test_an_asctime_date_is_in_gmt(stub, monkeypatch):
    in_an_hour = time.asctime(time.gmtime(time.time() + 3650))
    stub.faults.append(lambda request: request.answer(429, Retry_After=in_an_hour))
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            with pytest.raises(InputError, match=r"asks for 36\d\d s"):
                load_model(stub.url).network(torch.zeros(1, 3, 24, 24))
    finally:
        time.tzset()


@pytest.mark.parametrize("status", [400, 413, 500])
@pytest.mark.parametrize(("largest", "sizes"), [(3, [8, 4, 2]), (1, [8, 4, 2, 1])])
def test_the_largest_batch_is_found_once(stub, net, status, largest, sizes):
    def limited(request):
        if len(request.images) > largest:
            return request.answer(status, {"error": f"batch-size must be <= {largest}"})
        return request.scores(net(request.images).tolist())

    stub.faults += [limited] * 99
    network, images = load_model(f"{stub.url},retries=0").network, torch.rand(8, 3, 24, 24)
    for _ in range(2):
        torch.testing.assert_close(network(images).float(), net(images))
    assert [len(sent) for *_, sent in stub.requests] == sizes[:-1] + sizes[-1:] * (16 // sizes[-1])


def test_a_refusal_of_one_image_is_reported(stub):
    stub.faults += [lambda request: request.answer(400, "wrong shape")] * 9
    with pytest.raises(InputError, match="wrong shape"):
        load_model(stub.url).network(torch.rand(8, 3, 24, 24))


@pytest.mark.parametrize("output", ["", ",output=y"])
@pytest.mark.parametrize("extensions", [[], ["binary_tensor_data"]])
def test_fp16_scores_come_as_binary_data(stub, net, output, extensions):
    def as_triton_does(request):
        (wanted,) = request.asked.get("outputs") or [request.asked]
        if not any(wanted.get("parameters", {}).values()):
            return request.answer(400, "sending FP16 data via JSON is not supported")
        scores = net(request.images).detach().half().numpy()
        arrays = {("top", "INT64"): scores.argmax(1), ("y", "FP16"): scores}
        outputs = [
            {
                "name": n,
                "datatype": d,
                "shape": a.shape,
                "parameters": {"binary_data_size": a.nbytes},
            }
            for (n, d), a in arrays.items()
        ]
        header = json.dumps({"outputs": outputs}).encode()
        body = header + b"".join(array.tobytes() for array in arrays.values())
        return request.answer(200, body, Inference_Header_Content_Length=len(header))

    stub.faults, stub.extensions = [as_triton_does], extensions
    stub.described = {"outputs": [{"name": "y", "datatype": "FP16", "shape": [-1, 3]}]}
    images = torch.rand(5, 3, 24, 24)
    assert torch.equal(load_model(stub.url + output).network(images).half(), net(images).half())


def test_a_served_model_with_one_channel_takes_grey(stub):
    stub.described = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 1, 4, 4]}]}
    stub.network = torch.nn.Flatten()
    model, grey = load_model(stub.url), torch.rand(2, 1, 4, 4)
    assert model.channels == "grey"
    assert torch.equal(model.network(grey).float(), grey.flatten(1))


def test_requests_keep_to_the_rate(stub, data):
    started = time.monotonic()
    evaluate(f"{stub.url},rate=20", data, checks=False)
    assert time.monotonic() - started >= len(stub.requests) / 20


@pytest.mark.parametrize(
    ("fault", "message", "tries"),
    [
        (lambda r: r.answer(503), "answered 503", 3),
        (lambda r: r.answer(401, f"bad {r.headers['Authorization']}"), "ZQBA_TOKEN", 1),
        (lambda r: r.answer(400, f"bad {r.headers['Authorization']}"), "Bearer [token]", 1),
        (lambda r: r.answer(429, Retry_After=86400), "asks for 86400 s", 1),
        (lambda r: r.answer(307, Location="/elsewhere"), "answered 307", 1),
        (lambda r: time.sleep(1), "did not answer", 3),
        (lambda r: r.answer(200, Content_Length=2**30), "over the limit", 1),
        (lambda r: r.answer(200, {"error": "oops"}), "does not follow", 1),
        (lambda r: r.scores([[None] * 3] * 8), "not finite", 1),
        (lambda r: r.scores([[TOKEN] * 3] * 8), "does not follow", 1),
        (lambda r: r.scores([[0.1, 0.2, 0.7]] * 7), "for a batch of 8", 1),
    ],
)
def test_a_lasting_fault_stops_the_run_and_counts_as_no_flip(
    stub, project, run_command, fault, message, tries
):
    stub.faults += [None] * 7 + [fault] * 9
    target = f"{stub.url},retries=2,timeout=0.5"
    command = f"evaluate images --target {target} --attack noise --no-checks -o run"
    result = run_command(command, status=2)
    assert message in result.stderr
    assert TOKEN not in result.output
    assert len(stub.requests) == 7 + tries
    assert not (project / "run/summary.json").exists()


def test_the_token_reaches_no_file_or_log(stub, project, run_command, caplog):
    caplog.set_level("DEBUG")
    result = run_command(f"evaluate images --target {stub.url} --attack learned --limit 3 -o run")
    assert TOKEN not in result.output + caplog.text
    assert not any(TOKEN.encode() in file.read_bytes() for file in (project / "run").iterdir())


@pytest.mark.parametrize(
    ("urls", "message"),
    [
        ([f"http://user:{TOKEN}@127.0.0.1:1/v2/models/m"], "no password"),
        ([f"grpc://user:{TOKEN}@127.0.0.1:1/m"], "no password"),
        ([f"http://user:a/b,key={TOKEN}@127.0.0.1:1/v2/models/m"], "no password"),
        ([Path(f"http://user:{TOKEN}@127.0.0.1:1/v2/models/m")], "no password"),
        ([f"timm:resnet18,weights=https://user:{TOKEN}@127.0.0.1:1/w.pth"], "no password"),
        ([f"http://127.0.0.1:1/v2/models/m?key={TOKEN}"], "no password"),
        ([f"http://127.0.0.1:1/v2/models/m,token={TOKEN}"], "name of an environment"),
        ([f"http://127.0.0.1:1/v2/models/m,TOKEN = {TOKEN}"], "name of an environment"),
        (["http://server.invalid/v2/models/m"], "unencrypted"),
        (["http://127.0.0.1:1/v2/models/m", "http://127.0.0.1:2/v2/models/m"], "would go to all"),
    ],
)
def test_a_token_is_not_put_at_risk(data, monkeypatch, urls, message):
    monkeypatch.setenv("ZQBA_TOKEN", TOKEN)
    monkeypatch.setattr(httpx, "Client", lambda **_: pytest.fail("it tried to connect"))
    with pytest.raises(InputError, match=message) as refusal:
        evaluate(urls, data)
    assert TOKEN not in str(refusal.value)


def test_a_server_is_neither_a_surrogate_nor_queried_by_an_attack(stub, data):
    with pytest.raises(InputError, match="no surrogate"):
        zqba.bank(data[0], stub.url)
    with pytest.raises(InputError, match="only to score"):
        zqba.evaluate(data[0], stub.url, attack="square", queries=5)
