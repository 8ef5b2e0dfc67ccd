"""The GPU path: checked against the CPU, run at 2,097,152 tokens, and timed beside stock transformers.

    PYTHONPATH=src python benchmarks/gpu.py [--model FOLDER] [--peak-tflops N]

It needs torch, transformers, NumPy and pydantic, and no other part of Ropewalk's installation.
`--rehearse` runs the same code at toy sizes on any machine, and its figures mean nothing.
"""

import argparse
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import transformers

from ropewalk.engine.cost import Footprint, forward_flops, layer_parameters
from ropewalk.engine.families import describe
from ropewalk.engine.model import Engine, Packing, default_device
from ropewalk.engine.precision import choose_precision
from ropewalk.engine.source import fetch
from ropewalk.rope.formulas import formula_map

K, GIB = 1024, 2**30
LLAMA2_7B = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000}
LLAMA3_8B = LLAMA2_7B | {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
TOY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 300,
}
DEVICE = default_device()


def timed(work):
    """The result, the seconds, and the peak GiB on the GPU."""
    if DEVICE.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    result = work()
    torch.get_device_module(DEVICE).synchronize()
    return (
        result,
        time.perf_counter() - began,
        torch.cuda.max_memory_allocated() / GIB if DEVICE.type == "cuda" else 0,
    )


@contextmanager
def random_model(shape, layers, **more):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(num_hidden_layers=layers, max_position_embeddings=128, **shape, **more)
    with tempfile.TemporaryDirectory() as folder:
        with DEVICE:
            transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
        yield Path(folder), describe(Path(folder))


def tokens_for(model, length):
    return np.random.default_rng(0).integers(model.vocab_size, size=length)


def verdict(holds, text):
    print(f"{'ok  ' if holds else 'FAIL'} {text}", flush=True)
    return holds


def against_cpu(arguments):
    """Losses and gradients, over several tiles and packed documents."""
    with random_model(TOY | {"hidden_size": 256}, 2, initializer_range=0.08) as (folder, model):
        tokens, every = tokens_for(model, 5000), np.arange(1, 5000)
        packing, rope_map = (
            Packing([0, 4300], np.r_[0:4300, 0:700]),
            formula_map("yarn", model.geometry, 5000),
        )

        def learn(device, precision):
            engine = Engine(folder, model.geometry, precision, device=device, training=True)
            engine.tile, engine.offload = 2048, True
            losses = engine.learn(tokens, rope_map, every, np.ones(4999), packing)
            return (
                losses,
                torch.cat([each.grad.flatten().cpu() for each in engine.model.parameters()]),
                engine.backend,
            )

        losses, gradient, _ = learn("cpu", "float32")

        def errors(found, other, backend):
            return np.array([np.abs(found - losses).mean(), (other - gradient).norm() / gradient.norm()])

        for precision, allowed in (("float32", 1e-3), ("bfloat16", 2 * errors(*learn("cpu", "bfloat16")))):
            off = errors(*(found := learn(DEVICE, precision)))
            text = (
                f"{precision} with {found[2].attention}: losses off by {off[0]:.1e}, gradient by {off[1]:.1e}"
            )
            yield verdict((off < allowed).all(), text)


def small_model(arguments):
    """In bfloat16, since float32 would take minutes. Whether that suits the model is shown beside it."""
    folder = fetch(arguments.model)
    model, length = describe(folder), arguments.length
    text = transformers.AutoTokenizer.from_pretrained(folder)(Path(argparse.__file__).read_text())[
        "input_ids"
    ]
    tokens, rope_map = np.resize(text, length), formula_map("yarn", model.geometry, length)
    print("    ", repr(choose_precision(folder, model.geometry, [tokens[: 2 * K]])))
    engine = Engine(folder, model.geometry, "bfloat16")
    losses, seconds, peak = timed(lambda: engine.losses(tokens, rope_map))
    drift = abs(losses[: K - 1].mean() - engine.losses(tokens[:K], rope_map).mean())
    yield verdict(
        np.isfinite(losses).all() and drift < 0.02,
        f"{arguments.model} at {length:,}: {seconds:.0f} s, {peak:.1f} GiB; "
        f"its start differs from a short pass by {drift:.1e}",
    )


