"""Small stored models with random weights, and the command line in this process."""

import sys
from dataclasses import replace

import pytest
import torch
from runs import write_lines
from small_recognisers import SMALL, sweep

from descant import cli, recipes
from descant.data.index import Index
from descant.storage.model_folder import StoredModel
from descant.tasks.recognition import Recognition
from descant.training.recipe import Recipe

TEXTS = {"ann": "low mid high", "bob": "a quick fox"}
ZIPFORMER = ["model.encoder=zipformer", "loss.transducer=1", "loss.ctc=1", "loss.attention=0", "features.mel_bins=80"]
CAUSAL = [*ZIPFORMER, "model.causal=true", "model.downsampling=2"]
ECAPA = ["model.channels=16,16,32", "model.kernels=5,3,1", "model.dilations=1,2,1", "model.res2_groups=2"]
XVECTOR = ["model.xvector.channels=16,16,16,16,32", "model.xvector.embedding_dim=12"]
RESNET = ["model.resnet.channels=4,4,6,6", "model.resnet.blocks=1,1,2,1", "model.resnet.attention_dim=8"]
RESNET += ["model.resnet.embedding_dim=12"]


def store(folder, recipe, overrides, **facts):
    folder.mkdir()
    lines = [{"audio_filepath": f"{name}.wav", "duration": 1, "text": TEXTS[name], "speaker": name} for name in TEXTS]
    index = Index.open(write_lines(folder.with_suffix(".jsonl"), lines))
    values = recipes.resolve(recipe, overrides)
    checked = Recipe.check(values, "a test")
    checked.task_type.prepare(checked.task, index, folder)
    torch.manual_seed(0)
    model = StoredModel.build(values.get("task", "recognition"), checked.task_type, checked.task, folder)
    if isinstance(model.task, Recognition):
        enliven(model.task)
    replace(model, facts=facts).save(folder)
    return folder


@torch.no_grad()
def enliven(task):
    """Fresh modules add too little for a fault in them to show, and fresh heads write the same for any audio."""
    model, audio = task.model.eval(), torch.from_numpy(sweep(16000, 100, 7000))[None]
    for name, weight in model.named_parameters():
        if name.endswith(("output_linear.weight", "out_proj.weight", "linear_pos.weight")):
            weight *= 8
        # No trained model writes <sos/eos> or <unk>.
        if name in ("joiner.output_linear.bias", "ctc_output.1.bias"):
            weight[1:3] = -50
    encoded = model.encode(*task.encoder.features(audio, torch.tensor([16000])))[0][0]
    for name, layer in model.named_modules():
        if name in ("joiner.encoder_proj", "ctc_output.1"):
            layer.weight /= (encoded @ layer.weight.T).std(0)[:, None]
            layer.bias -= layer.weight @ encoded.mean(0)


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
