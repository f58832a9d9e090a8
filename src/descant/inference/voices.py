"""Enrolled voices and their file."""

import zipfile
import zlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from descant.arguments import checked
from descant.errors import DescantError
from descant.files import write_arrays
from descant.formats import check_format
from descant.messages import list_some
from descant.storage.kinds import VOICES, VOICES_MARK
from descant.storage.outputs import Outputs

FORMAT = 1
MAX_BYTES = 2**30

_ENROL = "Write the file with `descant enrol MODEL FOLDER --out FILE`."


@dataclass(frozen=True, eq=False)
class Voices:
    """Enrolled people, from `TrainedModel.enrol`."""

    names: list[str]
    """The names of the people."""
    voiceprints: np.ndarray
    """One row of length 1 for each name."""
    model: str
    """The checksum of the weights that made the voiceprints."""
    stranger_score: float | None
    """A cosine that few strangers reach with any of these voices. None if only one person is enrolled."""

    def __repr__(self) -> str:
        return f"<Voices of {list_some(self.names, 10)}>"

    @checked
    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write an .npz file. Replacing a file that does not hold voices needs `overwrite`."""
        Outputs(overwrite).check_file(Path(path), VOICES)
        arrays = {
            VOICES_MARK: np.array(FORMAT),
            "model": np.array(self.model),
            "names": np.array(self.names),
            "voiceprints": self.voiceprints.astype(np.float32),
            "stranger_score": np.array(np.nan if self.stranger_score is None else self.stranger_score),
        }
        write_arrays(Path(path), arrays)

    @classmethod
    @checked
    def load(cls, path: str | PathLike[str]) -> "Voices":
        """Read a file that `save` or `descant enrol` wrote."""
        try:
            with zipfile.ZipFile(path) as archive:
                if f"{VOICES_MARK}.npy" not in archive.namelist():
                    raise DescantError(f"{path} does not hold enrolled voices.", _ENROL)
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise DescantError(f"{path} holds more than 1 GiB of voices.", "Enrol fewer people in one file.")
            with np.load(path, allow_pickle=False) as stored:
                check_format(stored[VOICES_MARK].item(), FORMAT, Path(path))
                names, voiceprints = stored["names"], stored["voiceprints"].astype(np.float32)
                model, score = str(stored["model"].item()), float(stored["stranger_score"].item())
            if names.dtype.kind != "U" or voiceprints.ndim != 2 or names.shape != voiceprints.shape[:1]:
                raise ValueError("its names do not match its voiceprints")
            if not voiceprints.size or not np.isfinite(voiceprints).all():
                raise ValueError("its voiceprints are empty or not finite")
        except OSError as error:
            raise DescantError(f"Cannot read the voices in {path}: {error.strerror or error}.", _ENROL) from None
        except (
            *(ValueError, LookupError, TypeError, AttributeError, EOFError, MemoryError, RuntimeError),
            *(zipfile.BadZipFile, zlib.error),
        ) as error:
            raise DescantError(f"{path} is damaged, or is not a file of voices: {error}.", _ENROL) from None
        return cls(names.tolist(), voiceprints, model, None if np.isnan(score) else score)
