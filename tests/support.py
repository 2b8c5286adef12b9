"""Small images and networks for the tests, and the reference implementations of SSIM."""

import io
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from scipy.ndimage import gaussian_filter
from skimage.metrics import structural_similarity
from torch import nn
from torch.nn import functional as F
from torchmetrics.functional.image import structural_similarity_index_measure

import zqba
from zqba.data import Stream, open_images
from zqba.evaluation.results import ROW_SCHEMA, summarise

ROOT = Path(__file__).resolve().parents[1]
SHARED, STORED = ROOT.parent / "shared" / "data", ROOT / "tests" / "stored"


def textured(random, height, width, contrast=40.0, level=128.0):
    """An image with smooth and busy parts."""
    noise = gaussian_filter(random.standard_normal((height, width, 3)), (1, 1, 0.5))
    ramp = np.linspace(0.1, 1.5, width)[:, None]
    return np.clip(level + contrast * ramp * noise / noise.std(), 0, 255).astype(np.uint8)


def grainy_rasters(count, seed, size=(24, 24)):
    """The class is the channel with more fine grain: learnable, and easy to disturb."""
    random = np.random.default_rng(seed)
    labels = [index % 3 for index in range(count)]
    rasters = []
    for label in labels:
        grain = 7 * random.standard_normal((*size, 1)) * np.eye(3)[label]
        rasters.append(np.clip(textured(random, *size, 25) + grain, 0, 255).astype(np.uint8))
    return rasters, labels


def as_inputs(rasters):
    return torch.from_numpy(np.stack(rasters)).permute(0, 3, 1, 2).contiguous() / 255


def write_class_folders(folder, rasters, labels):
    for number, (raster, label) in enumerate(zip(rasters, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(raster).save(folder / str(label) / f"{number:03}.png")


def read_pngs(folder):
    files = sorted(Path(folder).rglob("*.png"))
    return {f.relative_to(folder).as_posix(): np.asarray(PIL.Image.open(f)) for f in files}


def contents(folder):
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in paths}


def pictures(source, **options):
    return [picture for chunk in Stream(open_images(source, **options)) for picture in chunk]


def write_parquet(path, rasters, labels, names=None):
    def encoded(raster):
        PIL.Image.fromarray(raster).save(buffer := io.BytesIO(), "PNG")
        return {"bytes": buffer.getvalue(), "path": "../escape.png"}

    features = {"label": {"_type": "ClassLabel", "names": names}} if names else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"img": list(map(encoded, rasters)), "label": labels}, metadata=metadata)
    pq.write_table(table, path, row_group_size=10)


def run_of(clean, **attacks):
    """Every label is 0. An attack is its predictions, and what else its rows should say."""
    tables = []
    for attack, (predictions, special) in attacks.items():
        usual = {"target": "model", "attack": attack, "label": 0, "ssim": 0.96, "psnr": 30.0}
        usual |= {"linf": 9, "queries": 0, "control": False, "keeps_budget": True}
        rows = [
            {**usual, "image": str(i), "clean_prediction": a, "prediction": b, "white_box": False}
            | {"clean_correct": a == 0, "correct": b == 0}
            | special
            for i, (a, b) in enumerate(zip(clean, predictions, strict=True))
        ]
        tables.append(pa.Table.from_pylist(rows, ROW_SCHEMA))
    settings = {"attacks": [], "images_digest": "0"}
    return zqba.Run(list(map(summarise, tables)), pa.concat_tables(tables), settings, ())


class TinyNet(nn.Module):
    def __init__(self, first=None, second=None, classes=3):
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16)
        self.conv2, self.norm2 = nn.Conv2d(16, 16, 3, stride=2), nn.BatchNorm2d(16)
        self.first, self.second = first or nn.ReLU(), second or nn.ReLU()
        self.dropout, self.head = nn.Dropout(0.2), nn.Linear(64, classes)

    def forward(self, images):
        features = self.first(self.norm1(self.conv1(images - 0.5)))
        features = F.adaptive_avg_pool2d(self.second(self.norm2(self.conv2(features))), 2)
        return self.head(self.dropout(features.view(-1, 64)))


def fit_tiny_net(seed):
    rasters, labels = grainy_rasters(150, seed=100 + seed)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = TinyNet()
        optimiser = torch.optim.Adam(network.parameters(), 0.02)
        for _ in range(80):
            F.cross_entropy(network(as_inputs(rasters)), torch.tensor(labels)).backward()
            optimiser.step()
            optimiser.zero_grad()
    return network.eval()


def export_onnx(network, path, example):
    torch.onnx.export(network.eval(), (example,), path, external_data=False, verbose=False)
    return path


def with_weights_of(trained, network):
    network.load_state_dict(trained.state_dict())
    return network.eval()


def skimage_ssim(first, second):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    return structural_similarity(first, second, channel_axis=2, **options)


def torchmetrics_ssim(first, second):
    pair = as_inputs([first]), as_inputs([second])
    return structural_similarity_index_measure(*pair, data_range=1.0).item()


def lower_ssim(first, second):
    return min(skimage_ssim(first, second), torchmetrics_ssim(first, second))


def largest_change(first, second):
    return np.abs(first.astype(int) - second).max()
