"""tests/train/test_ranks.py runs this under torchrun. Each rank saves what it held and found."""

import sys
from pathlib import Path

import tiny
import torch
import torch.distributed as dist

from ropewalk.corpus.codec import Codec
from ropewalk.corpus.store import Store
from ropewalk.engine.ranks import on_loopback
from ropewalk.train.gradient import accumulate
from ropewalk.train.loop import short_dev_loss, trainable
from ropewalk.train.rung import Trainee
from ropewalk.train.team import Team

CASES = {
    "samples": ("llama", 1, {"batch_size": 3}),
    "sequence": ("llama", 2, {"batch_size": 3, "short_length": 167, "positions": "skipped"}),
    "sequence and heads": ("gpt_neox", 2, {"batch_size": 2, "weighting": "example"}),
    "adapters": ("llama", 2, {"lora": {"rank": 2}}),
}


def one_update(folder, case, team):
    family, _, settings = CASES[case]
    mixture = tiny.mixture_of(
        folder / family, Store(folder / "store", Codec(folder / family)), short_share=0.5, **settings
    )
    engine, rows = Trainee(folder / family, "float32", mixture).load(team)[0], []
    engine.tile = 100
    engine.stack.layers[0].register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    metrics = accumulate(engine, mixture.batch(0), mixture.settings, team)
    held = sum(getattr(each, "_local_tensor", each).numel() for each in engine.model.parameters())
    gradients = team.gathered({name: each.grad for name, each in trainable(engine).items()})
    found = {"rows": list(rows), "held": held, "gradients": gradients}
    return found | {"metrics": metrics | {"dev": short_dev_loss(engine, mixture, team)}}


if __name__ == "__main__":
    on_loopback()
    dist.init_process_group("gloo")
    results = {case: one_update(Path(sys.argv[1]), case, Team(size)) for case, (_, size, _) in CASES.items()}
    torch.save(results, Path(sys.argv[1], f"rank-{dist.get_rank()}.pt"))
    dist.destroy_process_group()
