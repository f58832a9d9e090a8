import pytest
from pretend_gpu import BROKEN_TRITON
from small_recognisers import ENCODERS, HEADS, SMALL
from untrained import XVECTOR, recogniser

import descant
from gpu_path.pretended_runs import LAST_STEP, START_UP, train

ONE_CARD, TWO_CARDS = (2,), (3, 1)
TWO_SHAPES = ["batch.seconds=1", "batch.max_shapes=2"]
LAS = [*SMALL, *TWO_SHAPES, "search.beam=2"]
CROPS = ["batch.crop_seconds=0.3", "batch.seconds=0.9", "batch.per_step=2"]
# Each has a recipe in the corpus's folder or a preset, its settings, and the number of its shapes.
FAMILIES = {
    "zipformer": ("zipformer.yaml", TWO_SHAPES, 2),
    "causal-zipformer": ("zipformer.yaml", [*TWO_SHAPES, "model.causal=true", "loss.lattice=regular"], 2),
    "las": ("las-tiny", [*LAS, *ENCODERS["vgg-lstm"], "loss.teacher_forcing=0.5"], 2),
    "deepspeech2": ("las-tiny", [*LAS, *ENCODERS["deepspeech2-gru"], *HEADS["ctc"]], 2),
    "conformer": ("las-tiny", [*LAS, *ENCODERS["conformer"], "model.attention_decoder=transformer"], 2),
    "jasper-with-lstm": ("jasper", [*LAS, "loss.transducer=1", "model.predictor=lstm"], 2),
    "transformer": ("transformer", LAS, 2),
    "whisper": ("las-tiny", [*LAS, "model.encoder=whisper", "model.attention_decoder=whisper", "loss.ctc=0"], 2),
    "own-encoder": ("zipformer.yaml", [*TWO_SHAPES, "model.encoder=own_encoders:Gated", "model.custom.dim=16"], 2),
    "ecapa": ("ecapa.yaml", ["train.exact=false"], 1),
    "xvector": ("xvector", [*XVECTOR, *CROPS], 1),
}
WITHOUT_KERNELS = ("xvector",)
# To save time: they add layers only, and the other families show that one card takes the same path.
ONLY_ON_TWO_CARDS = ("jasper-with-lstm", "transformer", "whisper", "xvector")


def train_family(family, corpus, folder, gpus, *more):
    recipe, settings, _ = FAMILIES[family]
    more = [f"augment.noise={corpus / 'noise.jsonl'}", f"augment.rir={corpus / 'room.jsonl'}", *more]
    return train(corpus / recipe if recipe.endswith(".yaml") else recipe, [*settings, *more], corpus, folder, gpus)


def train_from_graphs(family, *arguments):
    run = train_family(family, *arguments)
    assert set(run.start["kernels"].values()) == (set() if family in WITHOUT_KERNELS else {"triton"}), run.messages
    assert (run.start["graphs"], run.start["optimiser_graphs"]) == (FAMILIES[family][2], 1), run.messages
    run.check_fast_path()
    return run


@pytest.mark.parametrize(
    ("family", "gpus"),
    [
        pytest.param(family, gpus, id=f"{family}-{name}")
        for family in FAMILIES
        for name, gpus in {"one-card": ONE_CARD, "two-cards": TWO_CARDS}.items()
        if gpus == TWO_CARDS or family not in ONLY_ON_TWO_CARDS
    ],
)
def test_a_family_trains_from_graphs_validates_and_decodes(family, gpus, corpus, tmp_path):
    run = train_from_graphs(family, corpus, tmp_path, gpus)
    assert "parameters in bf16" in run.messages
    assert list(run.losses) == [1, LAST_STEP]
    assert [line["step"] for line in run.metrics if "dev" in line] == [LAST_STEP]
    assert set(run.per_card("nccl")) == (set(gpus) if len(gpus) > 1 else set())
    assert run.steps_with("timed convolution") == {START_UP}
    # Validation, which is part of the last step, may be the first to use a kernel in float32.
    assert run.steps_with("compilation") - {LAST_STEP} == (set() if family in WITHOUT_KERNELS else {START_UP})
    assert run.used["devices"] == ["cuda:0"]
    on_cpu, audio = descant.load(run.out, device="cpu", trust_task=True), corpus / "dev-0.wav"
    if family in ("ecapa", "xvector"):
        assert run.used["embedding"] == pytest.approx(on_cpu.embed(audio).tolist(), abs=1e-4)
    else:
        assert run.used["text"] == on_cpu.transcribe(audio).text


def test_the_older_zipformer_trains_from_graphs(corpus, tmp_path):
    settings = [*LAS, "batch.max_shapes=1", "model.encoder=zipformer1", "model.causal=true", *HEADS["ctc"][:2]]
    run = train("las-tiny", settings, corpus, tmp_path, ONE_CARD)
    kernels = {name: backend for name, backend in run.start["kernels"].items() if name.startswith("zipformer.")}
    assert kernels == {f"zipformer.{name}": "triton" for name in ("edits", "attention", "depthwise", "residual")}
    run.check_fast_path()


def test_wav2vec2_trains_its_adapters_from_graphs(corpus, tmp_path):
    stored = recogniser(tmp_path / "model", "model.encoder=wav2vec2", *HEADS["ctc"][:2])
    settings = ["batch.seconds=1", "batch.max_shapes=1", "finetune.adapter_rank=2"]
    run = train("wav2vec2", settings, corpus, tmp_path, ONE_CARD, init=stored)
    run.check_fast_path()
    assert run.used["text"] == descant.load(run.out, device="cpu").transcribe(corpus / "dev-0.wav").text


def test_fp16_trains_from_graphs(corpus, tmp_path):
    run = train_from_graphs("zipformer", corpus, tmp_path, ONE_CARD, "train.precision=fp16")
    assert "parameters in fp16" in run.messages
    assert list(run.losses) == [1, LAST_STEP]


def test_an_exact_run_has_the_same_bytes_on_one_card_from_graphs_and_on_two_without(corpus, tmp_path):
    replayed = train_from_graphs("conformer", corpus, tmp_path / "one", ONE_CARD, "train.exact=true")
    eager = train_family("conformer", corpus, tmp_path / "two", TWO_CARDS, "train.exact=true", "train.graphs=false")
    assert not eager.per_card("replay")
    assert replayed.weights == eager.weights


def test_without_triton_the_plain_losses_train_as_the_kernels_would(corpus, tmp_path):
    settings = [*LAS, *ENCODERS["conformer"], *HEADS["transducer"], "loss.ctc=1"]
    usual = train("las-tiny", settings, corpus, tmp_path / "usual")
    plain = train("las-tiny", settings, corpus, tmp_path / "plain", env={BROKEN_TRITON: "1"})
    assert "Triton cannot run" in plain.messages
    assert set(plain.start["kernels"].values()) == {"torch"}
    assert not plain.steps_with("compilation")
    plain.check_fast_path()
    assert plain.losses == pytest.approx(usual.losses, rel=1e-3)


def test_a_language_model_trains_from_graphs(corpus, tmp_path):
    settings = [f"text.tokenizer={recogniser(tmp_path / 'asr')}", "model.dim=16", "batch.max_shapes=2"]
    run = train("lm-lstm", settings, corpus, tmp_path, TWO_CARDS)
    run.check_fast_path()
    (validated,) = [line["dev"] for line in run.metrics if "dev" in line]
    assert descant.load(run.out, device="cpu").evaluate(corpus / "dev.jsonl") == pytest.approx(validated, rel=1e-3)
