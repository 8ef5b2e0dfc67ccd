"""The stock side of export.py. It needs only torch and transformers."""

import sys

import torch
import transformers
from safetensors.torch import load_file, save_file

ROWS = 16


@torch.no_grad()
def last_logits(model, ids: torch.Tensor, mode: str) -> torch.Tensor:
    """At the last 16 positions. `cached` decodes them one by one, with each token forced to be the text's."""
    if mode == "uncached":
        return model(ids, use_cache=False, logits_to_keep=ROWS).logits[0].clone()
    prompt = ids[:, : ids.shape[1] - ROWS + 1]
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=ROWS,
        do_sample=False,
        use_cache=True,
        eos_token_id=[],
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
        prefix_allowed_tokens_fn=lambda _, seen: [int(ids[0, min(len(seen), ids.shape[1] - 1)])],
    )
    return torch.cat(output.logits)


if __name__ == "__main__":
    sys.modules["ropewalk"] = None  # any import of it would fail
    folder = sys.argv[1]
    stock = transformers.AutoModelForCausalLM.from_pretrained(f"{folder}/export")
    inputs = load_file(f"{folder}/ids")
    modes = ("uncached", "cached")
    save_file(
        {f"{mode} {n}": last_logits(stock, ids, mode) for n, ids in inputs.items() for mode in modes},
        f"{folder}/logits",
    )
