"""Device selection against a pretend inventory, and the checks that come before any data is read."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from runs import COLD, descant

from descant.cluster import rank
from descant.cluster.allotment import card_of_rank, warn_of_idle_cards
from descant.cluster.devices import Card, DeviceRequest, Machine, parse_gpus, restrict_to, select_cards
from descant.errors import DescantError
from descant.training.startup import preflight


def machine(count, visible=None):
    cards = tuple(Card(number, f"GPU-{number}abc-def", "H100") for number in range(count))
    return Machine(cards, "2.11.0", "13.0", "13.0", visible)


def numbers(gpus, inventory):
    return [(card.physical, card.visible) for card in select_cards(DeviceRequest(parse_gpus(gpus)), inventory)]


@pytest.mark.parametrize("visible", ["1,2,3", " 1, 2,3", "GPU-1abc-def,GPU-2abc,3", "1,2,3,-1,0", "1,2,3,9,0"])
def test_gpus_are_nvidia_smis_numbers_whatever_is_visible(visible):
    assert numbers(None, machine(4, visible)) == [(1, 0), (2, 1), (3, 2)]
    assert numbers("3,1", machine(4, visible)) == [(3, 2), (1, 0)]
    with pytest.raises(DescantError, match="GPU 0 is hidden by CUDA_VISIBLE_DEVICES"):
        numbers("0,1", machine(4, visible))


def test_ranks_can_reach_only_the_chosen_cards_and_show_both_numbers():
    cards = select_cards(DeviceRequest((3, 2)), machine(4, "1,2,3"))
    assert restrict_to(cards) == {"CUDA_VISIBLE_DEVICES": "GPU-3abc-def,GPU-2abc-def"}
    assert str(cards[0]) == "GPU 3 (visible as cuda:2, H100)"
    assert restrict_to([]) == {"CUDA_VISIBLE_DEVICES": ""}


def test_without_an_option_all_visible_cards_or_else_the_cpu():
    assert numbers(None, machine(2)) == [(0, 0), (1, 1)]
    assert numbers(None, machine(2, "")) == numbers(None, machine(0)) == []
    assert select_cards(DeviceRequest(cpu_procs=2), machine(2)) == []


@pytest.mark.parametrize(
    ("gpus", "cause"),
    [
        ("0,1,2,3,4,5,6,7,8", "GPU 8 does not exist: this machine has 8"),
        ("1,2,1", "lists GPU 1 twice"),
        ("1;2", "not a list of cards"),
        ("", "not a list of cards"),
        ("-1", "not a list of cards"),
    ],
)
def test_a_wrong_list_is_refused_before_launch(gpus, cause):
    with pytest.raises(DescantError, match=cause):
        numbers(gpus, machine(8))


def test_more_ranks_than_cards():
    cards = machine(2).visible_cards()
    assert card_of_rank(cards, 1, 2, [cards[0].uuid] * 2, "torchrun") == cards[1]
    assert card_of_rank(cards[1:], 1, 2, [card.uuid for card in cards], "torchrun") == cards[1]
    with pytest.raises(DescantError, match="3 ranks were started on a machine where only 2 GPUs"):
        card_of_rank(cards, 0, 3, [cards[0].uuid] * 3, "torchrun")
    with pytest.raises(DescantError, match="only 1 GPU is"):
        card_of_rank(cards[:1], 0, 2, [cards[0].uuid] * 2, "torchrun")


@pytest.mark.parametrize(
    ("starter", "flag"),
    [
        ("Slurm", "--ntasks-per-node 8"),
        ("torchrun", "--nproc-per-node 8"),
        ("mpirun", "-N 8"),
        ("the environment", "torchrun --nproc-per-node 8"),
    ],
)
def test_one_rank_for_each_machine_is_told_of_the_idle_cards(monkeypatch, caplog, starter, flag):
    cards = machine(8).visible_cards()
    monkeypatch.setattr(rank, "select_cards", lambda request: cards)
    group = Mock(hosts=["a", "b"], local_rank=0, local_size=1, gather=lambda own: [own, [f"b{each}" for each in own]])
    rank._take_device(group, DeviceRequest(), starter)
    group.use.assert_called_once_with(cards[0], cards)
    assert "14 of the 16 GPUs are idle" in caplog.text
    assert flag in caplog.text


@pytest.mark.parametrize("offered", [["01", "01"], ["0", "1"], ["", ""]], ids=["shared", "bound", "CPU"])
def test_no_card_is_idle_with_a_rank_for_each(caplog, offered):
    warn_of_idle_cards(["a", "a"], offered, "Slurm")
    assert not caplog.text


def test_a_kernel_that_cannot_launch_is_told_from_a_missing_card(monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("CUDA error: invalid device ordinal")

    monkeypatch.setattr(torch, "ones", launch)
    group = SimpleNamespace(rank=1, device=torch.device("cpu"), card=machine(4, "2,3").visible_cards()[1])
    with pytest.raises(DescantError, match=r"GPU 3 \(visible as cuda:1, H100\), exists.*invalid device ordinal"):
        preflight._check_device(group)


def test_a_build_that_does_not_suit_is_named_with_its_fix(caplog):
    cpu_only = replace(machine(2), torch_version="2.13.0+cpu", torch_cuda=None)
    with pytest.raises(DescantError, match=r"(?s)torch 2.13.0\+cpu is a CPU-only build.*Install a CUDA build"):
        numbers("0", cpu_only)
    assert numbers(None, cpu_only) == []
    assert "Using the CPU although this machine has a GPU" in caplog.text
    with pytest.raises(DescantError, match=r"built for CUDA 13\.0, but the driver supports CUDA 12\.4"):
        numbers(None, replace(machine(2), driver_cuda="12.4"))
    with pytest.raises(DescantError, match="no NVIDIA driver"):
        numbers("0", replace(machine(0), driver_cuda=None))


def test_a_gpu_that_cannot_be_had_is_explained_before_data_is_read(toy, tmp_path):
    toy.train = tmp_path / "unread.jsonl"
    toy.train.write_text("not even a manifest")
    messages = descant(*toy.arguments("--gpus", "99"), status=2).stderr
    assert "GPU" in messages
    assert "manifest" not in messages
    assert not toy.out.exists()


def test_the_cpu_needs_neither_a_compiler_nor_triton(tmp_path):
    (tmp_path / "triton.py").write_text("raise ImportError('built for another torch')")
    result = descant("doctor", "--cpu-procs", 2, env={"CC": "/bin/false", "PYTHONPATH": str(tmp_path)}, prefix=COLD)
    assert "All checks passed" in result.stdout
    assert "Rank 1 on" in result.stderr


def test_too_little_shared_memory_or_disk_names_its_fix(tmp_path):
    preflight.check_shared_memory(2**26, cards=1)
    with pytest.raises(DescantError, match="--shm-size"):
        preflight.check_shared_memory(2**26, cards=4)
    with pytest.raises(DescantError, match="Free some space"):
        preflight.check_disk(tmp_path / "new" / "run", 2**60, SimpleNamespace(leads=True))
