import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from email.utils import formatdate

import httpx
import pytest
import torch
from stub_server import serving
from support import export_onnx

import zqba
from zqba import InputError
from zqba.models.sources import connection, load_model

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
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def mlserver(net, tmp_path):
    """The URL of `net` behind a real MLServer."""
    if not (program := os.environ.get("ZQBA_TEST_MLSERVER") or shutil.which("mlserver")):
        pytest.skip("set ZQBA_TEST_MLSERVER to an mlserver program that has onnxruntime")
    export_onnx(net, tmp_path / "model.onnx", torch.rand(4, 3, 24, 24))
    ports = {f"{kind}_port": free_port() for kind in ("http", "grpc")}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "metrics_endpoint": None, **ports}
    inputs = [{"name": "x", "datatype": "FP32", "shape": [4, 3, 24, 24]}]
    model = {"name": "tiny", "implementation": "runtime.Runtime", "inputs": inputs}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    (tmp_path / "model-settings.json").write_text(json.dumps(model))
    (tmp_path / "runtime.py").write_text(RUNTIME)
    url = f"http://127.0.0.1:{ports['http_port']}/v2/models/tiny"
    with subprocess.Popen([program, "start", "."], cwd=tmp_path) as process:
        try:
            for _ in range(600):
                assert process.poll() is None
                time.sleep(0.2)
                with contextlib.suppress(httpx.TransportError):
                    if httpx.get(f"{url}/ready", trust_env=False).is_success:
                        break
            yield url
        finally:
            process.kill()


def test_one_network_predicts_alike_as_module_onnx_pt2_and_server(net, data, mlserver, tmp_path):
    torch.export.save(torch.export.export(net, (torch.rand(4, 3, 24, 24),)), tmp_path / "model.pt2")
    targets = [net, tmp_path / "model.onnx", tmp_path / "model.pt2", f"{mlserver},rate=500"]
    options = {"attack": "refined", "surrogate": net, "steps": 1, "min_ssim": 0.96}
    run = zqba.evaluate(data[0][:30], targets, labels=data[1][:30], controls=False, **options)
    for column in ("clean_prediction", "prediction"):
        by_target = run.rows[column].to_numpy().reshape(4, -1)
        assert (by_target == by_target[0]).all()
    assert run.results[0].success_rate > 0
    with pytest.raises(InputError, match="404"):
        load_model(mlserver.replace("tiny", "absent"))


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
    result = run_command(f"evaluate images --target {target} --no-checks -o run", status=2)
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
