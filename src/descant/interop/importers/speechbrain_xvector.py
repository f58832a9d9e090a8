"""SpeechBrain's x-vector network, from its bare state dict."""

import logging
from itertools import count, takewhile

from descant.interop.importers import speechbrain
from descant.interop.importers.base import Converted, Source
from descant.interop.importers.speechbrain import Renames, renamed, speaker_model, weight_shape
from descant.models.encoders.xvector import XvectorSettings

logger = logging.getLogger(__name__)

NETWORK = "SpeechBrain's x-vector"
FILE_IN_FOLDER, USUAL_FILES = speechbrain.FILE_IN_FOLDER, speechbrain.USUAL_FILES

# SpeechBrain numbers each layer's convolution, activation and BatchNorm in one list.
_RENAMES: Renames = (
    (r"^blocks\.(\d{1,3})\.(?=conv\.|norm\.)", lambda found: f"layers.{int(found[1]) // 3}."),
    (r"^blocks\.\d+\.w\.", "output."),
)


def recognises(source: Source) -> bool:
    return {"layers.0.conv.weight", "layers.0.norm.weight"} <= renamed(source.checkpoint, _RENAMES).keys()


def convert(source: Source) -> Converted:
    weights = renamed(source.checkpoint, _RENAMES)
    layers = takewhile(lambda name: f"{name}.weight" in weights, (f"layers.{number}.conv" for number in count()))
    channels, inputs, kernels = zip(*(weight_shape(weights, layer, 3, "x-vector") for layer in layers), strict=True)
    dilations = [*XvectorSettings().dilations, *[1] * len(kernels)][: len(kernels)]
    if "model.xvector.dilations" not in source.given_names:
        logger.info(
            "A checkpoint does not record its dilations. Assuming the recipe's: model.xvector.dilations=%s.",
            ",".join(map(str, dilations)),
        )
    embedding_dim = weight_shape(weights, "output", 2, "x-vector")[0]
    sizes = {"channels": channels, "kernels": kernels, "dilations": dilations, "embedding_dim": embedding_dim}
    model = {"encoder": "xvector", "xvector": sizes, "classifier": "softmax"}
    return speaker_model(source, weights, {"model": model, "features": {"mel_bins": inputs[0]}})
