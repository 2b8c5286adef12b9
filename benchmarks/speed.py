"""The later figures of docs/speed.md, in up to an hour. Run it on a quiet machine."""

import tempfile
import warnings
from pathlib import Path
from typing import Annotated

import command_speed
import crafting_speed
import memory
import typer
from map_speed import guided_maps
from materials import read
from selection_speed import selection
from timing import print_heading


def main(
    cifar: Annotated[Path, typer.Argument(help="CIFAR-10's test PNGs, in class folders.")],
    photos: Annotated[Path, typer.Argument(help="ImageNet photos, a folder a WordNet id.")],
    resnet18: Annotated[Path, typer.Argument(help="From `zqba train cifar10`.")],
    mobilenetv2: Annotated[Path, typer.Argument(help="The same.")],
    only: Annotated[list[str] | None, typer.Option(help="Run only these parts.")] = None,
) -> None:
    def wanted(part: str) -> bool:
        return not only or part in only

    warnings.simplefilter("ignore")
    thumbnails, squares = read(cifar, 4096)[0], read(photos, 128, 224)[0]
    checkpoints = {"ResNet-18": resnet18, "MobileNetV2": mobilenetv2}
    with tempfile.TemporaryDirectory() as scratch:
        print_heading("Work", "zqba", "Beside", "Theirs", "Ratio")
        if wanted("ssim"):
            crafting_speed.ssim_and_learned(thumbnails)
            crafting_speed.ssim_and_learned(squares)
        if wanted("maps"):
            guided_maps()
        if wanted("square"):
            crafting_speed.square("ResNet-18, 32 px", resnet18, thumbnails[:4])
            crafting_speed.square("MobileNetV2, 32 px", mobilenetv2, thumbnails[:32])
        if wanted("paper"):
            for name, checkpoint in checkpoints.items():
                command_speed.papers_attack(name, checkpoint, cifar)
        if wanted("evaluate"):
            command_speed.write_photos(photos, 1000, Path(scratch, "thousand"))
            command_speed.beside_forward_passes(Path(scratch, "thousand"))
        if wanted("start"):
            command_speed.start_up()
        if wanted("alone"):
            print_heading("Work", "zqba")
            selection(thumbnails)
            command_speed.perturbing(cifar)
        if wanted("memory"):
            print_heading("Work", "MB", "MB at ten times", "Ratio")
            memory.more_images("CIFAR images", cifar, mobilenetv2)
            command_speed.write_photos(photos, 300, Path(scratch, "few"))
            small_target = "timm:mobilenetv3_small_100.lamb_in1k"
            memory.more_images("photos", Path(scratch, "few"), small_target)
            memory.larger_bank(Path(scratch, "few"))


if __name__ == "__main__":
    typer.run(main)
