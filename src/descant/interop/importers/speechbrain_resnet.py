"""SpeechBrain's ResNet for speakers, from its bare state dict."""

import logging
import math
import re
from dataclasses import replace

from descant.interop.importers import speechbrain
from descant.interop.importers.base import Converted, Source
from descant.interop.importers.speechbrain import Renames, renamed, speaker_model, weight_shape
from descant.models.encoders.resnet import ResnetSettings

logger = logging.getLogger(__name__)

NETWORK = "SpeechBrain's ResNet"
FILE_IN_FOLDER, USUAL_FILES = speechbrain.FILE_IN_FOLDER, speechbrain.USUAL_FILES

_RENAMES: Renames = (
    (r"^conv1\.", "first."),
    (r"^bn1\.", "first_norm."),
    (r"^layer(\d)\.", lambda found: f"stages.{int(found[1]) - 1}."),
    (r"\.bn(\d)\.", r".norm\1."),
    (r"\.se\.fc\.0\.", ".gate.squeeze."),
    (r"\.se\.fc\.2\.", ".gate.excite."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut_norm."),
    (r"^attention\.0\.", "attention."),
    (r"^attention\.2\.", "attention_norm."),
    (r"^attention\.3\.", "energies."),
    (r"^norm_stats\.", "pooled_norm."),
    (r"^fc_embed\.", "output."),
    (r"^norm_embed\.", "output_norm."),
)


def recognises(source: Source) -> bool:
    return {"stages.0.0.conv1.weight", "attention.weight"} <= renamed(source.checkpoint, _RENAMES).keys()


def convert(source: Source) -> Converted:
    weights, strides = renamed(source.checkpoint, _RENAMES), ResnetSettings().strides
    stages = [f"stages.{number}" for number in range(len(strides))]
    channels = [weight_shape(weights, f"{stage}.0.conv1", 4, "ResNet")[0] for stage in stages]
    attention_dim, frame_dim, _ = weight_shape(weights, "attention", 3, "ResNet")
    sizes = {
        "channels": channels,
        "blocks": [
            sum(bool(re.fullmatch(rf"{stage}\.\d+\.conv1\.weight", name)) for name in weights) for stage in stages
        ],
        "attention_dim": attention_dim,
        "embedding_dim": weight_shape(weights, "output", 2, "ResNet")[0],
    }
    bins = frame_dim // channels[-1] * math.prod(strides)
    if "features.mel_bins" not in source.given_names:
        logger.info(
            "A checkpoint records neither its strides nor its exact number of mel bins. "
            "Assuming model.resnet.strides=%s and features.mel_bins=%d, unless you set them.",
            ",".join(map(str, strides)),
            bins,
        )
    # These convolutions of one frame are linear layers here.
    weights |= {name: weights[name].squeeze(-1) for name in ("attention.weight", "energies.weight") if name in weights}
    settings = {"model": {"encoder": "resnet", "resnet": sizes}, "features": {"mel_bins": bins}}
    converted = speaker_model(source, weights, settings)
    return replace(converted, remedy=f"With model.resnet.strides, also give features.mel_bins. {converted.remedy}")
