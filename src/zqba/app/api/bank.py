"""`zqba.bank`"""

from dataclasses import replace
from functools import partial

from zqba.app.cluster import check_address
from zqba.app.inputs import as_list, budget_of, defences_of, list_images, runtime_of
from zqba.app.jobs import open_journal, open_stream, reserve_output
from zqba.app.options import BankOptions
from zqba.app.signatures import with_options
from zqba.attacks.banks import MAP_KINDS
from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.learning import learn_bank
from zqba.attacks.banks.saliency import SaliencyExtractor, saliency_bank, write_saliency_bank
from zqba.attacks.banks.storage import BANK, save_bank
from zqba.core.errors import InputError, look_up, require_positive
from zqba.core.label_sets import are_multilabel
from zqba.data import first_picture
from zqba.data.streaming import SHARDS_WITH_MODEL
from zqba.models.surrogates.surrogate import Surrogate


@with_options(BankOptions)
def bank(options: BankOptions) -> Bank:
    """Takes maps from a surrogate, or learns patterns on it, for attacks on other images.

    The budget, the defences, `steps` and `seed` matter only to learned maps.

    Returns:
        The bank, which `perturb` and `evaluate` take as `bank=`. With an `output`, it holds what
        that file does, and so has thumbnails only if they were asked for.

    Raises:
        InputError: If an argument is wrong, or the surrogate gives no usable gradients.

    Example:
        >>> zqba.bank("photos", "model.py:build", maps="gradient").kind
        'gradient'
    """
    maps, models = options.maps, as_list(options.surrogate)
    kind = look_up(MAP_KINDS, maps, "map kind")
    budget, defences, runtime = budget_of(options), defences_of(options), runtime_of(options)
    if not kind.tolerates_bfloat16:
        runtime = replace(runtime, precision="fp32")
    _check_options(options)
    with reserve_output(BANK, options.output) as output:
        _, images = list_images(options)
        if are_multilabel(entry.label for entry in images.entries):  # A map is of one class.
            images = images.labelled(lambda _: None)
        sample = first_picture(images).raster
        surrogates = [Surrogate(model, sample, runtime) for model in models]
        size = surrogates[0].model.preprocessing.framed_size(sample.shape[:2])
        records = [surrogate.record() for surrogate in surrogates]
        journal = open_journal(options, images, output, surrogates=records, size=size)

        if maps == "learned":
            made = learn_bank(
                images,
                surrogates,
                budget,
                defences=defences,
                steps=options.steps,
                seed=options.seed,
                progress=options.progress,
                journal=journal,
            )
            if output:
                save_bank(made, output.path)
            return made

        with_thumbnails = options.thumbnails or output is None
        extractor = partial(
            SaliencyExtractor, kind=maps, size=size, with_thumbnails=with_thumbnails
        )

        def rebuild() -> SaliencyExtractor:
            return extractor(Surrogate(models[0], sample, runtime))

        stream = open_stream(options, images, "Taking maps", journal, SHARDS_WITH_MODEL, rebuild)
        if output:
            return write_saliency_bank(stream, extractor(surrogates[0]), output.path)
        return saliency_bank(stream, extractor(surrogates[0]))


def _check_options(options: BankOptions) -> None:
    learns, surrogates = options.maps == "learned", len(as_list(options.surrogate))
    require_positive("--steps", options.steps)
    if not surrogates or (surrogates > 1 and not learns):
        raise InputError("Give one surrogate or, with --maps learned, several.")
    if options.defence and not learns:
        raise InputError("Only learned maps can be prepared for a defence. Add --maps learned.")
    if options.ray is not None and learns:
        raise InputError(
            "Learning is one sequence of steps, which no cluster can share. Leave --ray out."
        )
    check_address(options.ray)
