import json

import pytest
import torch
from runs import descant
from safetensors.torch import load_file


def test_all_ranks_skip_a_bad_step_and_it_changes_nothing(toy):
    faults = {"nan_forward": {"rank": 1, "from": 5, "to": 5}, "nan_backward": {"rank": 1, "from": 6, "to": 6}}
    messages = toy.run(2, "checkpoint.every_steps=1", "checkpoint.keep=99", faults=faults)
    assert "Step 5 is skipped on all ranks" in messages
    assert list(toy.logged("skipped")) == [5, 6]
    before, after, later = (load_file(toy.checkpoint(step) / "state.safetensors") for step in (4, 6, 7))
    assert all(torch.equal(before[name], after[name]) for name in before)
    assert not torch.equal(after["parameters.values"], later["parameters.values"])
    assert all(tensor.isfinite().all() for tensor in load_file(toy.out / "model" / "weights.safetensors").values())


@pytest.mark.parametrize(
    ("fault", "place"),
    [("nan_forward", "forward pass, in module spoiler"), ("nan_backward", "backward pass, in module spoiler")],
)
def test_a_lasting_fault_is_explained_and_can_be_replayed(toy, undisturbed_toy, fault, place):
    messages = toy.run(2, "train.patience=3", status=1, faults={fault: {"rank": 1, "from": 5}})
    utterances = undisturbed_toy.logged("utterances")[7][1]
    named = ", ".join(map(repr, utterances[:1] if fault == "nan_forward" else utterances))
    for expected in ("at step 7, after 3 steps", "Micro-batch 1, on rank 1", place, f"Utterances: {named}\n"):
        assert expected in messages
    assert f"Last good checkpoint: {toy.checkpoint(4)}" in messages
    assert "Traceback" not in messages

    replayed = descant("replay", toy.out, "--trust-task", faults={fault: {}}).stdout
    assert place in replayed
    assert named in replayed
    assert "Not reproduced" in descant("replay", toy.out, "--trust-task", status=1).stdout


def test_replaying_imports_no_code_unasked(toy):
    toy.run(1, "train.patience=1", status=1, faults={"nan_forward": {}})
    assert "--trust-task" in descant("replay", toy.out, status=2).stderr


def test_overflow_lowers_one_shared_scale_and_is_named(toy):
    messages = toy.run(2, "train.precision=fp16", status=1, faults={"overflow": {"rank": 1, "from": 5}})
    assert [toy.logged("loss_scale")[step] for step in range(5, 15)] == [2.0**-n for n in range(10)]
    assert "Cause: overflow in fp16" in messages
    assert "module spoiler" in messages
    assert f"Last good checkpoint: {toy.checkpoint(12)}" in messages


def test_a_learning_rate_100_times_too_high_is_called_divergence(zipformer):
    settings = [
        "train.precision=fp16",
        "optimiser.lr=4.5",
        "schedule.warmup_steps=1",
        "train.max_steps=60",
        "train.patience=3",
    ]
    settings += ["batch.per_step=1", "batch.seconds=1", "batch.max_duration=0.5", "batch.max_shapes=1"]
    messages = zipformer.run(1, *settings, status=1)
    assert "Cause: divergence" in messages
    assert "Lower optimiser.lr" in messages
    json.loads((zipformer.out / "metrics.jsonl").read_text().splitlines()[-1], parse_constant=pytest.fail)
