"""Each family through the real stages, in this process, and then into stock transformers."""

import json
import shutil

import numpy as np
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file
from torch.testing import assert_close

import ropewalk
from ropewalk import Refusal
from ropewalk.api.export import export
from ropewalk.contracts.position import Regime
from ropewalk.contracts.project import Project
from ropewalk.engine.cost import cache_bytes
from ropewalk.engine.families import FAMILIES, describe
from ropewalk.engine.model import Packing
from ropewalk.engine.source import dress
from ropewalk.release.bundle import verify
from ropewalk.workflow.dag import mark_stages, plan_recipe
from ropewalk.workflow.entry import execute
from ropewalk.workflow.folder import StageFolder
from ropewalk.workflow.staleness import assess

RECIPE = """\
base: {model: ./model}
corpus: {paths: text}
target: 512
ladder: [{length: 512, steps: 1, sequence_length: 384, positions: skipped}]
search: {rungs: {objective: perplexity, passes: 3, documents: 1}, target: keep, recovery: none}
recovery: [256]
train: {learning_rate: 1e-3, embeddings: false}
evaluation: {documents: 1, passkeys: 1, target_passkeys: 1, minutes: 0}
gates: {passkey_accuracy: 0, short_perplexity: 9, long_perplexity: 9, exported_short_perplexity: 9,
  boundary_perplexity: 9}
"""
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
AS_PUBLISHED = {
    "llama": {"rope_parameters": LLAMA3},
    "phi3": {"sliding_window": 255, "partial_rotary_factor": 0.75, "auto_map": {"AutoConfig": "x.Y"}},
    "gemma3_text": {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 5000.0},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_search_training_export_and_stock_reload(tmp_path, family):
    base = tiny.save_model(tmp_path / "model", family, **AS_PUBLISHED.get(family, {}))
    tiny.save_tokenizer(base, chat=tiny.CHAT)
    transformers.GenerationConfig(do_sample=True, temperature=0.6).save_pretrained(base)
    tiny.save_text(tmp_path / "text")
    (tmp_path / "ropewalk.yaml").write_text(RECIPE)
    project = Project(tmp_path)
    mark_stages(project, assess(pipeline := plan_recipe(project, None, until="seal"), project))
    for job in pipeline.jobs:
        execute(stage := StageFolder.of(project, job))
        if job.name in ("assemble", "seal"):
            shutil.copytree(stage.out, tmp_path / "bundle", dirs_exist_ok=True)
    bundle = verify(tmp_path / "bundle")
    assert bundle.verdict.failures == ()
    export(bundle, out := tmp_path / "export")

    before, after = (load_file(each / "model.safetensors") for each in (base, out))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed and not any("embed" in name or "head" in name for name in changed)
    model, ids, stock = ropewalk.load(bundle.folder)[0], tiny.ids(250), tiny.stock(out)
    greedy = {
        "max_new_tokens": 12,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    ours, theirs = (
        each.generate(ids, attention_mask=torch.ones_like(ids), **greedy) for each in (model, stock)
    )
    assert_close(ours.logits, theirs.logits, atol=2e-3, rtol=0)
    assert transformers.AutoTokenizer.from_pretrained(out).chat_template == tiny.CHAT
    assert stock.generation_config.temperature == 0.6
    assert "auto_map" not in json.loads((out / "config.json").read_text())
    assert bundle.manifest.position_contract.removed_sliding_window == {"mistral": 4096, "phi3": 255}.get(
        family
    )


def test_gemma_s_local_layers_keep_their_window_and_frequencies(tmp_path):
    base = tiny.save_model(tmp_path / "base", "gemma3_text", **AS_PUBLISHED["gemma3_text"])
    model, engine, rope_map = describe(base), tiny.engine_of(base), tiny.ramp_map(8, attention_factor=1.3)
    dress(
        new := shutil.copytree(base, tmp_path / "new", ignore=shutil.ignore_patterns("tok*")),
        base,
        model.geometry,
        Regime(limit=1024, map=rope_map),
        "float32",
    )
    old, stock = tiny.stock(base).model, tiny.stock(new).model
    assert_close(stock.rotary_emb.sliding_attention_inv_freq, old.rotary_emb.sliding_attention_inv_freq)
    assert_close(
        old.rotary_emb.full_attention_inv_freq / stock.rotary_emb.full_attention_inv_freq,
        torch.tensor(rope_map.factors),
    )
    assert (stock.config.sliding_window, stock.config.layer_types) == (24, old.config.layer_types)
    assert cache_bytes(model, 1024, "float32") == 2 * (1024 + 24) * 16 * 4

    # With the global layer's attention switched off, skipped positions must change nothing.
    engine.model.model.layers[1].self_attn.o_proj.weight.data.zero_()
    tokens, skipped = tiny.tokens(60), Packing([0], np.r_[0:30, 700:730])
    np.testing.assert_allclose(
        engine.losses(tokens, rope_map, packing=skipped), engine.losses(tokens, rope_map), atol=1e-5
    )


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "gpt2"}, "no rotary positions"),
        ({"model_type": "falcon", "alibi": True}, "no rotary positions"),
        ({"model_type": "mixtral"}, "has not been tested"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "x.Y"}}, "needs remote code"),
        ({"model_type": "llama", "quantization_config": {"bits": 4}}, "quantised"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30.0}, "does not implement"),
        ({"model_type": "gemma3_text", "num_hidden_layers": 2}, "no global layer"),
    ],
)
def test_another_model_is_refused_from_its_config_with_the_reason(tmp_path, config, cause):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(Refusal, match=cause):
        describe(tmp_path)


def test_the_way_forward_for_a_gemma_that_reads_images_keeps_its_text_model(tmp_path):
    text = transformers.AutoConfig.from_pretrained(tiny.save_model(tmp_path / "shape", "gemma3_text"))
    sight = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    whole = transformers.Gemma3ForConditionalGeneration(
        transformers.Gemma3Config(text_config=text, vision_config=sight)
    )
    whole.save_pretrained(tmp_path / "whole")
    tiny.save_tokenizer(tmp_path / "whole")
    with pytest.raises(Refusal, match="also reads images") as refusal:
        describe(tmp_path / "whole")
    exec(str(refusal.value).partition("\n")[2], {"NAME": tmp_path / "whole", "FOLDER": tmp_path / "text"})
    engine, ids = tiny.engine_of(tmp_path / "text"), tiny.ids(40)
    assert_close(
        tiny.logits_under(engine, engine.geometry.identity, ids), whole(ids).logits, atol=1e-5, rtol=0
    )
