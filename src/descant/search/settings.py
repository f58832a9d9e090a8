"""How a transcript is searched for."""

from typing import Literal, get_args

from pydantic import Field

from descant.search.chunks import ChunkSettings
from descant.settings import unused_unless

HeadName = Literal["transducer", "attention", "ctc"]
HEAD_NAMES: tuple[HeadName, ...] = get_args(HeadName)


class SearchSettings(ChunkSettings):
    head: Literal[HeadName, "auto"] = "auto"
    """The head that decodes. `auto` takes the transducer if the model has one, then attention, then CTC."""
    method: Literal["greedy", "beam"] = "beam"
    """Greedy search or beam search."""
    beam: int = Field(4, ge=1, le=256)
    """Number of hypotheses that the beam search keeps."""
    blank_penalty: float = Field(0.0, ge=-100, le=100)
    """Subtracted from the logit of the transducer's blank; raise it if words go missing."""
    ctc_prefixes: bool = False
    """With `search.method=beam`, decode a CTC head by prefix beam search. Otherwise a CTC head is decoded greedily."""
    ctc_weight: float = Field(0.3, ge=0, le=1)
    """Weight of the CTC scores in joint CTC/attention decoding, if the model has a CTC head."""
    length_norm: float = Field(1.0, ge=0, le=2)
    """Attention decoding divides a score by the number of tokens to this power. Raise it if transcripts end early."""
    max_length: float = Field(1.0, gt=0, le=1)
    """Maximum length of a hypothesis in attention decoding, in tokens per encoder frame."""
    language: str | None = None
    """The language of the speech for Whisper, or `auto` to detect the language. Default: `model.whisper.language`."""
    suppress_tokens: bool = True
    """Stop Whisper from writing non-speech signs, such as ( and ♪, and empty transcripts."""
    nbest: int | None = Field(None, ge=1, le=128)
    """Also give up to this many different transcripts, with their scores."""
    hot_word_weight: float = Field(2.0, ge=0, le=100)
    """How strongly a hot word is favoured, unless it has a weight of its own; 0 switches all hot words off."""
    lm_weight: float | None = Field(None, ge=0, le=100)
    """Weight of the language model's scores. Default: a weight that suits the head and the kind of language model."""
    lm_bonus: float | None = Field(None, ge=-100, le=100)
    """Added to the language model's log-probability of each word or token; raise it if words go missing."""
    lm_units: Literal["auto", "words", "tokens"] = "auto"
    """Whether an ARPA file holds words or tokens. `auto` decides by comparing the file with the recogniser's tokens."""
    lodr_weight: float = Field(0.5, ge=0, le=2)
    """Weight of the n-gram model that LODR subtracts, as a fraction of `search.lm_weight`."""
    rescore: bool = False
    """Search without the language model, and use it only to rank the finished hypotheses."""

    def fields_not_in_use(self) -> dict[str, str]:
        return unused_unless(self.method == "beam", ["beam"], "it applies with search.method=beam")

    @property
    def width(self) -> int:
        """Hypotheses for each utterance."""
        return 1 if self.method == "greedy" else self.beam
