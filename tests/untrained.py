"""Small stored models with random weights, and the command line in this process."""

import sys
from dataclasses import replace

import pytest
import torch
from runs import write_lines
from small_recognisers import SMALL

from descant import cli, recipes
from descant.data.index import Index
from descant.training.model_folder import Model
from descant.training.recipe import Recipe

TEXTS = {"ann": "low mid high", "bob": "a <b> & c"}
ZIPFORMER = ["model.encoder=zipformer", "loss.transducer=1", "loss.ctc=1", "loss.attention=0", "features.mel_bins=80"]
CAUSAL = [*ZIPFORMER, "model.causal=true", "model.downsampling=2"]
ECAPA = ["model.channels=16,16,32", "model.kernels=5,3,1", "model.dilations=1,2,1", "model.res2_groups=2"]


def store(folder, recipe, overrides, **facts):
    folder.mkdir()
    lines = [{"audio_filepath": f"{name}.wav", "duration": 1, "text": TEXTS[name], "speaker": name} for name in TEXTS]
    index = Index.open(write_lines(folder.with_suffix(".jsonl"), lines))
    values = recipes.resolve(recipe, overrides)
    checked = Recipe.check(values, "a test")
    checked.task_type.prepare(checked.task, index, folder)
    torch.manual_seed(0)
    model = Model.build(values.get("task", "recognition"), checked.task_type, checked.task, folder)
    with torch.no_grad():
        for name, weight in model.task.model.named_parameters():
            # Fresh heads hardly heed the audio, and fresh modules add too little for a fault in them to show.
            if name.endswith(("encoder_proj.weight", "output_linear.weight", "out_proj.weight", "linear_pos.weight")):
                weight *= 8
            # No trained model writes <sos/eos> or <unk>.
            if name in ("joiner.output_linear.bias", "ctc_output.1.bias"):
                weight[1:3] = -20
    replace(model, facts=facts).save(folder)
    return folder


def recogniser(folder, *overrides, **facts):
    return store(folder, "las-tiny", [*SMALL, *overrides], **facts)


def command(capsys, *arguments, status=0):
    """What `descant` prints."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", ["descant", *map(str, arguments)])
        patch.setattr(cli, "show_messages", lambda: None)
        cli.main()
    printed = capsys.readouterr()
    assert ended.value.code == status, printed.err
    return printed
