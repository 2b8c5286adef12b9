import subprocess
import sys

import PIL.ImageOps

import zqba
from zqba.models.defences import DEFENCES, Defence, DefenceKind, transforms


class Solarise(Defence):
    def apply(self, image):
        return PIL.ImageOps.solarize(image, int(self.setting))


def test_a_new_defence_is_a_class_and_a_line(net, data, monkeypatch):
    monkeypatch.setattr(transforms, "Solarise", Solarise, raising=False)
    monkeypatch.setitem(DEFENCES, "solarise", DefenceKind("transforms:Solarise", "", 200, 0, 255))
    options = {"attack": "refined", "surrogate": net, "steps": 1, "controls": False}
    run = zqba.evaluate(data[0][:6], net, defence="solarise", **options)
    assert run.results[-1].target == "TinyNet + solarise:200"


def test_listing_the_defences_does_not_import_torch():
    code = "import sys, zqba.models.defences; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
