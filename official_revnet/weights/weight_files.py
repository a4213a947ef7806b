"""Reads a safetensors file from the Hugging Face Hub, or from a local folder or file.

What the Hub's cache already holds is used without asking the Hub again.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import huggingface_hub
import ml_dtypes  # noqa: F401 (It teaches NumPy bfloat16.)
import numpy as np
import safetensors
from huggingface_hub import errors as hub_errors
from tqdm import tqdm

from official_revnet.errors import InputError

_WEIGHTS = "model.safetensors"
_PICKLE_SUFFIXES = (".bin", ".ckpt", ".pkl", ".pt", ".pth", ".tar")
# The Hub's downloader for large files, hf_xet, raises RuntimeError.
_DOWNLOAD_ERRORS = (OSError, RuntimeError, hub_errors.HTTPError, hub_errors.SafetensorsParsingError)
_CONVERT = (
    "A pickle is never opened, since it can run code. Convert it in PyTorch: "
    "safetensors.torch.save_file(state_dict, 'model.safetensors')."
)


class WeightFile:
    """The weights that `source` names. Nothing is read until a method is called.

    Args:
      revision: A commit, branch or tag on the Hub. For a local file, what `read` returned for it.
    """

    def __init__(self, source: str, revision: str | None = None) -> None:
        self._source, self._revision = source, revision
        self._local = _local_file(source)

    def description(self, name: str) -> dict[str, Any]:
        """Returns the JSON file `name` that is published with the weights, or {} if there is none.

        Raises an error where the Hub cannot be asked, since the file may then exist.
        """
        path = self._local.with_name(name) if self._local else None
        if path is None and not self._is_known_missing(name):
            with self._explained(), contextlib.suppress(hub_errors.RemoteEntryNotFoundError):
                path = self._fetch(name)
        try:
            return dict(json.loads(path.read_bytes())) if path and path.exists() else {}
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{path} is damaged ({error}). Download it again, or if it does not describe the "
                "weights, move them to a folder of their own."
            ) from error

    @property
    def is_local(self) -> bool:
        return self._local is not None

    @property
    def names(self) -> list[str]:
        """What the weights are called: their name on the Hub, or their file's and its folder's."""
        if self._local is None:
            return [self._source]
        return [self._local.name, self._local.absolute().parent.name]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns each tensor's shape. From the Hub, this downloads the file's header only."""
        with self._explained():
            if path := self._local or self._cached(_WEIGHTS):
                with _opened(path) as file:
                    return {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
            header = huggingface_hub.parse_safetensors_file_metadata(
                self._source, _WEIGHTS, revision=self._revision
            )
            return {key: tuple(each.shape) for key, each in header.tensors.items()}

    def read(self, bar: TextIO | None = None) -> tuple[dict[str, np.ndarray], str]:
        """Returns the tensors and their revision. A download shows its progress on `bar`."""
        with self._explained():
            path = self._local or self._fetch(_WEIGHTS, **_progress_on(bar))
            with _opened(path) as file:
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        return tensors, self._checksum(path) if self._local else path.parent.name

    def _checksum(self, path: Path) -> str:
        with path.open("rb") as file:
            checksum = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        if self._revision not in (None, checksum):
            raise InputError(
                f"{path} has the revision {checksum}, not {self._revision}. Give that file, or "
                "remove `revision`."
            )
        return checksum

    def _cached(self, name: str) -> Path | None:
        found = huggingface_hub.try_to_load_from_cache(self._source, name, revision=self._revision)
        return Path(found) if isinstance(found, str) else None

    def _is_known_missing(self, name: str) -> bool:
        """Returns whether the cache has noted that the Hub lacks the file."""
        with self._explained():
            found = huggingface_hub.try_to_load_from_cache(
                self._source, name, revision=self._revision
            )
        return found is not None and not isinstance(found, str)

    def _fetch(self, name: str, **options: Any) -> Path:
        return self._cached(name) or Path(
            huggingface_hub.hf_hub_download(self._source, name, revision=self._revision, **options)
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        source = self._source
        try:
            yield
        except hub_errors.RevisionNotFoundError as error:
            raise InputError(
                f"{source} has no revision {self._revision}. Correct `revision`, or remove it."
            ) from error
        except hub_errors.RemoteEntryNotFoundError as error:
            raise InputError(f"{source} has no {_WEIGHTS}. {_CONVERT}") from error
        except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
            raise InputError(
                f"{source} is no file or folder, and no model that you can read on huggingface.co. "
                "Check the spelling; for a private model, run `hf auth login`."
            ) from error
        except _DOWNLOAD_ERRORS as error:
            raise InputError(
                f"Cannot get {source} from huggingface.co ({error}). Check the name and the "
                f"network, or download its {_WEIGHTS} and .json files elsewhere and give their "
                "folder."
            ) from error


def _local_file(source: str) -> Path | None:
    """Finds the file, or returns None if `source` has the form of a name on the Hub."""
    path = Path(source).expanduser()
    if path.is_dir():
        found = sorted(path.glob(_WEIGHTS)) or sorted(path.glob("[!.]*.safetensors"))
        if len(found) > 1:
            raise InputError(f"{path} has {len(found)} .safetensors files. Name one of them.")
        if not found:
            raise InputError(f"{path} has no .safetensors file. {_CONVERT}")
        return found[0]
    if path.suffix in _PICKLE_SUFFIXES:
        raise InputError(f"{path} is not a .safetensors file. {_CONVERT}")
    if path.exists():
        return path
    if source.count("/") != 1 or source.startswith(("/", ".", "~")) or ".safetensors" in source:
        raise InputError(
            f"There is no file or folder {source}. Give one, or a whole name on huggingface.co, "
            "such as timm/resnet50.a1_in1k."
        )
    return None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is cut short, or is not in the safetensors format ({error}). Remove it and "
            f"download it again. {_CONVERT}"
        ) from error


def _progress_on(bar: TextIO | None) -> dict[str, Any]:
    class Bar(tqdm):
        def __init__(self, *args: Any, name: str = "", **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "file": bar, "disable": None})

    return {"tqdm_class": Bar} if bar else {}
