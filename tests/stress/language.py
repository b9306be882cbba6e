"""Each architecture's logits against `transformers`, which this needs with PyTorch: python -m tests.stress.language

Its models get the weights that a file holds, undoing what a conversion to GGUF does to them.
"""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.language.models import EPSILON, MODELS, TOKENS, TRAINED, VOCABULARY, assert_follows
from tuner import LanguageModel

NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in ("q", "k", "v", "qkv")},
    **{f"attn_{name}_norm": f"self_attn.{name}_norm" for name in "qk"},
    **{f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}
OWN_NAMES = {
    "gemma3": {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
}


def config_of(tiny):
    kind, factor = tiny.scaling
    options = {
        "vocab_size": VOCABULARY,
        "hidden_size": tiny.width,
        "intermediate_size": tiny.hidden,
        "num_hidden_layers": tiny.layers,
        "num_attention_heads": tiny.heads,
        "num_key_value_heads": tiny.kv_heads,
        "head_dim": tiny.depth,
        "rms_norm_eps": EPSILON,
        "rope_theta": tiny.base,
        "max_position_embeddings": TRAINED,
        "tie_word_embeddings": tiny.tied,
        "attention_bias": bool(tiny.biased),
        "sliding_window": tiny.window or None,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
    }
    if kind == "longrope":
        factors = {f"{n}_factor": tiny.weights[f"rope_factors_{n}.weight"].tolist() for n in ("short", "long")}
        options |= {"rope_scaling": {"type": kind, **factors}, "original_max_position_embeddings": tiny.original}
        options["partial_rotary_factor"] = tiny.rotated / tiny.depth
    elif kind != "none":
        options["rope_scaling"] = {"rope_type": kind, "factor": factor}
        options["rope_scaling"] |= {"original_max_position_embeddings": tiny.original} if kind == "yarn" else {}
    if tiny.architecture == "gemma3":
        layers = ["sliding_attention" if tiny.slides(layer) else "full_attention" for layer in range(tiny.layers)]
        options |= {"layer_types": layers, "query_pre_attn_scalar": tiny.depth, "final_logit_softcapping": tiny.cap}
    name = {"gemma3": "gemma3_text", "llama": "mistral" if tiny.window else "llama"}
    return AutoConfig.for_model(name.get(tiny.architecture, tiny.architecture), **options)


def reference_logits(tiny):
    model, weights = AutoModelForCausalLM.from_config(config_of(tiny), attn_implementation="eager").eval(), {}
    names = NAMES | OWN_NAMES.get(tiny.architecture, {})
    for name, values in tiny.weights.items():
        layer, role, part = re.fullmatch(r"(?:blk\.(\d+)\.)?(\w+)\.(\w+)", name).groups()
        if tiny.architecture == "llama" and role in ("attn_q", "attn_k"):
            values = values.reshape(-1, tiny.depth // 2, 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if role == "rope_freqs":
            model.model.rotary_emb.inv_freq /= torch.tensor(values).float()
        elif not role.startswith("rope"):
            values = values - (tiny.architecture == "gemma3" and role.endswith("norm"))
            weights[f"model.layers.{layer}." * bool(layer) + f"{names[role]}.{part}"] = torch.tensor(values).float()
    model.load_state_dict({"lm_head.weight": weights["model.embed_tokens.weight"]} | weights)
    with torch.no_grad():
        return model(torch.tensor([TOKENS])).logits[0].numpy()


def main():
    deeper = replace(MODELS["qwen2"], depth=64, rotated=64, original=512, base=1e4)
    for name, tiny in {**MODELS, "qwen2 with YaRN's whole ramp": deeper}.items():
        with tempfile.TemporaryDirectory() as folder:
            model = LanguageModel(tiny.write(Path(folder, "m.gguf")), context=32, chunk=4, precision="strict")
            assert_follows(model, reference_logits(tiny))
        print(f"{name} agrees")


if __name__ == "__main__":
    main()
