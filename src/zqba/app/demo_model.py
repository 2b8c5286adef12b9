"""The demo's model: a pretrained MobileNetV2 that chooses among three of its classes.

`zqba demo` copies this file into its folder. To test a model of your own, change `build`.
"""

import timm
from torch import nn

import zqba

# Each class with its output in ImageNet, which calls them tabby, espresso and moped.
CLASSES = {"cat": 281, "coffee": 967, "motorcycle": 665}


def build() -> zqba.Model:
    network = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True)
    head, outputs = network.get_submodule("classifier"), list(CLASSES.values())
    network.classifier = nn.Linear(head.state_dict()["weight"].shape[1], len(outputs))
    network.classifier.load_state_dict({k: rows[outputs] for k, rows in head.state_dict().items()})
    return zqba.Model(network.eval(), classes=list(CLASSES))
