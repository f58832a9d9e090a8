"""A checkpoint's tensors find their parameters, in whatever order the task now builds them."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from runs import Job
from safetensors.torch import load_file, save_file

from descant.files import checksum

# Two layers of one shape change places, and one of another size moves past them.
REARRANGED = {"TOY_ORDER": "never sometimes encoder"}


def copy_of(job, out):
    return replace(job, out=shutil.copytree(job.out, out))


# The average begins at step 5, and the weights file then holds it in place of the parameters.
@pytest.fixture(scope="module", params=[("scaled_adam", 6), ("adamw", 3)], ids=lambda param: param[0])
def paused_and_finished(request, tones, tmp_path_factory, private_cache):
    (method, step), folder = request.param, tmp_path_factory.mktemp("order")
    settings = ["task=changing_tasks:Rearranged", "train.max_steps=8", "average.every=1", f"optimiser.method={method}"]
    paused = Job(tones / "toy-clean.yaml", tones / "train.jsonl", folder / "paused", settings=settings)
    paused.run(1, f"train.stop_at={step}")
    finished = copy_of(paused, folder / "finished")
    finished.run(1)
    return paused, finished


def rewrite_as_format_2(checkpoint):
    save_file(load_file(checkpoint / "state.safetensors"), checkpoint / "state.safetensors", {"descant": "{}"})
    state, checksums = checkpoint / "state.json", checkpoint / "checksums.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"format": 2}))
    checksums.write_text(json.dumps({name: checksum(checkpoint / name) for name in json.loads(checksums.read_text())}))


@pytest.mark.parametrize("has_names", [True, False])
def test_rearranged_layers_go_on_as_they_would_have(paused_and_finished, has_names, tmp_path):
    paused, finished = paused_and_finished
    job = copy_of(paused, tmp_path / "run")
    if not has_names:
        rewrite_as_format_2(job.checkpoint(job.saved_steps[-1]))
    messages = job.run(1, env=REARRANGED)
    weights, expected = (load_file(each.out / "model" / "weights.safetensors") for each in (job, finished))
    torch.testing.assert_close(weights, expected)  # The gradient's norm is summed in another order.
    assert "restored by its name" in messages
    assert "never.weight" in messages and "sometimes.weight" not in messages, "which layers have had a gradient"


def test_a_removed_layer_is_refused_by_name(paused_and_finished, tmp_path):
    job = copy_of(paused_and_finished[0], tmp_path / "run")
    assert "never.weight is not a tensor" in job.run(1, env={"TOY_WITHOUT": "never"}, status=2)
