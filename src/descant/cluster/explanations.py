"""The causes and remedies of a rank's faults: an exception, a stall, or the end of its process."""

import signal
import traceback

from descant import device_errors
from descant.cluster.wire import ContactLost
from descant.errors import RunFailure

SHOWN_FRAMES = 8
RESUME_REMEDY = "Then repeat the command: the run resumes from its last checkpoint."
KERNEL_REMEDY = (
    "To see which kernel it is, set CUDA_LAUNCH_BLOCKING=1 and train.graphs=false. "
    "train.plain_kernels=all trains without descant's own kernels."
)
HARDWARE_REMEDY = (
    "This points to the hardware: see `nvidia-smi -q` and the Xid lines in `dmesg`. "
    "Have the card reset, or leave it out with --gpus."
)
HOST_MEMORY_REMEDY = "Lower batch.seconds or loader.cache_mb, or give the job more memory."
MODEL_MEMORY_REMEDY = "Check the sizes among the model.* settings, or give the job more memory."
DEVICE_MEMORY_REMEDY = "See in nvidia-smi whether another process holds memory on the card, or lower batch.seconds."
CRASH_REMEDY = (
    "Compiled code crashed; the stack printed above shows which call. If it is one of descant's kernels, "
    "train.plain_kernels=all trains without them. Otherwise reinstall or update the library that it names."
)
SIGNAL_REMEDIES: dict[int, str] = {
    signal.SIGKILL: (
        f"If nobody killed it, the machine probably ran out of memory, and `dmesg` says so. {HOST_MEMORY_REMEDY}"
    ),
    # NCCL's watchdog thread ends the process in this way when it is the first to meet a CUDA error.
    signal.SIGABRT: (
        "A library aborted, and printed its error above. "
        f"If that is a CUDA error, also one that NCCL reports, a kernel failed. {KERNEL_REMEDY}"
    ),
    signal.SIGSEGV: CRASH_REMEDY,
    signal.SIGFPE: CRASH_REMEDY,
    signal.SIGBUS: (
        "Either shared memory is full (`df /dev/shm`; start a container with --shm-size=1g), or a file that is mapped "
        "into memory, such as a cached index or a library, was cut short or its storage went away."
    ),
    signal.SIGILL: (
        "A library or a cached kernel uses an instruction that this processor lacks; the stack printed above shows "
        "which. Install a build that suits the processor, or point NUMBA_CACHE_DIR to an empty folder."
    ),
    signal.SIGTERM: "The rank was told to end by a person, a scheduler's time limit or pre-emption, or a shutdown.",
    signal.SIGHUP: "The rank's terminal was closed. Start long runs under tmux or nohup.",
}
UNKNOWN_ENDING_REMEDY = (
    "The report of torchrun or Slurm gives its signal or exit status, which docs/troubleshooting.md explains, "
    "and its own output may give the reason."
)


def explain_exception(error: Exception, who: str, doing: str) -> RunFailure:
    """For an exception that no part of descant has explained. `who` names the rank and its device."""
    cause: BaseException | None = error
    while cause is not None:
        if device_errors.is_out_of_memory(cause):
            return _lack_of_memory(cause, who, doing)
        if device_errors.is_cuda_error(cause):
            return _device_fault(cause, who, doing)
        cause = cause.__cause__
    return RunFailure(
        f"{who} failed ({doing}) with {type(error).__name__}: {error}\n"
        + "".join(traceback.format_exception(error)).rstrip(),
        "The last lines show the code at fault. Fix that code, then repeat the command to resume.",
    )


def explain_death(status: int | None, who: str, doing: str) -> RunFailure:
    """`status` is negative for a signal, and None if another program started the rank and so alone can know."""
    if status is None:
        ending, remedy = "died", UNKNOWN_ENDING_REMEDY
    elif status >= 0:
        ending = f"exited with status {status}"
        remedy = "The task or a library ended the process itself; what it printed above may say why."
    else:
        names = {known.value: known.name for known in signal.Signals}
        ending = f"was killed by {names.get(-status, f'signal {-status}')}"
        remedy = SIGNAL_REMEDIES.get(-status, "Find what sent that signal: a person, a scheduler or a `ulimit`.")
    return RunFailure(f"{who} {ending} ({doing}).", f"{remedy} {RESUME_REMEDY}")


def stall_remedy(*, in_kernel: bool, waits_for_others: bool) -> str:
    if not in_kernel:
        return f"Check that rank's machine, device and storage, or raise train.stall_seconds. {RESUME_REMEDY}"
    others = " The kernel may be another rank's, or NCCL's: see NCCL_DEBUG=INFO." if waits_for_others else ""
    return (
        f"A kernel seems to hang on the device.{others} {KERNEL_REMEDY} If it still hangs, look for the card in "
        f"nvidia-smi and for Xid lines in `dmesg`. If the work is only slow, raise train.stall_seconds. {RESUME_REMEDY}"
    )


def _lack_of_memory(error: BaseException, who: str, doing: str) -> RunFailure:
    on_host = device_errors.is_out_of_host_memory(error)
    asker = "".join(f"\nThe memory was requested in {f.filename}, line {f.lineno}." for f in _frames(error)[-1:])
    remedy = HOST_MEMORY_REMEDY if on_host else DEVICE_MEMORY_REMEDY
    return RunFailure(
        f"{who} ran out of memory on {'the host' if on_host else 'its device'} ({doing}): {_words(error)}{asker}",
        MODEL_MEMORY_REMEDY if on_host and doing == "building the model" else remedy,
    )


def _device_fault(error: BaseException, who: str, doing: str) -> RunFailure:
    problem = f"{who} had a fault in its device or in a kernel ({doing}): {_words(error)}"
    if device_errors.is_hardware_fault(error):
        return RunFailure(problem, f"{HARDWARE_REMEDY} {RESUME_REMEDY}")
    if device_errors.may_follow_from_another_device(error):
        return ContactLost(problem, f"{HARDWARE_REMEDY} NCCL_P2P_DISABLE=1 avoids direct copies. {RESUME_REMEDY}")
    stack = "".join(traceback.format_list(_frames(error)[-SHOWN_FRAMES:])).rstrip()
    return RunFailure(
        f"{problem}\nCUDA reports faults late, so an earlier kernel may be the cause. It was noticed here:\n{stack}",
        f"{KERNEL_REMEDY} If the fault stays with one card, look for Xid lines in `dmesg`. {RESUME_REMEDY}",
    )


def _frames(error: BaseException) -> traceback.StackSummary:
    return traceback.extract_tb(error.__traceback__)


def _words(error: BaseException) -> str:
    """The first line, and what NCCL puts last. In between, torch gives general advice."""
    first = next(iter(str(error).strip().splitlines()), type(error).__name__)
    last = str(error).partition("Last error:")[2].strip().splitlines()[:1]
    return " ".join([first, *last])
