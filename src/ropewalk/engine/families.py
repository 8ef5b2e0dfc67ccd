"""The models that Ropewalk extends, what their configs say, and why it refuses the others."""

from pathlib import Path
from typing import Any

from ropewalk.contracts.document import read_json
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Architecture
from ropewalk.engine.source import CONFIG
from ropewalk.rope.hf import GLOBAL, LAYERED, LOCAL, global_section, read_geometry

FAMILIES = (LAYERED, "gpt_neox", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3")
"""Those with one rotary module and a plain linear head, each with a test against stock logits."""
_PARTIALLY_ROTARY = ("gpt_neox", "phi3")
_UNIMPLEMENTED = ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention")
_TEXT_MODEL = """\
from transformers import AutoTokenizer, Gemma3ForCausalLM, Gemma3ForConditionalGeneration
whole = Gemma3ForConditionalGeneration.from_pretrained(NAME)
text = Gemma3ForCausalLM(whole.config.text_config)
text.model, text.lm_head = whole.model.language_model, whole.lm_head
text.generation_config = whole.generation_config
text.save_pretrained(FOLDER)
AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)"""


def describe(folder: Path, window: int | None = None, name: object = None) -> Architecture:
    """Read a config as transformers does, with each family's own defaults. Refusals call it `name`."""
    from transformers import AutoConfig

    raw, name = read_json(folder / CONFIG), name or folder
    if objection := _objection(raw if isinstance(raw, dict) else {}):
        raise Refusal(f"{name} {objection}")
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:  # validation errors come in several unrelated classes
        raise Refusal(f"transformers rejects the config of {name}: {error}") from None
    config.standardize_rope_params()  # as the model's own rotary module does
    family, kinds = config.model_type, getattr(config, "layer_types", None) or []
    if family == LAYERED and GLOBAL not in kinds:
        raise Refusal(f"{name} has no global layer, so no map would let it see further.")
    rope = global_section(config.rope_parameters)
    if family not in _PARTIALLY_ROTARY and rope.get("partial_rotary_factor", 1) != 1:
        raise Refusal(f"{name} sets partial_rotary_factor, which {family} does not implement.")
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    geometry = read_geometry(rope, head_dim, config.max_position_embeddings)
    local = kinds.count(LOCAL) if family == LAYERED else 0
    slides = family in ("mistral", "phi3") or (LOCAL in kinds and not local)
    return Architecture(
        model_type=family,
        layers=config.num_hidden_layers,
        hidden_size=config.hidden_size,
        intermediate_size=config.intermediate_size,
        heads=config.num_attention_heads,
        kv_heads=getattr(config, "num_key_value_heads", None) or config.num_attention_heads,
        vocab_size=config.vocab_size,
        sliding_window=config.sliding_window if slides else None,
        tied=config.tie_word_embeddings,
        local_layers=local,
        local_window=config.sliding_window if local else 0,
        geometry=geometry.model_copy(update={"window": window or geometry.window}),
    )


def _objection(raw: dict[str, Any]) -> str | None:
    """The reason, and the way forward."""
    from transformers import CONFIG_MAPPING

    family, choose = str(raw.get("model_type")), f"Start from a model of the type {', '.join(FAMILIES)}."
    if raw.get("quantization_config"):
        return "is quantised, and cannot be trained. Start from its full-precision weights."
    if family in FAMILIES:
        setting = next((key for key in _UNIMPLEMENTED if raw.get(key)), None)
        return setting and f"sets {setting}, which Ropewalk does not implement. Start from one without it."
    if family == "gemma3":
        return f"also reads images. Save its text model, and start from that folder:\n{_TEXT_MODEL}"
    if family not in CONFIG_MAPPING:
        why = "needs remote code, which Ropewalk never runs" if raw.get("auto_map") else "has no known type"
        return f"{why} ('{family}'). {choose}"
    defaults = vars(CONFIG_MAPPING[family])
    if not any("rope" in key or "rotary" in key for key in (*raw, *defaults)) or raw.get("alibi"):
        return f"is a '{family}' model, which has no rotary positions (RoPE) to rescale. {choose}"
    return f"is a '{family}' model, which Ropewalk has not been tested with. {choose}"
