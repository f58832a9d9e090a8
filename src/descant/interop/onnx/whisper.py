"""Whisper as the two graphs that sherpa-onnx's `from_whisper` runs, on one utterance at a time.

Its ids are descant's, followed by one for each row of the decoder's prompts.
Shapes: L decoder layers, H heads, F features, T frames, U tokens, D channels.
"""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from descant.errors import DescantError
from descant.features.whisper_mel import SAMPLE_RATE
from descant.interop.onnx.checks import Comparison, compare_searches
from descant.interop.onnx.graphs import Graph, Runner
from descant.interop.onnx.heads import Searched
from descant.models.encoders.whisper import CONTROLS, DETECT, FRAME_RATE, STRIDE, Whisper, with_silence
from descant.models.heads.attention.head import AttentionHead
from descant.models.heads.attention.whisper import NO_TIMESTAMPS, START, TRANSCRIBE, TRANSLATE, WhisperDecoder
from descant.search.attention import attention_search
from descant.tasks.recognition import Recognition
from descant.text.normalise import WORD_START
from descant.text.units import BLANK_ID, SOS_EOS_ID

MAX_FILE_BYTES = 2**31
"""Protobuf's limit."""
BARRED = -1e4
SHERPA_SECONDS, SHERPA_TAIL_FRAMES = 29.5, 1000


