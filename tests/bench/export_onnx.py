"""Export a sentence-transformers or cross-encoder model to ONNX, with 8-bit weights.

    python tests/bench/export_onnx.py sentence-transformers/MODEL FOLDER

This writes FOLDER/MODEL in the layout that `MANYROOM_MODELS_DIR` expects. It needs torch,
transformers, onnx and onnxruntime, which Manyroom does not, so run it in a separate environment.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer


class FirstOutput(torch.nn.Module):
    """Give a model the positional inputs and the single output that the exporter traces."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(repository, folder):
    config = AutoConfig.from_pretrained(repository)
    is_ranker = any("SequenceClassification" in name for name in config.architectures or ())
    kind = AutoModelForSequenceClassification if is_ranker else AutoModel
    model = kind.from_pretrained(repository, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(repository)
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    tokenizer.save_pretrained(folder)
    config.save_pretrained(folder)

    # The sample is padded, so that the trace keeps the attention mask.
    sample = tokenizer(["A short text.", "A somewhat longer sample text."], padding=True)
    names, output = list(sample), "logits" if is_ranker else "last_hidden_state"
    axes = {name: {0: "batch", 1: "tokens"} for name in [*names, output]}
    with tempfile.TemporaryDirectory() as scratch:
        torch.onnx.export(
            FirstOutput(model, names).eval(),
            tuple(torch.tensor(sample[name]) for name in names),
            full := f"{scratch}/model.onnx",
            input_names=names,
            output_names=[output],
            dynamic_axes=axes | ({output: {0: "batch"}} if is_ranker else {}),
            opset_version=17,
            dynamo=False,
        )
        quantized = folder / "onnx" / "model_quantized.onnx"
        quantize_dynamic(
            full, quantized, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    export(options.repository, options.folder / options.repository.rpartition("/")[2])
