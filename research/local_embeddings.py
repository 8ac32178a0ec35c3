"""The local embedding models, which are available if the `embeddings` extra is installed."""

import math
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError


@dataclass(frozen=True, slots=True)
class LocalModel:
    is_multilingual: bool
    megabytes: int
    dimensions: int = 384
    window: int | None = None
    """A text with more tokens than this is embedded in parts, whose vectors are averaged."""


NAME = "all-MiniLM-L6-v2"
MULTILINGUAL_NAME = "paraphrase-multilingual-MiniLM-L12-v2"
MODELS = {
    NAME: LocalModel(is_multilingual=False, megabytes=23),
    # This model was trained on 128 tokens, of which 2 mark the text's start and end.
    MULTILINGUAL_NAME: LocalModel(is_multilingual=True, megabytes=120, window=126),
}
NOT_INSTALLED = (
    "A local model needs the `embeddings` extra. Run `pip install 'manyroom[embeddings]'` on "
    "the servers of the web and worker roles, and restart them."
)
_MODEL_FILE = "onnx/model_quantized.onnx"


class NoLocalModel(Exception):
    """The local model cannot be loaded. The message is safe to show to the workspace."""


def local_model_for(language: str) -> str:
    return NAME if language == "en" else MULTILINGUAL_NAME


def is_installed() -> bool:
    return find_spec("fastembed") is not None


def check_local_model(name: str, language: str) -> None:
    if name not in MODELS:
        problem = f"Set `embedding_provider`, or use a local model: {' or '.join(MODELS)}."
    elif language != "en" and not MODELS[name].is_multilingual:
        problem = f"{name} supports only English. Use {MULTILINGUAL_NAME} or a provider's model."
    elif not is_installed():
        problem = NOT_INSTALLED
    else:
        return
    raise ValidationError({"embedding_model": problem})


def embed_locally(texts: list[str], folder: Path, name: str = NAME) -> list[list[float]]:
    """Embed texts with the model in `folder / name`, or else with one downloaded to `folder`."""
    import numpy as np

    if name not in MODELS:
        raise NoLocalModel(f"There is no local model named {name}.")
    model, vectors = _model(folder, name), []
    for text in texts:
        parts = _split(model.model.tokenizer, text, MODELS[name].window)
        # The batch size is 1 because a quantised model's result depends slightly on the batch.
        total = np.sum(list(model.embed(parts, batch_size=1)), axis=0)
        vectors.append((total / np.linalg.norm(total)).tolist())
    return vectors


def _split(tokenizer: Any, text: str, window: int | None) -> list[str]:
    """Split a text into the fewest parts of equal length that have at most `window` tokens."""
    offsets = tokenizer.encode(text, add_special_tokens=False).offsets if window else []
    if not window or len(offsets) <= window:
        return [text]
    size = math.ceil(len(offsets) / math.ceil(len(offsets) / window))
    starts = [start for start, _ in offsets[::size]]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


@cache
def _model(folder: Path, name: str) -> Any:
    own_copy = str(folder / name) if (folder / name).is_dir() else None
    try:
        model = _text_embedding_class()(
            _repository(name), cache_dir=str(folder), threads=1, specific_model_path=own_copy
        )
    except ImportError:
        raise NoLocalModel(NOT_INSTALLED) from None
    except MemoryError:
        raise
    except Exception as error:  # The errors of ONNX Runtime and tokenizers have no other base.
        raise NoLocalModel(
            f"The folder {name} in MANYROOM_MODELS_DIR could not be loaded. It needs "
            f"{_MODEL_FILE}, tokenizer.json and tokenizer_config.json."
            if own_copy
            else f"{_repository(name)} could not be downloaded from Hugging Face. The server's "
            f"operator can put a copy in the folder {name} in MANYROOM_MODELS_DIR."
        ) from error
    if MODELS[name].window:
        model.model.tokenizer.no_truncation()  # `_split()` must see the whole text.
    return model


def _repository(name: str) -> str:
    return f"Xenova/{name}"


@cache
def _text_embedding_class() -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    for name, model in MODELS.items():
        TextEmbedding.add_custom_model(
            _repository(name),
            PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=_repository(name)),
            dim=model.dimensions,
            model_file=_MODEL_FILE,
        )
    return TextEmbedding
