"""Reading PyTorch checkpoints without running code from them.

A pickle names the classes and functions that rebuild its objects. None of those is imported here: tensors and
dictionaries are rebuilt by this module, and every other name stands for an inert `Placeholder`.
"""

import math
import pickle
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch
from torch import Tensor

from descant.errors import DescantError

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# Tensors may take this many times the file's size, plus a margin for small files. torch.save does not compress.
MAX_EXPANSION, MARGIN_BYTES = 16, 1 << 24

_DTYPE_OF_STORAGE = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "UntypedStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}
# Safety does not rest on these lists. They only let us warn of a file that would do harm in another loader.
_COMMAND_MODULES = {"os", "posix", "nt", "subprocess", "sys", "shutil", "socket", "runpy", "importlib", "pty"}
_COMMAND_BUILTINS = {"eval", "exec", "compile", "open", "__import__"}
_DOWNLOAD_AGAIN = "Download or copy it again, and compare its size with the original's."


class Placeholder:
    """Stands for an object of a class that was not imported. It takes whatever it is given, and keeps nothing."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = __init__

    def __call__(self, *arguments: Any) -> "Placeholder":
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class _Dictionary(dict):
    def __setstate__(self, state: Any) -> None:
        """A state dict carries its modules' versions as an attribute."""


class _Unpickler(pickle.Unpickler):
    """Tensors are views of `storages`, which are empty until the caller fills them."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="utf-8", errors="replace")
        self.path, self.storages = path, dict[str, Tensor]()
        self._bytes_left = self._limit = MAX_EXPANSION * path.stat().st_size + MARGIN_BYTES

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package in _COMMAND_MODULES or (package in ("builtins", "__builtin__") and name in _COMMAND_BUILTINS):
            raise DescantError(
                f"{self.path} asks to run {f'{module}.{name}'[:80]!r}, which no checkpoint needs. Nothing was run.",
                "Do not open it with torch.load. Get the checkpoint from a source that you trust.",
            )
        if package == "torch" and name in _DTYPE_OF_STORAGE:
            return _DTYPE_OF_STORAGE[name]
        # The file can set attributes on what it is handed, so it gets objects of its own.
        match module, name:
            case "collections", "OrderedDict":
                return partial(_Dictionary)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return partial(self._view)
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
        return type(f"{module}.{name}"[:80], (Placeholder,), {})

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] == "module":  # The legacy format records the source of a pickled network's class.
            return reference[1]
        _, dtype, key, _device, count, *_ = reference
        if key not in self.storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise ValueError("its tensors are far larger than the file")
            self.storages[key] = torch.empty(count, dtype=dtype)
        return self.storages[key]

    def _view(self, storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Tensor:
        if math.prod(shape) > self._limit:
            raise ValueError("a tensor is far larger than the file")
        return storage.as_strided(shape, strides, offset)


def read_checkpoint(path: Path) -> dict[Any, Any]:
    """What `torch.save` or safetensors wrote, with all tensors on the CPU and a Placeholder for each foreign object."""
    try:
        with path.open("rb") as file:
            content = _read(file, path)
    except DescantError:
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise DescantError(f"Cannot read {path}: {error.strerror}.", "Give the path of a checkpoint file.") from None
    except Exception as error:  # A damaged pickle can raise anything.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise DescantError(f"{path} is damaged or cut short ({cause}).", _DOWNLOAD_AGAIN) from None
    if not isinstance(content, dict):
        raise DescantError(
            f"{path} holds a {type(content).__name__} object, not a dictionary of tensors.",
            "Save the network's state_dict() instead, where its code is installed.",
        )
    return dict(content)


def _read(file: IO[bytes], path: Path) -> Any:
    head = file.read(64)
    file.seek(0)
    if head.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as archive:
            return _read_archive(archive, path)
    if LEGACY_MAGIC.to_bytes(10, "little") in head:
        return _read_legacy(file, path)
    if head[8:9] == b"{":
        return safetensors.torch.load(file.read())
    if head.startswith(b"version https://git-lfs"):
        raise DescantError(
            f"{path} is a Git LFS pointer, not the checkpoint itself.", "Run `git lfs pull` in its repository."
        )
    if not head:
        raise DescantError(f"{path} is empty.", _DOWNLOAD_AGAIN)
    raise DescantError(
        f"{path} is not a PyTorch checkpoint or a safetensors file: it begins with {head[:16]!r}.",
        "Give the file that training saved, such as pretrained.pt. ONNX files and web pages cannot be imported.",
    )


def _read_archive(archive: zipfile.ZipFile, path: Path) -> Any:
    names = set(archive.namelist())
    folder = archive.namelist()[0].partition("/")[0]
    if f"{folder}/constants.pkl" in names:
        raise DescantError(
            f"{path} is a TorchScript program, which holds code and so is not loaded.",
            "Give the checkpoint that it was exported from, such as pretrained.pt or epoch-N.pt.",
        )
    if f"{folder}/data.pkl" not in names:
        raise DescantError(f"{path} is a zip archive, but not a checkpoint.", "Unpack it, and give the file inside.")
    if f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") != b"little":
        raise DescantError(f"{path} was saved on a big-endian machine.", "Save it there as safetensors.")
    with archive.open(f"{folder}/data.pkl") as pickled:
        unpickler = _Unpickler(pickled, path)
        content = unpickler.load()
    for key, storage in unpickler.storages.items():
        with archive.open(f"{folder}/data/{key}") as data:
            _fill(storage, data)
    return content


def _read_legacy(file: IO[bytes], path: Path) -> Any:
    """The format before torch 1.6: five pickles, then each storage's length and bytes."""
    for _ in "magic number", "version", "system":
        _Unpickler(file, path).load()
    unpickler = _Unpickler(file, path)
    content = unpickler.load()
    keys = _Unpickler(file, path).load()
    if sorted(keys) != sorted(unpickler.storages):
        raise ValueError("it lacks the values of some tensors")
    for key in keys:
        file.read(8)
        _fill(unpickler.storages[key], file)
    return content


def _fill(storage: Tensor, file: Any) -> None:
    if file.readinto(storage.view(torch.uint8).numpy()) != storage.nbytes:
        raise EOFError("it ends within a tensor")
