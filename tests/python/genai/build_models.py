"""Makes tiny seeded models with ONNX Runtime GenAI's builder.

build_models.py FOLDER cpu|cuda [NAME...]
"""

import json
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

VOCABULARY = 256
TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SIZES = TOKENS | {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 128,
    "initializer_range": 0.08,
}
WINDOW = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
GPT_OSS = WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 128}
LFM2 = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
WHISPER = TOKENS | {
    "d_model": 64,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 96,
    "decoder_ffn_dim": 96,
    "max_target_positions": 64,
    "decoder_start_token_id": 1,
    "begin_suppress_tokens": None,
    "init_std": 0.08,
}
LFM2_MOE = LFM2 | {"num_dense_layers": 1, "num_experts": 4, "num_experts_per_tok": 2}
QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
SCALE_FILE = "kv_cache_scale_file={folder}/scales.json"


@dataclass(frozen=True)
class Recipe:
    architecture: str
    config: dict = field(default_factory=dict)
    precision: str = "fp32"
    options: tuple = ()


def cached_in(scheme):
    return Recipe("LlamaForCausalLM", options=(f"kv_cache_quant_scheme={scheme}", SCALE_FILE))


RECIPES = {
    "llama": Recipe("LlamaForCausalLM"),
    "llama_int4": Recipe("LlamaForCausalLM", {"tie_word_embeddings": True}, "int4"),
    "llama_int8_cache": cached_in("int8_per_channel"),
    "llama_int4_cache": cached_in("int4_per_tensor"),
    "qwen3": Recipe("Qwen3ForCausalLM"),
    "gemma2": Recipe("Gemma2ForCausalLM", WINDOW),
    "gemma3": Recipe("Gemma3ForCausalLM", WINDOW),
    "phi": Recipe("PhiForCausalLM", {"num_key_value_heads": 4}),
    "phi3": Recipe("Phi3ForCausalLM", {"original_max_position_embeddings": 128}),
    "gpt_oss": Recipe("GptOssForCausalLM", GPT_OSS),
    "gpt_oss_int4": Recipe("GptOssForCausalLM", GPT_OSS, "int4"),
    "lfm2": Recipe("Lfm2ForCausalLM", LFM2),
    "lfm2_moe": Recipe("Lfm2MoeForCausalLM", LFM2_MOE | {"moe_intermediate_size": 64}, "int4"),
    "qwen3_5": Recipe(
        "Qwen3_5ForConditionalGeneration", QWEN3_5, options=("exclude_embeds=false",)
    ),
    "whisper": Recipe("WhisperForConditionalGeneration"),
}
PAGES = ("use_paged_attention=true", "paged_block_size=16", "num_blocks=32")
CUDA_RECIPES = RECIPES | {
    "llama_paged": Recipe("LlamaForCausalLM", options=PAGES),
    "gpt_oss_plain": Recipe("GptOssForCausalLM", GPT_OSS, "int4", ("qmoe_weights_prepacked=0",)),
}


def save_checkpoint(recipe, folder):
    import tokenizers
    import torch
    import transformers

    kind = getattr(transformers, recipe.architecture)
    sizes = WHISPER if recipe.architecture.startswith("Whisper") else SIZES
    torch.manual_seed(0)
    config = sizes | recipe.config
    if "text_config" in kind.config_class.sub_configs:
        eyes = {"depth": 1, "hidden_size": 32, "num_heads": 2, "intermediate_size": 32}
        config = TOKENS | {"text_config": config, "vision_config": eyes}
    model = kind(kind.config_class(**config))
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Gains and biases start as ones and zeros, which hide mistakes.
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    words = tokenizers.models.BPE({f"w{i}": i for i in range(VOCABULARY)}, [])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="w0", bos_token="w1", eos_token="w2"
    ).save_pretrained(folder)


def add_mxfp4_experts(folder):
    """The builder quantizes gpt-oss from the 4-bit floats in which it is published."""
    import safetensors.torch
    import torch

    file = Path(folder, "model.safetensors")
    tensors = safetensors.torch.load(file.read_bytes())
    for name in sorted(name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))):
        experts, depth, width = tensors[name].shape
        blocks = (experts, width, depth // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 123, blocks, dtype=torch.uint8)
    safetensors.torch.save_file(tensors, file, {"format": "pt"})


def add_cache_scales(recipe, folder):
    is_per_channel = any(option.endswith("per_channel") for option in recipe.options)
    channels = SIZES["num_key_value_heads"] * SIZES["head_dim"]
    scale = [0.025 + 1e-4 * i for i in range(channels)] if is_per_channel else 0.4
    scales = dict.fromkeys(["k_scales", "v_scales"], [scale] * SIZES["num_hidden_layers"])
    Path(folder, "scales.json").write_text(json.dumps({"scales": scales}))


def flatten_rope_parameters(config):
    """The builder reads Gemma 3's as transformers had them before its release 5."""
    by_layer = config.rope_parameters
    config.rope_local_base_freq = by_layer["sliding_attention"]["rope_theta"]
    config.rope_parameters = by_layer["full_attention"]


def build(recipe, device, target):
    from onnxruntime_genai.models import builder

    with tempfile.TemporaryDirectory() as folder:
        save_checkpoint(recipe, folder)
        if recipe.architecture.startswith("GptOss"):
            add_mxfp4_experts(folder)
        add_cache_scales(recipe, folder)
        precision = "fp16" if (recipe.precision, device) == ("fp32", "cuda") else recipe.precision
        places = (None, folder, str(target), precision, device, f"{folder}/cache")
        extras = [option.format(folder=folder) for option in recipe.options]
        options = builder.parse_extra_options(*places, ["hf_token=false", *extras])
        if recipe.architecture.startswith("Gemma3"):
            flatten_rope_parameters(options["hf_details"]["hf_config"])
        builder.create_model(*places, **options)


if __name__ == "__main__":
    for name in sys.argv[3:] or RECIPES:
        build(CUDA_RECIPES[name], sys.argv[2], Path(sys.argv[1], name))
