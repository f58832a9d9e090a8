"""How a transcript is searched for."""

from typing import Literal, get_args

from pydantic import Field

from descant.search.chunks import ChunkSettings
from descant.settings import unused_unless

HeadName = Literal["transducer", "attention", "ctc"]
HEAD_NAMES: tuple[HeadName, ...] = get_args(HeadName)


class SearchSettings(ChunkSettings):
    head: Literal[HeadName, "auto"] = "auto"
    """The head that decodes; `auto` is the first that the model has of transducer, attention and CTC."""
    method: Literal["greedy", "beam"] = "beam"
    """Take the best token each time, or keep several hypotheses."""
    beam: int = Field(4, ge=1, le=256)
    """Number of hypotheses that the beam search keeps."""
    blank_penalty: float = Field(0.0, ge=-100, le=100)
    """Subtracted from the logit of the transducer's blank; raise it if words go missing."""
    ctc_prefixes: bool = False
    """With `method=beam`, search a CTC head by prefixes; otherwise it is decoded greedily."""
    ctc_weight: float = Field(0.3, ge=0, le=1)
    """Share of the CTC head, if there is one, in the scores of the attention head's search."""
    length_norm: float = Field(1.0, ge=0, le=2)
    """That search divides a score by this power of the number of tokens; raise it if transcripts end early."""
    max_length: float = Field(1.0, gt=0, le=1)
    """That search ends a hypothesis at this many tokens for each of the encoder's frames."""
    language: str | None = None
    """The language that Whisper's decoder is told, or `auto` to detect it; by default `model.whisper.language`."""
    suppress_tokens: bool = True
    """Whisper's decoder writes no signs for sounds or speakers, such as ( and ♪, and no empty transcript."""
    nbest: int | None = Field(None, ge=1, le=128)
    """Also give up to this many different transcripts, with their scores."""
    hot_word_weight: float = Field(2.0, ge=0, le=100)
    """How strongly a hot word is favoured, unless it has a weight of its own; 0 switches all hot words off."""
    lm_weight: float | None = Field(None, ge=0, le=100)
    """The factor on the language model's scores. Unset: one that suits the head and the kind of model."""
    lm_bonus: float | None = Field(None, ge=-100, le=100)
    """Added to the language model's log-probability of each word or token; raise it if words go missing."""
    lm_units: Literal["auto", "words", "tokens"] = "auto"
    """What the symbols of an ARPA file are; `auto` compares them with the recogniser's tokens."""
    lodr_weight: float = Field(0.5, ge=0, le=2)
    """The factor on the n-gram that LODR subtracts, as a fraction of `search.lm_weight`."""
    rescore: bool = False
    """Search without the language model, and use it only to rank the finished hypotheses."""

    def fields_not_in_use(self) -> dict[str, str]:
        return unused_unless(self.method == "beam", ["beam"], "it applies with search.method=beam")

    @property
    def width(self) -> int:
        """Hypotheses for each utterance."""
        return 1 if self.method == "greedy" else self.beam
