"""The real multilingual model. This needs the `embeddings` extra and a copy of the model."""

import os
from pathlib import Path

import numpy as np
import pytest

from research.local_embeddings import MULTILINGUAL_NAME, embed_locally


def test_a_russian_question_finds_the_end_of_a_long_english_passage():
    pytest.importorskip("fastembed")
    folder = Path(os.environ.get("TEST_MODELS_DIR", ""))
    if not (folder / MULTILINGUAL_NAME).is_dir():
        pytest.skip(f"TEST_MODELS_DIR has no {MULTILINGUAL_NAME}. See tests/bench/export_onnx.py.")
    weather = "The weather in the mountains changes quickly in spring. " * 50
    refunds = "You get your money back within thirty days of the purchase. " * 9
    texts = ["Как вернуть деньги за покупку?", weather, weather + refunds, refunds]
    question, *passages = embed_locally(texts, folder, MULTILINGUAL_NAME)
    unrelated, at_the_end, whole = np.dot(passages, question)
    assert unrelated + 0.05 < at_the_end < whole
