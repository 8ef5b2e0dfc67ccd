"""Tiny models, text and projects. Everything is seeded and made here; nothing is downloaded."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from ropewalk.contracts.position import Position, Regime, RopeMap
from ropewalk.contracts.settings import Rung, Training
from ropewalk.engine.families import describe
from ropewalk.engine.model import Engine
from ropewalk.train.mixture import Mixture

ROOT = Path(__file__).parents[1]
BOS = 256
WORDS = "rope walk hemp twist strand yarn coil tar shed lay splice knot cord fibre wheel hook".split()  # noqa: SIM905

PARTICULAR = {
    "gemma3_text": {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 24,
        "query_pre_attn_scalar": 16,
    },
    "phi3": {"pad_token_id": None, "original_max_position_embeddings": 256},
    "olmo2": {"pad_token_id": None},
}
RECIPE = """\
base: {model: ./model}
corpus: {paths: text}
target: 1k
ladder:
  - {length: 384, steps: 2}
  - {length: 512, steps: 4, sequence_length: 448}
recovery: [256]
search:
  rungs: {objective: perplexity, passes: 7, documents: 1}
  target: {passes: 7, documents: 2, needles: 2}
  recovery: {passes: 5, documents: 1, needles: 1}
train: {learning_rate: 1e-3, warmup_steps: 1, short_share: 0.5}
evaluation: {documents: 2, passkeys: 2, target_passkeys: 3, minutes: 0.001}
# A random model retrieves nothing. The gates' own tests are in tests/evaluate.
gates: {passkey_accuracy: 0}
"""


CHAT = (
    "<s>{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    "{{ '[assistant]' * add_generation_prompt }}"
)


def save_tokenizer(folder, bos=True, chat=None):
    """One token per byte."""
    vocabulary = {piece: index for index, piece in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>"])
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", chat_template=chat
    ).save_pretrained(folder)


def save_model(folder, family="llama", window=256, seed=0, **changes):
    """Weights are large enough that attention, and so the map, matters."""
    settings = {
        "vocab_size": 260,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": window,
        "bos_token_id": BOS,
        "eos_token_id": None,
    } | ({} if family == "gpt_neox" else {"num_key_value_heads": 1, "head_dim": 16})
    settings |= PARTICULAR.get(family, {})
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **settings | changes)
    )
    rng = np.random.default_rng(seed)
    for _, parameter in sorted(model.named_parameters()):
        if parameter.ndim == 2:
            parameter.data = torch.tensor(rng.normal(0, 0.25, parameter.shape), dtype=torch.float32)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return Path(folder)


def engine_of(folder, **options):
    return Engine(folder, describe(folder).geometry, device="cpu", **options)


def mixture_of(folder, store, steps=6, positions="contiguous", **settings):
    geometry = describe(folder).geometry
    rung = Rung(length=1024, sequence_length=512, steps=steps, positions=positions)
    training = Training(**{"learning_rate": 3e-3, "warmup_steps": 1} | settings)
    return Mixture(store, geometry, rung, ramp_map(geometry.pairs), training, seed=0)


def stock(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def ramp_map(pairs, top=4.0, **fields):
    return RopeMap(factors=np.geomspace(1, top, pairs).tolist(), **fields)


def two_regimes(geometry, short=16, long=64, **fields):
    regimes = (
        Regime(limit=short, map=geometry.identity),
        Regime(limit=long, map=ramp_map(geometry.pairs, attention_factor=1.2, **fields)),
    )
    return Position(geometry=geometry, regimes=regimes)


def tokens(length, seed=0):
    return np.random.default_rng(seed).integers(0, 256, length)


def ids(length, seed=0):
    return torch.from_numpy(tokens(length, seed))[None]


@torch.no_grad()
def logits_under(engine, rope_map, input_ids):
    with engine.rotary.bind([rope_map]):
        return engine.model(input_ids, use_cache=False).logits


def prose(characters, seed):
    rng = random.Random(seed)
    lines = (" ".join(rng.choices(WORDS, k=8)) + ".\n" for _ in range(characters // 24 + 1))
    return "".join(lines)[:characters]


def save_text(folder, documents=10):
    folder.mkdir(parents=True)
    for number in range(documents):
        (folder / f"{number}.txt").write_text(prose(2200 + 150 * number, number))
    return folder


def save_project(folder):
    save_model(folder / "model")
    save_text(folder / "text")
    (folder / "ropewalk.yaml").write_text(RECIPE)
    return folder


def command(project, *arguments):
    return [sys.executable, "-m", "ropewalk", "-C", str(project), *map(str, arguments)]


def cli(project, *arguments, ok=True, **options):
    """The real command, in a process of its own."""
    result = subprocess.run(command(project, *arguments), capture_output=True, text=True, **options)
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def cli_json(project, *arguments, **options):
    return json.loads(cli(project, *arguments, "--json", **options).stdout)


def tool(name, *arguments, cwd):
    """A program from this environment, as if the environment were activated."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "DVC_NO_ANALYTICS": "1"}
    result = subprocess.run(
        [name, *map(str, arguments)], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def process_id_worker(device):
    return lambda task: os.getpid()


def stage_path(project, name, *settings):
    stages = cli_json(project, "plan", *settings)["stages"]
    return Path(next(each["path"] for each in stages if each["name"] == name))


def wait_for(condition, process):
    while not (found := condition()):
        assert process.poll() is None
        time.sleep(0.02)
    return found


def logged_steps(stage):
    return [json.loads(line)["step"] for line in (stage / "events.jsonl").read_text().splitlines()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
