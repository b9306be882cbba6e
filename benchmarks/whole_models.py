"""Models as apps ship them: detectors with their endings, optimised transformers, speech, and a photograph to look at.

    python benchmarks/whole_models.py DIR

It needs torch, torchvision, transformers 4.46, onnxruntime and scikit-image. The detectors have random weights, and the
others are downloaded. The photograph is NASA's of Eileen Collins, which scikit-image holds.
"""

import argparse
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
import torchvision
import transformers
from architectures import network
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.optimizer import optimize_model
from torch import nn

DOWNLOADS = {
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
}
OPTIMISED = {"minilm": ("bert", 12), "whisper-encoder": ("bart", 6), "whisper-decoder": ("bart", 6)}
"""By ONNX Runtime's optimiser for transformers: each one's kind and heads. All have a width of 384."""
FREE_SIDES = {"image": {2: "height", 3: "width"}}


class Ended(nn.Module):
    """The detector's best cells: a fixed count of them, or those that pass a threshold and do not overlap."""

    def __init__(self, *, suppresses: bool) -> None:
        super().__init__()
        self.detector, self.suppresses = network("detector")[0], suppresses

    def forward(self, image: torch.Tensor) -> Any:
        cells = self.detector(image)[0].T
        scores, classes = cells[:, 4:].max(1)
        boxes = torch.cat((8 * cells[:, :2], 8 * cells[:, :2] + cells[:, 2:4]), 1)
        if not self.suppresses:
            best = scores.topk(20).indices
            return boxes[best], scores[best], classes[best]
        likely = scores > scores.mean()
        boxes, scores, classes = boxes[likely], scores[likely], classes[likely]
        kept = torchvision.ops.nms(boxes, scores, 0.3)
        return boxes[kept], scores[kept], classes[kept]


class WhisperDecoder(nn.Module):
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.decoder = whisper.decoder

    def forward(self, ids: torch.Tensor, heard: torch.Tensor) -> Any:
        return self.decoder(input_ids=ids, encoder_hidden_states=heard, use_cache=False).last_hidden_state


def export(module: nn.Module, inputs: dict[str, torch.Tensor], path: Path, free: Any = None) -> None:
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        names: dict[str, Any] = {"input_names": list(inputs), "dynamic_axes": free}
        torch.onnx.export(module.eval(), tuple(inputs.values()), path, **names, opset_version=17, dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    (folder := parser.parse_args().directory).mkdir(parents=True, exist_ok=True)
    np.save(folder / "photograph.npy", skimage.data.astronaut())
    for name, place in DOWNLOADS.items():
        shutil.copyfile(hf_hub_download(*place), folder / f"{name}.onnx")
    for name in ("top-k", "suppression"):
        image = {"image": torch.randn(1, 3, 320, 320)}
        export(Ended(suppresses=name == "suppression"), image, folder / f"{name}.onnx", FREE_SIDES)
    whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager")
    export(whisper.encoder, {"mel": torch.randn(1, 80, 3000)}, folder / "whisper-encoder.onnx")
    spoken = {"ids": torch.ones(1, 5, dtype=torch.int64), "heard": torch.randn(1, 1500, 384)}
    export(WhisperDecoder(whisper), spoken, folder / "whisper-decoder.onnx", {"ids": {1: "sequence"}})
    for name, (kind, heads) in OPTIMISED.items():
        optimised = optimize_model(path := str(folder / f"{name}.onnx"), kind, heads, 384, opt_level=1)
        optimised.save_model_to_file(path)
        print(name, {fused: count for fused, count in optimised.get_fused_operator_statistics().items() if count})


if __name__ == "__main__":
    main()
