"""A CUDA error, a lack of memory and each way for a process to end are told as what they are."""

import errno
import re
import resource
import signal
import socket

import pytest
import torch

from descant.cluster.explanations import explain_exception
from descant.cluster.supervisor import Supervisor
from descant.cluster.wire import Connection, ContactLost
from descant.errors import RunFailure

ILLEGAL_ADDRESS = (
    "CUDA error: an illegal memory access was encountered\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1"
)
NCCL_CUDA_ERROR = (
    "NCCL error in: NCCLUtils.cpp:94, unhandled cuda error (run with NCCL_DEBUG=INFO for details), NCCL version 2.28.9"
    "\nncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n"
)
KERNEL = r"fault in its device or in a kernel.*CUDA_LAUNCH_BLOCKING=1 and train.graphs=false.*train.plain_kernels=all"
DEVICE_MEMORY = r"ran out of memory on its device.*Remedy: See in nvidia-smi"
HOST_MEMORY = r"ran out of memory on the host.*Remedy: Lower batch.seconds or loader.cache_mb"


@pytest.fixture(autouse=True, scope="module")
def no_core_files():
    before = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_CORE, before)


def final_error(messages):
    return messages[messages.index("\nError: ") + 1 :]


@pytest.mark.parametrize(
    ("error", "explanation"),
    [
        (RuntimeError(ILLEGAL_ADDRESS), KERNEL),
        (RuntimeError("CUDA error: device-side assert triggered"), KERNEL),
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`"), KERNEL),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), KERNEL),
        (RuntimeError("Triton Error [CUDA]: unspecified launch failure"), KERNEL),
        (RuntimeError(NCCL_CUDA_ERROR + "Cuda failure 716 'misaligned address'"), "misaligned address.*plain_kernels"),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), "Remedy: This points to the hardware"),
        (RuntimeError(NCCL_CUDA_ERROR + "Cuda failure 2 'out of memory'"), DEVICE_MEMORY),
        (RuntimeError(NCCL_CUDA_ERROR + "Failed to CUDA calloc 10485760 bytes"), DEVICE_MEMORY),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), DEVICE_MEMORY),
        (torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), DEVICE_MEMORY),
        (MemoryError(), HOST_MEMORY),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), HOST_MEMORY),
        (RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu"), "code at fault"),
        (KeyError("CUDA error"), "code at fault"),
    ],
)
def test_an_exception_is_explained_by_its_kind_also_when_wrapped(error, explanation):
    wrapped = ValueError("in a library")
    wrapped.__cause__ = error
    for raised in (error, wrapped):
        failure = explain_exception(raised, "Rank 1", "step 3")
        assert re.search(explanation, str(failure), re.DOTALL)
        assert not isinstance(failure, ContactLost)


def test_a_failed_read_from_another_card_gives_way_to_that_cards_fault():
    error = RuntimeError("CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error")
    assert isinstance(explain_exception(error, "Rank 1", "step 3"), ContactLost)


@pytest.mark.parametrize(
    ("fault", "words", "explanation"),
    [
        ("runtime_error", ILLEGAL_ADDRESS, r"Rank 1 on \S+ had a fault.*illegal memory.*toy_task.py.*plain_kernels"),
        ("failed_collective", ILLEGAL_ADDRESS, rf"Rank 1 on \S+ had a {KERNEL}"),
        ("failed_collective", "Connection reset by peer", "Communication failed.*Check the network"),
    ],
    ids=["in a step", "in a collective", "not CUDA's"],
)
def test_a_cuda_error_is_that_ranks_fault_and_not_the_networks(toy, fault, words, explanation):
    error = final_error(toy.run(2, status=1, faults={fault: {"rank": 1, "from": 2, "words": words}}))
    assert re.match(f"Error: {explanation}", error, re.DOTALL)
    assert ("network" in error) == ("CUDA" not in words)


def test_lack_of_memory_outside_a_step_blames_no_code(toy):
    error = final_error(toy.run(1, status=1, faults={"huge_preparation": {}}))
    assert re.search(HOST_MEMORY, error, re.DOTALL)
    assert "toy_task.py, line" in error
    assert "Traceback" not in error


@pytest.mark.parametrize(
    ("number", "name", "remedy"),
    [
        (signal.SIGABRT, "SIGABRT", "A library aborted.*CUDA error.*CUDA_LAUNCH_BLOCKING=1"),
        (signal.SIGSEGV, "SIGSEGV", "Compiled code crashed"),
        (signal.SIGBUS, "SIGBUS", "Either shared memory is full.*mapped"),
        (signal.SIGILL, "SIGILL", ".*an instruction that this processor lacks"),
        (signal.SIGTERM, "SIGTERM", "The rank was told to end"),
        (40, "signal 40", "Find what sent that signal"),
    ],
)
def test_only_sigkill_suggests_a_lack_of_memory(toy, number, name, remedy):
    messages = toy.run(1, status=1, faults={"signal_in_preparation": {"number": number}})
    assert re.match(rf"Error: Rank 0 on \S+ was killed by {name} .*\nRemedy: {remedy}", final_error(messages))
    assert "out of memory" not in messages
    assert "stack printed above" not in messages or "in prepare" in messages


@pytest.mark.parametrize("status", [0, 3])
def test_a_rank_that_exits_by_itself_is_told_with_its_status(toy, status):
    error = final_error(toy.run(1, status=1, faults={"exit": {"status": status}}))
    assert re.search(rf"exited with status {status} .*\nRemedy: The task or a library ended the process", error)


def test_the_signal_is_awaited_when_the_connection_closes_first():
    watcher = Supervisor(1)
    address, port, token = watcher.contact
    rank = Connection(socket.create_connection((address, port)))
    rank.send(token=token, rank=0)
    rank.close()
    statuses = iter([None] * 4)
    with pytest.raises(RunFailure, match="was killed by SIGABRT"):
        watcher.watch(lambda number: next(statuses, -signal.SIGABRT))
    watcher.close()
