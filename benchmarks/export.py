"""Compare an export in stock transformers with its release in Ropewalk, pinned to the same regime.

Stock forms phases in float32. Between θ and n·ω/λ lie at most eight roundings, so a phase is off by
at most 8·2⁻²⁴ of itself, and cos and sin by one rounding more. The tolerance is the largest change in
Ropewalk's own logits when every phase is moved by that much, with random signs, over four draws.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import ropewalk
from ropewalk.contracts.project import Project
from ropewalk.engine import rotary
from ropewalk.release.export import export
from ropewalk.release.lookup import open_release

ROUNDING = 2.0**-24
ROWS = 16
"""The last positions of each length are compared. In the cached run, each is decoded by itself."""

STOCK = """
import sys
sys.modules["ropewalk"] = None  # any import of it would fail
import torch, transformers
from safetensors.torch import load_file, save_file

folder, rows = sys.argv[1], int(sys.argv[2])
model = transformers.AutoModelForCausalLM.from_pretrained(folder + "/export")
results = {}
with torch.no_grad():
    for name, ids in load_file(folder + "/ids").items():
        results["uncached " + name] = model(ids, use_cache=False, logits_to_keep=rows).logits[0].clone()
        start = ids.shape[1] - rows + 1
        output = model.generate(
            ids[:, :start], attention_mask=torch.ones_like(ids[:, :start]), max_new_tokens=rows,
            do_sample=False, use_cache=True,
            eos_token_id=[], pad_token_id=0, output_logits=True, return_dict_in_generate=True,
            prefix_allowed_tokens_fn=lambda _, seen: [int(ids[0, min(len(seen), ids.shape[1] - 1)])],
        )
        results["cached " + name] = torch.cat(output.logits)
save_file(results, folder + "/logits")
"""


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", type=Path, default=Path())
    parser.add_argument("--ref", default="latest")
    parser.add_argument("--python", default=sys.executable, help="an environment with stock transformers")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    bundle = open_release(Project(options.project), options.ref)
    model, tokenizer = ropewalk.load(bundle.folder, device="cpu")
    position = bundle.manifest.position_contract
    window, target = position.geometry.window, position.target.limit
    text = tokenizer(Path(argparse.__file__).read_text(), verbose=False)["input_ids"]
    stream = torch.tensor(text * (target // len(text) + 1))[None]
    inputs = {str(n): stream[:, :n].clone() for n in (16, window - 1, window, window + 1, target)}

    with tempfile.TemporaryDirectory() as folder:
        export(bundle, Path(folder, "export"))
        save_file(inputs, f"{folder}/ids")
        subprocess.run([options.python, "-I", "-c", STOCK, folder, str(ROWS)], check=True)
        stock = load_file(f"{folder}/logits")

    exact = rotary.phases

    def logits(ids: torch.Tensor, phases=exact) -> torch.Tensor:
        rotary.phases = phases
        with model.reserve(target):
            return model(ids, use_cache=False, logits_to_keep=ROWS).logits[0]

    def disturbed(*arguments) -> torch.Tensor:
        angles = exact(*arguments)
        return angles + (8 * angles + 1) * ROUNDING * torch.randn_like(angles).sign()

    def unscaled(geometry, _, positions) -> torch.Tensor:
        return exact(geometry, geometry.identity, positions)

    torch.manual_seed(0)
    rows = []
    for name, ids in inputs.items():
        ours = logits(ids)
        others = {
            "uncached": [stock[f"uncached {name}"]],
            "cached": [stock[f"cached {name}"]],
            "tolerance": [logits(ids, disturbed) for _ in range(4)],
            "unscaled": [logits(ids, unscaled)],  # the control: what a dropped map would look like
        }
        gaps = {key: max((each - ours).abs().max().item() for each in found) for key, found in others.items()}
        rows.append({"length": int(name)} | gaps)
    if options.json:
        print(json.dumps(rows))
    else:
        for row in rows:
            print(
                "  ".join(
                    f"{key} {value:.3g}" if key != "length" else f"{value:>8}" for key, value in row.items()
                )
            )
    sys.exit(any(max(row["uncached"], row["cached"]) > row["tolerance"] for row in rows))


if __name__ == "__main__":
    main()