class WhisperExport:
    def __init__(self, task: Recognition) -> None:
        decoder = cast(AttentionHead, task.model.heads["attention"]).decoder
        self._task, self._settings, self._classes = task, task.settings.model.whisper, len(task.tokenizer)
        self._encoder = cast(Whisper, task.encoder)
        self._decoder = cast(WhisperDecoder, decoder).for_search(task.settings.search)
        self._barred = self._decoder.barred & self._decoder.suppresses | (torch.arange(self._classes) == BLANK_ID)
        self._languages = {code: self._classes + n for n, code in enumerate(self._settings.languages, len(CONTROLS))}

    def graphs(self) -> dict[str, Graph]:
        """By file name."""
        self._refuse_if_too_large()
        settings, model = self._settings, self._task.model
        mel = torch.ones(1, self._encoder.feature_dim, 101)
        with torch.no_grad():
            crosses = dict(zip(("n_layer_cross_k", "n_layer_cross_v"), self._encode(mel), strict=True))
        caches = ("n_layer_self_k_cache", "n_layer_self_v_cache")
        inputs = {
            "tokens": (torch.zeros(1, 3, dtype=torch.int64), {1: "U"}),
            **{f"in_{name}": (self._empty_cache(), {2: "U_before"}) for name in caches},
            **{name: (example, {}) for name, example in crosses.items()},
            "offset": (torch.tensor([2]), {}),
        }
        outputs = {"logits": {1: "U"}, **{f"out_{name}": {2: "U_after"} for name in caches}}
        start, first_language = self._classes + START, list(self._languages.values())[:1]
        metadata = {
            "model_type": "whisper",
            "n_mels": self._encoder.feature_dim,
            "n_text_layer": settings.decoder_layers,
            "n_text_ctx": settings.decoder_positions,
            "n_text_state": settings.dim,
            "n_vocab": self._classes + len(self._decoder.prompts),
            "sot": start,
            "sot_sequence": _listed(
                [start, *first_language, self._classes + TRANSCRIBE] if first_language else [start]
            ),
            "eot": SOS_EOS_ID,
            "translate": self._classes + TRANSLATE,
            "transcribe": self._classes + TRANSCRIBE,
            "no_timestamps": self._classes + NO_TIMESTAMPS,
            "is_multilingual": int(bool(self._languages)),
            "all_language_tokens": _listed(list(self._languages.values())),
            "all_language_codes": _listed(list(self._languages)),
            # sherpa-onnx asks for these two, and its search does not use them.
            "blank_id": BLANK_ID,
            "no_speech": BLANK_ID,
        }
        return {
            "encoder": Graph(model, self._encode, {"mel": (mel, {2: "T"})}, {name: {} for name in crosses}, metadata),
            "decoder": Graph(model, self._decode, inputs, outputs),
        }

    def write_tokens(self, path: Path) -> None:
        """The bytes of each token in base64. sherpa-onnx prints nothing for a token that is not listed."""
        spellings = (each.replace(WORD_START.encode(), b" ") for each in self._task.tokenizer.spellings)
        path.write_bytes(b"".join(b"%b %d\n" % (b64encode(each), n) for n, each in enumerate(spellings) if each))

    def sherpa_call(self) -> str:
        language = self._decoder.language if self._languages else "en"
        return f'OfflineRecognizer.from_whisper(..., language="{"" if language == DETECT else language}")'

    def difference(self) -> str:
        seconds = min(SHERPA_SECONDS, self._settings.window_frames / FRAME_RATE)
        return (
            f"sherpa-onnx decodes only the first {seconds:g} s of a recording, and by default writes at most 6 tokens "
            "a second. Its frames lie 5 ms later than Whisper's, which can change a doubtful word."
        )

    @torch.no_grad()
    def compare(self, paths: Sequence[Path], waveforms: Sequence[np.ndarray]) -> list[Comparison]:
        encoder, decoder = map(Runner, paths)
        window = self._settings.window_frames * SAMPLE_RATE // FRAME_RATE
        return [self._compare(encoder, decoder, torch.from_numpy(each[:window])[None]) for each in waveforms]

    def _compare(self, encoder: Runner, decoder: Runner, audio: Tensor) -> Comparison:
        """Both follow the model's tokens, so that one different choice does not make all that follows differ."""
        features, lengths = self._encoder.features(audio, torch.tensor([audio.shape[1]]))
        encoded, frames = self._task.encode(features, lengths)
        greedy = self._task.settings.search.model_copy(update={"method": "greedy"})
        (best,) = attention_search(self._decoder, encoded, frames, greedy)
        tokens = torch.tensor([best.tokens], dtype=torch.int64)
        own = self._decoder.follow(tokens, self._decoder.remember(encoded, frames)).logits[0]
        crosses = encoder(functional.pad(features.mT, (0, SHERPA_TAIL_FRAMES)).contiguous())
        caches, done, steps = [self._empty_cache()] * 2, 0, []
        for read in (self._prompt(decoder, crosses), *([token] for token in best.tokens)):
            logits, *caches = decoder(torch.tensor([read]), *caches, *crosses, torch.tensor([done]))
            done += len(read)
            steps.append(logits[0, -1, : self._classes])

        def searched(logits: Tensor) -> Searched:
            allowed = ~self._barred[(torch.arange(len(logits)) > 0).long()]
            return Searched(logits.where(allowed, BARRED).argmax(1).tolist(), logits[:, allowed.all(0)])

        return compare_searches(self._task, searched(torch.stack(steps)), searched(own))

    def _prompt(self, decoder: Runner, crosses: list[Tensor]) -> list[int]:
        start, last = self._classes + START, self._classes + NO_TIMESTAMPS
        if not self._languages:
            return [start, last]
        if (language := self._languages.get(self._decoder.language)) is None:
            logits = decoder(torch.tensor([[start]]), *[self._empty_cache()] * 2, *crosses, torch.tensor([0]))[0]
            language = max(self._languages.values(), key=lambda token: logits[0, 0, token].item())
        return [start, language, self._classes + TRANSCRIBE, last]

    def _encode(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        """(1, F, T) to the keys and the values (L, H, T', D / H) of the window.

        sherpa-onnx appends some frames of zeros. The graph puts Whisper's own silence in their place.
        """
        features = mel.mT
        lengths = ((features.abs().sum(2) > 0) * torch.arange(1, features.shape[1] + 1)).amax(1)
        encoded = self._encoder.hear(with_silence(features, lengths, STRIDE * self._settings.window_frames))
        keys, values = zip(*self._decoder.keys_and_values(encoded), strict=True)
        return torch.cat(keys), torch.cat(values)

    def _decode(
        self, tokens: Tensor, past_keys: Tensor, past_values: Tensor, keys: Tensor, values: Tensor, offset: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The caches (L, 1, ·, D) come back only as long as they are filled. The logits rule out what is barred."""
        decoder, layers = self._decoder, range(self._settings.decoder_layers)
        table = torch.cat([decoder.embedding.weight, decoder.prompts])
        state = [cache[layer, :, : offset[0]] for layer in layers for cache in (past_keys, past_values)]
        frames = [(keys[layer : layer + 1], values[layer : layer + 1]) for layer in layers]
        x, _, state = decoder.read(functional.embedding(tokens, table), frames, state)
        # At the first place the language is detected, among the prompts. Everywhere else those are barred.
        barred = functional.pad(functional.pad(self._barred, (0, len(decoder.prompts)), value=True), (0, 0, 1, 0))
        places = offset + torch.arange(tokens.shape[1])
        penalties = (BARRED * barred)[(places > 0).long() + (places >= decoder.prompt_length).long()]
        return x @ table.T + penalties, torch.stack(state[::2]), torch.stack(state[1::2])

    def _empty_cache(self) -> Tensor:
        return torch.zeros(self._settings.decoder_layers, 1, self._settings.decoder_positions, self._settings.dim)

    def _refuse_if_too_large(self) -> None:
        """The encoder's file has the decoder's projections of the frames, and the decoder's the embedding twice."""
        of_frames = [
            p for name, p in self._decoder.named_parameters() if ".cross.key." in name or ".cross.value." in name
        ]
        moved = sum(each.nbytes for each in of_frames)
        sizes = {
            "encoder": sum(each.nbytes for each in self._encoder.parameters()) + moved,
            "decoder": sum(each.nbytes for each in (*self._decoder.parameters(), self._decoder.embedding.weight))
            - moved,
        }
        for name, size in sizes.items():
            if size >= MAX_FILE_BYTES:
                raise DescantError(
                    f"This Whisper's {name} takes {size / 2**30:.1f} GiB, and one ONNX file holds at most 2 GiB.",
                    "Export a model up to the size of Whisper medium.",
                )


def _listed(values: Sequence[object]) -> str:
    return ",".join(map(str, values))
