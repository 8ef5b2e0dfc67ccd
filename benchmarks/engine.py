"""Scoring and fine-tuning on the CPU, beside stock transformers. Each row is a process of its own.

python benchmarks/engine.py [scoring] [training] [growth] [toy]
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import torch
import transformers

from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.resources import Resources
from ropewalk.contracts.settings import Training
from ropewalk.contracts.sources import STDLIB
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.finding import find_files
from ropewalk.corpus.reading import read_texts
from ropewalk.engine.cost import Footprint, forward_flops, scoring_work, training_work
from ropewalk.engine.cpu import linear
from ropewalk.engine.families import describe
from ropewalk.engine.model import Engine
from ropewalk.engine.source import fetch
from ropewalk.workflow.environment import quiet_libraries
from ropewalk.workflow.hardware import Hardware

K, MIB = 1024, 2**20
SMALL, OTHERS = "EleutherAI/pythia-14m", ["EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM-135M"]


def text(folder, length):
    codec, parts = Codec(folder), []
    for document in read_texts(find_files([STDLIB])):
        parts.append(codec.encode(document.content))
        if sum(map(len, parts)) >= length:
            return np.concatenate(parts)[:length]
    raise ValueError("too little text")


def measure(folder, tokens, ours, training, repeats):
    """The first loss, the median seconds, the process's peak bytes, and its bytes once it had loaded."""
    if ours:
        engine = Engine(folder, describe(folder).geometry, device="cpu", training=training)
        model, identity, every = engine.model, engine.geometry.identity, np.arange(1, len(tokens))
    else:
        model, ids = (
            transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
            torch.tensor(tokens[None]),
        )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)

    def score():
        with torch.no_grad():
            return (
                engine.losses(tokens, identity).mean()
                if ours
                else model(ids, labels=ids, use_cache=False).loss.item()
            )

    def step():
        if ours:
            loss = engine.learn(tokens, identity, every, np.full(len(every), 1 / len(every))).mean()
        else:
            loss = model(ids, labels=ids, use_cache=False).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    loaded, losses, times = psutil.Process().memory_info().rss, [], []
    for _ in range(repeats):
        began = time.perf_counter()
        losses.append(step() if training else score())
        times.append(time.perf_counter() - began)
    return losses[0], statistics.median(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * K, loaded


def apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure, *arguments).result()


def matmul_peak():
    """FLOP/s of the faster of this machine's two matmul libraries."""
    square, times = torch.randn(2048, 2048), []
    for multiply in [linear, torch.nn.functional.linear] * 4:
        began = time.perf_counter()
        multiply(square, square)
        times.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(times)


def side_by_side(name, length, training, peak):
    folder = fetch(name)
    tokens, repeats = text(folder, length), 5 if name == SMALL or length <= K else 1
    stock, ours = (apart(folder, tokens, each, training, repeats) for each in (False, True))
    flops = forward_flops(describe(folder), length, length) * (3 if training else 1)  # none recomputed
    print(
        f"{name} {'step' if training else 'scoring'} at {format_length(length)}: "
        f"{ours[1]:.2f} s against {stock[1]:.2f} ({stock[1] / ours[1]:.2f} × faster); "
        f"{ours[2] / MIB:.0f} MiB against {stock[2] / MIB:.0f} (1/{stock[2] / ours[2]:.1f}); "
        f"{flops / ours[1] / peak:.0%} of peak against {flops / stock[1] / peak:.0%}; "
        f"losses differ by {abs(ours[0] - stock[0]):.1e}",
        flush=True,
    )


def growth(training, lengths):
    folder = fetch(SMALL)
    model, hardware = describe(folder), Hardware.here(Resources())
    footprint = Footprint(model, "float32", gpu=False)
    for length in lengths:
        memory = (
            footprint.training(length, Training(), 1, 1, False) if training else footprint.scoring(length)
        )
        work = training_work(model, length) if training else scoring_work(model, length, length)
        planned = hardware.seconds(work, "float32", 1)
        _, seconds, peak, loaded = apart(folder, text(folder, length), True, training, 1)
        print(
            f"{'step' if training else 'scoring'} at {format_length(length)}: peak {peak / MIB:.0f} MiB, "
            f"{(peak - loaded) / MIB:.0f} above the loaded model; {seconds:.1f} s; "
            f"plan / measured: memory {memory.host / peak:.2f}, time {planned / seconds:.2f}",
            flush=True,
        )


def toy(length, last=8):
    """Scores every token. The reference shares no code with Ropewalk or transformers."""
    torch.manual_seed(0)
    shape = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=64, initializer_range=0.8, **shape)
    )
    rope_map, tokens = (
        RopeMap(factors=[1, 4, 64, 512], attention_factor=1.1),
        np.random.default_rng(0).integers(64, size=length),
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        engine = Engine(Path(folder), describe(Path(folder)).geometry, device="cpu")
        losses = engine.losses(tokens, rope_map)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / K
    weights = {name.split(".")[-2]: each.detach().double().numpy() for name, each in model.named_parameters()}

    def norm(x):  # the norms' own weights are ones
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + model.config.rms_norm_eps)

    def reference(phase_type):
        x = weights["embed_tokens"][tokens]
        q, k, v = (norm(x) @ weights[f"{name}_proj"].T for name in "qkv")
        rates = 10_000.0 ** -(np.arange(4) / 4) / np.array(rope_map.factors)
        turns = 1.1 * np.exp(
            1j * np.outer(np.arange(length, dtype=phase_type), rates.astype(phase_type)).astype(np.float64)
        )
        q, k = ((each[:, :4] + 1j * each[:, 4:]) * turns for each in (q, k))
        for row in range(length - 1 - last, length - 1):
            scores = (k[: row + 1] @ q[row].conj()).real / np.sqrt(8)
            shares = np.exp(scores - scores.max())
            h = x[row] + weights["o_proj"] @ (shares @ v[: row + 1] / shares.sum())
            gate, up = (weights[f"{name}_proj"] @ norm(h) for name in ("gate", "up"))
            logits = weights["lm_head"] @ norm(h + weights["down_proj"] @ (gate / (1 + np.exp(-gate)) * up))
            yield np.log(np.exp(logits).sum()) - logits[tokens[row + 1]]

    exact, rounded = (np.array(list(reference(each))) for each in (np.float64, np.float32))
    print(
        f"toy: {np.isfinite(losses).sum():,} finite losses, peak {peak:.0f} MiB; the last {last} differ from "
        f"float64 by {np.abs(losses[-last:] - exact).max():.1e}. float32 phases alone would move them by "
        f"{np.abs(rounded - exact).max():.1e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scoring", "training", "growth"])
    parser.add_argument("--toy-length", type=int, default=2048 * K)
    arguments = parser.parse_args()
    quiet_libraries()
    peak = matmul_peak()
    print(f"{torch.get_num_threads()} threads; matmul peak {peak / 1e9:.0f} GFLOP/s", flush=True)
    if "scoring" in arguments.parts:
        for name, length in [(SMALL, 8 * K), *((name, length) for name in OTHERS for length in (K, 8 * K))]:
            side_by_side(name, length, False, peak)
    if "training" in arguments.parts:
        side_by_side(SMALL, 4 * K, True, peak)
        side_by_side(OTHERS[1], K, True, peak)
        growth(True, [16 * K, 32 * K])
    if "growth" in arguments.parts:
        growth(False, [16 * K, 48 * K, 160 * K])
    if "toy" in arguments.parts:
        toy(arguments.toy_length)


if __name__ == "__main__":
    main()
