"""Whisper's decoder and two U-Nets with random weights, as ONNX files whose sizes are symbolic. It needs no network.

    python benchmarks/free_sizes.py DIR

It needs torch, and transformers 4.46, whose decoder takes its cache as tuples.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from architectures import UNet, convolution
from torch import nn


class ResizingUNet(nn.Module):
    """Each level is resized to the one above, so that any height and width fit."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.down = convolution(inputs, width)
        self.below = (
            nn.Sequential(convolution(width, width, stride=2), ResizingUNet(width, 2 * width, depth - 1))
            if depth
            else None
        )
        self.up, self.mode = convolution(3 * width, width), "nearest" if depth % 2 else "bilinear"

    def forward(self, x: torch.Tensor) -> Any:
        x = self.down(x)
        if not self.below:
            return x
        return self.up(torch.cat((x, nn.functional.interpolate(self.below(x), x.shape[2:], mode=self.mode)), 1))


class WhisperDecoder(nn.Module):
    """Of the tiny model. With `past` it takes the keys and values of earlier tokens, and gives them back longer."""

    def __init__(self) -> None:
        super().__init__()
        self.whole = transformers.WhisperForConditionalGeneration(
            transformers.WhisperConfig(attn_implementation="sdpa")
        )

    def forward(self, tokens: torch.Tensor, audio: torch.Tensor, *past: torch.Tensor) -> Any:
        layers = tuple(past[first : first + 4] for first in range(0, len(past), 4))
        result = self.whole.model.decoder(
            tokens, encoder_hidden_states=audio, past_key_values=layers or None, use_cache=bool(past)
        )
        present = [tensor for layer in result.past_key_values or () for tensor in layer[:2]]
        return self.whole.proj_out(result.last_hidden_state), *present


def export(path: Path, module: nn.Module, inputs: dict[str, tuple[torch.Tensor, dict[int, str]]]) -> None:
    examples, axes = tuple(tensor for tensor, _ in inputs.values()), {name: own for name, (_, own) in inputs.items()}
    torch.onnx.export(
        module.eval(), examples, path, input_names=[*inputs], dynamic_axes=axes, opset_version=17, dynamo=False
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    image = {"image": (torch.randn(1, 3, 40, 56), {2: "height", 3: "width"})}
    export(folder / "unet.onnx", UNet(3, 16, 3), image)
    export(folder / "unet-resizing.onnx", ResizingUNet(3, 16, 3), image)
    decoder = WhisperDecoder()
    inputs = {
        "tokens": (torch.ones(1, 5, dtype=torch.int64), {1: "sequence"}),
        "audio": (torch.randn(1, 1500, 384), {}),
    }
    export(folder / "whisper-decoder.onnx", decoder, inputs)
    for layer in range(decoder.whole.config.decoder_layers):
        for kind in ("keys", "values"):
            inputs[f"{kind}{layer}"] = torch.randn(1, 6, 7, 64), {2: "past"}
        for kind in ("keys", "values"):
            inputs[f"audio_{kind}{layer}"] = torch.randn(1, 6, 1500, 64), {}
    export(folder / "whisper-decoder-past.onnx", decoder, inputs)


if __name__ == "__main__":
    main()
