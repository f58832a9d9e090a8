import logging
import os
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from runs import ECAPA_RECIPE, TOY_RECIPE, ZIPFORMER_RECIPE, Job, write_corpus

# A machine that is borrowed for its GPU may well lack these.
OPTIONAL_PACKAGES = {
    *("av", "espeakng_loader", "hypothesis", "jiwer", "kaldi_native_fbank", "lhotse", "matplotlib"),
    *("onnx", "onnxruntime", "sherpa_onnx", "transformers", "huggingface_hub", "scipy"),
}

with suppress(ModuleNotFoundError):
    from hypothesis import settings

    settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
    settings.load_profile("quick")

# Tests run side by side, one to a core.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference values and real speech, which is not part of the repository."""
    folder = Path(os.environ.get("DESCANT_SHARED", Path(__file__).parents[2] / "shared")).resolve()
    if not (folder / "reference").is_dir():
        reason = f"no reference data in {folder}; set DESCANT_SHARED"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DESCANT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def logging_as_it_was():
    """A command that runs in this process sets up logging for good, which would change what later tests capture."""
    logger = logging.getLogger("descant")
    level, handlers = logger.level, list(logger.handlers)
    yield
    logger.setLevel(level)
    logger.handlers = handlers


class ModuleForGpu(pytest.Module):
    """Is skipped if it needs an optional package that is absent; with CI set, only if no GPU test is lost by that."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            missing = error.__cause__.name if isinstance(error.__cause__, ModuleNotFoundError) else None
            if missing not in OPTIONAL_PACKAGES or (os.environ.get("CI") and "mark.gpu" in self.path.read_text()):
                raise
            pytest.skip(f"{self.path.name} needs {missing}")


def pytest_pycollect_makemodule(module_path, parent):
    return ModuleForGpu.from_parent(parent, path=module_path) if parent.config.option.markexpr == "gpu" else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """A folder with train, dev, noise and room manifests, and three recipes that use them."""
    folder = tmp_path_factory.mktemp("tones")
    write_corpus(folder, "train", 60)
    write_corpus(folder, "dev", 7, seed=1)
    noise, rooms = write_corpus(folder, "noise", 2, seed=2), write_corpus(folder, "room", 2, (0.01, 0.02), seed=3)
    for name, recipe in {"toy": TOY_RECIPE, "zipformer": ZIPFORMER_RECIPE, "ecapa": ECAPA_RECIPE}.items():
        (folder / f"{name}-clean.yaml").write_text(recipe)
        (folder / f"{name}.yaml").write_text(f"extends: {name}-clean.yaml\naugment: {{noise: {noise}, rir: {rooms}}}")
    return folder


def tone_job(tones, recipe, out):
    return Job(tones / f"{recipe}.yaml", tones / "train.jsonl", out / "run", tones / "dev.jsonl")


@pytest.fixture
def toy(tones, tmp_path):
    return tone_job(tones, "toy", tmp_path)


@pytest.fixture
def zipformer(tones, tmp_path):
    return tone_job(tones, "zipformer", tmp_path)


@pytest.fixture
def ecapa(tones, tmp_path):
    return tone_job(tones, "ecapa", tmp_path)


@pytest.fixture(scope="session")
def undisturbed_ecapa(tones, tmp_path_factory, private_cache):
    job = tone_job(tones, "ecapa", tmp_path_factory.mktemp("ecapa"))
    job.run(1)
    return job


@pytest.fixture(scope="session")
def undisturbed_toy(tones, tmp_path_factory, private_cache):
    job = tone_job(tones, "toy", tmp_path_factory.mktemp("toy"))
    job.run(1)
    return job


@pytest.fixture(scope="session")
def undisturbed_zipformer(tones, tmp_path_factory, private_cache):
    job = tone_job(tones, "zipformer", tmp_path_factory.mktemp("zipformer"))
    job.run(1, "train.exact=true")
    return job
