"""`descant demo`: from nothing to a working recogniser, without a network."""

import logging
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from descant import api
from descant.data.index import Index
from descant.demo.folder import claim_corpus
from descant.demo.synthetic import make_corpus
from descant.messages import command_line
from descant.storage.beginning import Beginning
from descant.storage.layout import RunFolder
from descant.storage.outputs import Outputs

logger = logging.getLogger(__name__)

# The corpus has 27 words and is clearer than real speech, so a smaller model and a short run will do.
SETTINGS: dict[str, dict[str, Any]] = {
    "model": {
        "downsampling": [2, 4, 2],
        "layers": [1] * 3,
        "dims": [64] * 3,
        "unmasked_dims": [64] * 3,
        "feedforward_dims": [128] * 3,
        "heads": [2] * 3,
        "kernels": [15] * 3,
        "front_channels": [8, 8, 16],
        "balancers": False,
        "whiten": False,
    },
    "features": {"mel_bins": 40},
    "text": {"units": "subword", "vocab_size": 54},
    "augment": {
        "masks_after": 0.4,
        "frequency_mask_bins": 8,
        "time_masks": 0,
        "time_warp": 0,
        "margin_seconds": 0.9,
        # Every sentence has the same form, so a model that hears them one by one stops after the first.
        "join_probability": 0.5,
        "noise_rows": 0.03,
    },
    "train": {"max_steps": 1200, "validate_every": 300, "log_every": 100},
    "batch": {"seconds": 12},
    "schedule": {"warmup_steps": 40},
}


def run_demo(folder: Path, overwrite: bool = False) -> Iterator[str]:
    """The results, line by line."""
    Outputs(overwrite).check_run(folder / "run")
    claim_corpus(folder / "corpus", overwrite)
    logger.info("Making a corpus of synthetic speech in %s.", folder / "corpus")
    corpus = make_corpus(folder / "corpus")
    run = api.train(
        *_recipe(RunFolder(folder / "run")),
        train=corpus.train,
        dev=corpus.dev,
        out=folder / "run",
        cpu_procs=2,
        overwrite=overwrite,
    )
    if not run.finished:
        return
    model = api.load(run, device="cpu")
    figures = model.evaluate(corpus.test)
    yield f"WER {figures['wer']:.1f}% on {figures['utterances']} synthetic utterances in unseen voices"
    example = Index.open(corpus.test)[0]
    command = command_line()
    yield f"\n$ {command} transcribe {shlex.join([str(run.path), example.source])}"
    yield model.transcribe(example.source).text
    yield f"(spoken: {example.text})"
    yield "\nFor your own data, write one line for each recording in train.jsonl and dev.jsonl:"
    yield '  {"audio_filepath": "clips/0001.wav", "text": "what was said"}'
    yield "and run:"
    yield f"  {command} train zipformer-tiny --train train.jsonl --dev dev.jsonl --out runs/first"


def _recipe(run: RunFolder) -> tuple[str | Path, dict[str, Any]]:
    """A demo that has begun goes on with its own settings, which an earlier release may have chosen."""
    if Beginning.of(run) is None or not run.config.is_file():
        return "zipformer-tiny", SETTINGS
    # Stated here, so that the file cannot name code to run.
    return run.config, {"task": "recognition", "model.encoder": "zipformer", "train.stop_at": None}
