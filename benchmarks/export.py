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
from itertools import product
from pathlib import Path

import stock_logits
import torch
from safetensors.torch import load_file, save_file

import ropewalk
from ropewalk.api.export import export
from ropewalk.contracts.project import Project
from ropewalk.engine import rotary
from ropewalk.release.lookup import open_release

ROUNDING = 2.0**-24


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
        subprocess.run([options.python, "-I", stock_logits.__file__, folder], check=True)
        stock = load_file(f"{folder}/logits")

    exact = rotary.phases

    def logits(ids: torch.Tensor, mode: str, phases=exact) -> torch.Tensor:
        rotary.phases = phases
        with model.reserve(target):
            return stock_logits.last_logits(model, ids, mode)

    def disturbed(*arguments) -> torch.Tensor:
        angles = exact(*arguments)
        return angles + (8 * angles + 1) * ROUNDING * torch.randn_like(angles).sign()

    def unscaled(geometry, _, positions) -> torch.Tensor:
        return exact(geometry, geometry.identity, positions)

    torch.manual_seed(0)
    rows = []
    for (name, ids), mode in product(inputs.items(), ("uncached", "cached")):
        ours = logits(ids, mode)
        others = {
            "stock": [stock[f"{mode} {name}"]],
            "tolerance": [logits(ids, mode, disturbed) for _ in range(4)],
            "unscaled": [logits(ids, mode, unscaled)],  # the control: what a dropped map would look like
        }
        gaps = {key: max((each - ours).abs().max().item() for each in found) for key, found in others.items()}
        rows.append({"length": int(name), "mode": mode} | gaps)
    line = "{length:>8} {mode:<9} stock {stock:.2g}  tolerance {tolerance:.2g}  unscaled {unscaled:.2g}"
    print(json.dumps(rows) if options.json else "\n".join(line.format(**row) for row in rows))
    sys.exit(any(row["stock"] > row["tolerance"] for row in rows))


if __name__ == "__main__":
    main()
