"""The `export` command."""

import contextlib
import os
from pathlib import Path

from keras_uda.classifier.goals import with_thresholds
from keras_uda.cli.commands import Export
from keras_uda.cli.opening import model_of
from keras_uda.common.files import claimed, places
from keras_uda.common.records import IDENTITY, POOL
from keras_uda.common.rounds import note_threshold
from keras_uda.data import Domain, load
from keras_uda.errors import InputError
from keras_uda.labelling.pool import read_pool
from keras_uda.run.round import folder_of
from keras_uda.settings.formats import EXPORT_FORMATS, IN_8_BITS, is_our_export


def export(options: Export) -> None:
    format = "tf_saved_model" if options.format == "saved_model" else options.format
    run, name, version = folder_of(options.model), EXPORT_FORMATS[format], options.serving_version
    output = Path(options.output or run / name).expanduser()
    written = output if version is None else output / str(version)
    if not options.output and written.exists() and not is_our_export(written):
        raise InputError(f"{written} exists, and is no export of ours. Name another --output.")
    if format in IN_8_BITS and (not options.input or version is not None or options.maps):
        raise InputError(
            f"--format={format} needs --input, images of the target to check it on, and takes "
            "no --serving_version or --maps."
        )
    # A round that is being made would not know of this export, and leave it out of date.
    is_in_a_run = not options.output and (run / IDENTITY).exists()
    with claimed(run) if is_in_a_run else contextlib.nullcontext():
        model = model_of(options)
        model.calibrate(with_thresholds(model, options.threshold))
        images = load(places(options.input)) if options.input else _images_of(run)
        if format in IN_8_BITS and images:
            from keras_uda.network.exporting.quantized import export_int8

            if checked := export_int8(model, output, format, images):
                print(
                    f"Wrote {output}. {checked.agreement:.1%} of {checked.images} images keep the "
                    f"model's label, at {checked.milliseconds:.1f} ms an image here."
                )
        else:
            model.export(output, format, serving_version=version, images=images, maps=options.maps)
            inputs = "images of the target" if images else "made-up inputs"
            print(f"Wrote {written}, and checked it against the model on {inputs}.")
        if is_in_a_run:
            note_threshold(run, name if version is None else "versions", options.threshold)
    files = written.rglob("*") if written.is_dir() else [written]
    print(f"Size: {sum(file.stat().st_size for file in files) / 1e6:.1f} MB.")


def _images_of(run: Path) -> Domain | None:
    """Some of its target's, if they can be found."""
    if not (run / POOL).exists():
        return None
    pool = read_pool(run)
    paths = (pool.locate(path, run) for path in pool.paths[:16])
    return load(found) if (found := list(filter(os.path.isfile, paths))) else None
