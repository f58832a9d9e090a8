"""What is checked, in which order, and for how long at most."""

import os
import sys
from pathlib import Path

from gpu_checks.runner import Check, Round

STAGE_SECONDS = 540
# It fills the card, and so would fail whatever ran beside it.
OUT_OF_MEMORY = "tests/training/startup/test_memory.py"
# These choose Triton's interpreter when there is no GPU, and so have no mark.
KERNEL_TESTS = (
    "tests/kernels tests/rnnt tests/models/encoders/test_zipformer_speed.py tests/training/optim/test_scaled_adam.py "
    "tests/tasks/test_speaker_non_finite.py"
)
# Each training would otherwise take a thread for every core.
BESIDE_OTHERS = "train.threads=2"
SHORT = "train.max_steps=30 train.log_every=5 train.validate_every=15 batch.seconds=60 batch.max_shapes=3 --scored 16"
SHORTEST = "train.max_steps=2 train.threads=1 batch.seconds=8 batch.per_step=1 batch.max_shapes=1 --scored 7"
SMALL_ZIPFORMER = "model.layers=[1,1,1,1,1,1] " + " ".join(
    f"model.{name}=[32,32,32,32,32,32]" for name in ("dims", "unmasked_dims", "feedforward_dims")
)
SMALL_RECURRENT = "model.recurrent.dim=16 model.speller.dim=32"
SMALL_ECAPA = "model.channels=[16,16,16,16,48] batch.seconds=6"
SMALL_XVECTOR = "model.xvector.channels=[16,16,16,16,48] batch.seconds=6"
SMALL_RESNET = "model.resnet.channels=[4,4,4,4] model.resnet.blocks=[1,1,1,1] batch.seconds=6"
SMALL_STEP = "zipformer-tiny batch.seconds=16 --batches 1"
# The preset's amount of audio in a quarter of its micro-batches, since the plain path's time goes into launching them.
LEARNING = "model.balancers=true model.whiten=true batch.per_step=1 batch.seconds=80 train.max_steps=1500"


def stages(out: Path, rehearsal: bool) -> dict[str, list[Round]]:
    """A rehearsal runs the same commands, with further words that shrink them."""

    def python(words: str, shrinking: str = "") -> list[str]:
        return [sys.executable, *words.split(), *(shrinking.split() if rehearsal else ())]

    def script(words: str, shrinking: str = "") -> list[str]:
        return python(f"benchmarks/{words} --device {'cpu' if rehearsal else 'cuda'}", shrinking)

    def training(words: str, shrinking: str) -> list[str]:
        return script(f"train_and_score.py {words} {BESIDE_OTHERS} {SHORT}", f"{SHORTEST} {shrinking}")

    def pytest(marks: str, words: str, workers: int, shrinking: str = "") -> list[str]:
        workers = min(workers, 1 if rehearsal else os.cpu_count() or 1)
        return [*python(f"-m pytest -v -p no:cacheprovider --tb=short -n {workers} {words}", shrinking), "-m", marks]

    zipformers = [
        training(f"zipformer-m text.units=char model.causal={causal}", SMALL_ZIPFORMER) for causal in ("false", "true")
    ]
    small_step, small_speed = f"{SMALL_STEP} --passes 1", f"{SMALL_STEP} --utterances 40 --steps 4"
    return {
        "1": [
            [
                Check("zipformer", 330, zipformers),
                Check("conformer", 330, [training("conformer", "model.conformer.layers=1")]),
                Check("las", 330, [training("las", SMALL_RECURRENT)]),
                Check("deepspeech2", 330, [training("deepspeech2", SMALL_RECURRENT)]),
                Check("ecapa", 330, [training("ecapa", SMALL_ECAPA)]),
                Check("tests", 330, [pytest("gpu", f"--dist worksteal --ignore {OUT_OF_MEMORY}", 10)]),
            ],
            [Check("step", 240, [script("fast_step.py step --targets", small_step)])],
        ],
        "2": [
            [Check("transducer", 150, [script("transducer.py --passes 3", "--batches 1 --passes 1")])],
            [Check("speaker", 120, [script("fast_step.py speaker", f"{SMALL_ECAPA} --passes 1")])],
            [Check("doctor", 180, [[*script("fast_step.py doctor"), "--out", str(out / "doctor.json")]])],
            [Check("train", 400, [script("train.py speed --steps 120", small_speed)])],
        ],
        "3": [
            [
                Check(
                    "an4", 420, [script(f"train_and_score.py zipformer-tiny {BESIDE_OTHERS} --max-wer 10", SHORTEST)]
                ),
                Check("learning", 420, [script(f"train.py learning {BESIDE_OTHERS} {LEARNING}", SHORTEST)]),
                Check("kernels", 420, [pytest("not gpu", KERNEL_TESTS, 8, "-k test_stored_ranges")]),
                Check("xvector", 420, [training("xvector --no-kernels", SMALL_XVECTOR)]),
                Check("resnet", 420, [training("resnet --no-kernels", SMALL_RESNET)]),
            ],
            [Check("step_exact", 150, [script("fast_step.py step train.exact=true", small_step)])],
            [Check("out_of_memory", 120, [pytest("gpu", OUT_OF_MEMORY, 0)])],
        ],
    }