def large_layer(arguments):
    with random_model(TOY if arguments.rehearse else LLAMA2_7B, 1) as (folder, model):
        engine, length = Engine(folder, model.geometry, "bfloat16"), arguments.length
        tokens, identity = tokens_for(model, length), model.geometry.identity
        engine.losses(tokens[: 2 * engine.tile], identity)  # chooses and compiles the kernels
        losses, seconds, peak = timed(lambda: engine.losses(tokens, identity))
    whole = peak + 31 * 2 * layer_parameters(model) / GIB
    planned = (
        Footprint(model.model_copy(update={"layers": 32}), "bfloat16", True).scoring(length).device / GIB
    )
    share = forward_flops(model, length, length) / seconds / (arguments.peak_tflops * 1e12)
    yield verdict(
        np.isfinite(losses).all() and whole < 72,
        f"a 7B layer at {length:,}, with 31 more layers' weights: {whole:.1f} GiB (plan: {planned:.1f})",
    )
    yield verdict(
        share >= 0.6,
        f"{seconds:.0f} s with {engine.backend.attention}: {share:.0%} of {arguments.peak_tflops:g} TFLOP/s",
    )


def beside_stock(arguments):
    """Stock has SDPA and gradient checkpointing. Where its logits do not fit, the length is halved."""

    def ours(folder, model, tokens, training):
        engine = Engine(folder, model.geometry, "bfloat16", training=training)

        def run(tokens):
            every, identity = np.arange(1, len(tokens)), model.geometry.identity
            if training:
                return engine.learn(tokens, identity, every, np.full(len(every), 1 / len(every))).mean()
            return engine.losses(tokens, identity).mean()

        run(tokens[: 2 * engine.tile])
        return timed(lambda: run(tokens))

    def stock(folder, model, tokens, training):
        dtype = torch.float32 if training else torch.bfloat16
        loaded = (
            transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(DEVICE).train(training)
        )
        loaded.gradient_checkpointing_enable()

        def run(tokens):
            ids = torch.tensor(tokens[None], device=DEVICE)
            with torch.set_grad_enabled(training), torch.autocast(DEVICE.type, torch.bfloat16, training):
                loss = loaded(ids, labels=ids, use_cache=False).loss
            if training:
                loss.backward()
            return loss.item()

        run(tokens[:K])
        return timed(lambda: run(tokens))

    with random_model(TOY if arguments.rehearse else LLAMA3_8B, 2) as (folder, model):
        for training in (False, True):
            length, theirs = min(arguments.length, 128 * K), None
            while not theirs:
                what, tokens = (
                    f"{'a step' if training else 'scoring'} at {length:,}",
                    tokens_for(model, length),
                )
                loss, seconds, peak = ours(folder, model, tokens, training)
                try:
                    theirs = stock(folder, model, tokens, training)
                except torch.OutOfMemoryError:
                    print(
                        f"     {what}: {seconds:.2f} s, {peak:.1f} GiB; stock runs out of memory", flush=True
                    )
                    length //= 2
            yield verdict(
                abs(loss - theirs[0]) < 0.01,
                f"{what}: {seconds:.2f} s against {theirs[1]:.2f}, {peak:.1f} GiB against {theirs[2]:.1f}; "
                f"losses differ by {abs(loss - theirs[0]):.1e}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument(
        "--peak-tflops", type=float, default=989, help="Dense bfloat16. The default is an H100 SXM's."
    )
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    arguments.length = 3 * K if arguments.rehearse else 2048 * K
    if DEVICE.type != "cuda" and not arguments.rehearse:
        sys.exit("There is no GPU. Use --rehearse to try the script itself.")
    print(
        torch.cuda.get_device_name() if DEVICE.type == "cuda" else "cpu",
        torch.__version__,
        transformers.__version__,
    )
    results = []
    for part in (against_cpu, small_model, large_layer, beside_stock):
        try:
            results.extend(part(arguments))
        except Exception:  # the other parts still have something to say
            results.append(verdict(False, traceback.format_exc()))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
