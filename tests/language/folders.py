"""The small models of `models.py` as folders, spelled as onnxruntime-genai's builder does."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.language.models import EPSILON, TRAINED, VOCABULARY

RUNTIME = ("GroupQueryAttention", "RotaryEmbedding", "MultiHeadAttention", "SkipSimplifiedLayerNormalization")
MASK = "/model/attn_mask_reformat/Tile/output_0"


class Decoder:
    """`form` is "packed" or "turned" for GroupQueryAttention with or without do_rotary, or else "repeated"."""

    def __init__(self, tiny, form):
        self.tiny, self.form, self.nodes, self.weights = tiny, form, [], []
        self.last = self.node(
            "Cast", self.node("Sub", self.node("ReduceSum", "attention_mask", [1], keepdims=0), 1), to=6
        )
        length = self.node("Gather", self.node("Shape", "attention_mask"), 1)
        self.total, self.tables = self.node("Cast", length, to=6), self.rotary_tables(length)
        self.node("Cast", "attention_mask", to=1, outputs=[MASK])
        table = tiny.weights["token_embd.weight"]
        x = self.node("Gather", table, "input_ids")
        normed = self.norm(x, "blk.0.attn_norm")
        for layer in range(tiny.layers):
            at = f"blk.{layer}."
            normed, x = self.added(x, self.linear(self.attention(normed, layer), at + "attn_output"), at + "ffn_norm")
            weights = np.vstack(
                [tiny.weights[name] for part in ("gate", "up") if (name := f"{at}ffn_{part}.weight") in tiny.weights]
            )
            gate, up = (self.node("MatMul", normed, half.T) for half in np.split(weights, 2))
            gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
            following = f"blk.{layer + 1}.attn_norm" if layer + 1 < tiny.layers else "output_norm"
            normed, x = self.added(x, self.linear(gated, at + "ffn_down"), following)
        self.node("MatMul", normed, tiny.weights.get("output.weight", table).T, outputs=["logits"])

    def node(self, op, *inputs, outputs=None, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value, np.float32 if np.asarray(value).dtype.kind == "f" else np.int64)
                self.weights.append(numpy_helper.from_array(array, value := f"w{len(self.weights)}"))
            names.append(value)
        outputs = outputs or [f"t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, names, outputs, domain="com.microsoft" * (op in RUNTIME), **attributes))
        return outputs[0]

    def rotary_tables(self, length):
        def branch(context):
            turns = self.tiny.rotations(TRAINED, 0, context)[:, 0]
            names = [f"{part}{context}" for part in ("cos", "sin")]
            values = (numpy_helper.from_array(np.float32(part)) for part in (turns.real, turns.imag))
            nodes = [
                helper.make_node("Constant", [], [name], value=value) for name, value in zip(names, values, strict=True)
            ]
            return helper.make_graph(nodes, "tables", [], [onnx.ValueInfoProto(name=name) for name in names])

        is_long = self.node("Greater", length, self.tiny.original)
        self.node("If", is_long, outputs=["cos", "sin"], then_branch=branch(TRAINED), else_branch=branch(1))
        return "cos", "sin"

    def norm(self, x, name):
        return self.node("SimplifiedLayerNormalization", x, self.tiny.weights[f"{name}.weight"], epsilon=EPSILON)

    def added(self, x, term, name):
        outputs = [f"{name}.normed", "", "", f"{name}.sum"]
        self.node(RUNTIME[3], x, term, self.tiny.weights[f"{name}.weight"], outputs=outputs, epsilon=EPSILON)
        return outputs[::3]

    def linear(self, x, *names):
        weights = self.tiny.weights
        names = [name for name in names if f"{name}.weight" in weights]
        product = self.node("MatMul", x, np.vstack([weights[f"{name}.weight"] for name in names]).T)
        biases = [weights[f"{name}.bias"] for name in names if f"{name}.bias" in weights]
        return self.node("Add", product, np.hstack(biases)) if biases else product

    def attention(self, x, layer):
        tiny, names = self.tiny, [f"blk.{layer}.attn_{part}" for part in ("q", "k", "v", "qkv")]
        pasts, presents = (
            [f"{start}.{layer}.{end}" for end in ("key", "value")] for start in ("past_key_values", "present")
        )
        neighbours, outputs = int(tiny.architecture == "llama"), [f"attended{layer}", *presents]
        options = {"num_heads": tiny.heads, "kv_num_heads": tiny.kv_heads, "local_window_size": tiny.window or -1}
        if self.form == "packed":
            options |= {
                "do_rotary": 1,
                "rotary_interleaved": neighbours,
                "sliding_window_cache": int(bool(tiny.window)),
            }
            operands = (self.linear(x, *names), "", "", *pasts, self.last, self.total, *self.tables)
            return self.node(RUNTIME[0], *operands, outputs=outputs, **options)
        q, k, v = (self.linear(x, name) for name in names[:3])
        q, k = (self.node(RUNTIME[1], own, "position_ids", *self.tables, interleaved=neighbours) for own in (q, k))
        if self.form == "turned":
            return self.node(RUNTIME[0], q, k, v, *pasts, self.last, self.total, outputs=outputs, **options)
        if tiny.heads == tiny.kv_heads:
            return self.node(RUNTIME[2], q, k, v, "", "", MASK, *pasts, outputs=outputs, num_heads=tiny.heads)
        return self.node(
            RUNTIME[2], q, *map(self.repeated, (k, v), pasts, presents), "", "", MASK, num_heads=tiny.heads
        )

    def repeated(self, x, past, present):
        tiny = self.tiny
        heads = self.node("Transpose", self.node("Reshape", x, [0, 0, tiny.kv_heads, -1]), perm=[0, 2, 1, 3])
        joined = self.node("Unsqueeze", self.node("Concat", past, heads, axis=2, outputs=[present]), [2])
        spread = self.node("Expand", joined, [1, 1, tiny.heads // tiny.kv_heads, 1, 1])
        rows = self.node("Transpose", self.node("Reshape", spread, [0, tiny.heads, -1, tiny.depth]), perm=[0, 2, 1, 3])
        return self.node("Reshape", rows, [0, 0, tiny.heads * tiny.depth])

    def model(self):
        tiny, value = self.tiny, helper.make_tensor_value_info
        lengths = {"input_ids": "new", "attention_mask": "total", "position_ids": "new"}
        inputs = [value(name, TensorProto.INT64, ["batch", length]) for name, length in lengths.items()]
        inputs += [
            value(f"past_key_values.{layer}.{part}", TensorProto.FLOAT, ["batch", tiny.kv_heads, "past", "depth"])
            for layer in range(tiny.layers)
            for part in ("key", "value")
        ]
        graph = helper.make_graph(self.nodes, "decoder", inputs, [onnx.ValueInfoProto(name="logits")], self.weights)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        )


def write_folder(path, tiny, form="packed", decoder=(), **settings):
    path.mkdir(exist_ok=True)
    onnx.save(Decoder(tiny, form).model(), path / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    sizes = {"head_size": tiny.depth, "num_key_value_heads": tiny.kv_heads, "num_hidden_layers": tiny.layers}
    decoder = {"filename": "model.onnx", **sizes, **dict(decoder)}
    model = {"context_length": TRAINED, "vocab_size": VOCABULARY, "decoder": decoder, **settings}
    (path / "genai_config.json").write_text(json.dumps({"model": model}))
    return path
