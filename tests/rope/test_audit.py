import json

import numpy as np
import pytest
import tiny
import transformers
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from ropewalk.api.audit import read_checkpoint
from ropewalk.rope.audit import audit
from ropewalk.rope.formulas import yarn_attention
from ropewalk.rope.reconstruction import first_difference

PLAIN = {
    "model_type": "llama",
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 3,
    "max_position_embeddings": 8192,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
RISING = np.geomspace(1, 4, 8).tolist()
LONG = {
    "rope_type": "longrope",
    "original_max_position_embeddings": 2048,
    "short_factor": RISING,
    "long_factor": RISING,
}


@pytest.fixture
def read(tmp_path):
    def read(**changes):
        (tmp_path / "config.json").write_text(json.dumps(PLAIN | changes))
        return read_checkpoint(str(tmp_path))

    return read


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"rope_theta": 5e5, "head_dim": 32},
        {"rope_scaling": {"type": "linear", "factor": 4.0}},
        {"rope_scaling": YARN, "rope_theta": 5e4},
        {"rope_scaling": LONG},
        {"rope_scaling": YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    ],
)
def test_a_sound_config_has_no_fault_and_transformers_phases(read, changes):
    found, findings = audit(*read(**changes))
    stock = LlamaRotaryEmbedding(transformers.LlamaConfig.from_dict(json.loads(json.dumps(PLAIN | changes))))
    assert [each.severity for each in findings] == ["info"]
    np.testing.assert_allclose(found.regimes[0].frequencies, stock.inv_freq, rtol=1e-5)
    assert found.regimes[0].attention_factor == pytest.approx(stock.attention_scaling)
    assert found.kv_bytes_per_token == 2 * 3 * 2 * found.rotary_width * 4


@pytest.mark.parametrize(
    ("changes", "severity", "message"),
    [
        ({"original_max_position_embeddings": 2048}, "error", "has no scaling"),
        ({"max_position_embeddings": 32768}, "warning", "Was it trained so"),
        (
            {"rope_scaling": {"type": "yarn", "factor": 4.0}},
            "error",
            "original_max_position_embeddings is missing",
        ),
        ({"rope_scaling": YARN, "original_max_position_embeddings": 4096}, "error", "has 2 values"),
        ({"rope_scaling": YARN | {"factor": 2.0}}, "error", "2,048 × 2 is 4,096"),
        ({"rope_scaling": YARN | {"factor": 8.0}}, "warning", "stops it at 8,192"),
        ({"rope_parameters": {"rope_theta": 5e4}}, "warning", "transformers 4 falls back"),
        ({"rope_parameters": YARN | {"rope_theta": 5e4}, "rope_scaling": YARN}, "error", "4 and 5 fall back"),
        ({"rope_parameters": YARN}, "warning", "runs the model unscaled"),
        ({"rope_parameters": YARN | {"factor": 2.0}, "rope_scaling": YARN}, "error", "disagree on factor"),
        ({"rotary_pct": 0.25, "partial_rotary_factor": 0.5}, "error", "partial_rotary_factor has 2 values"),
        ({"rope_scaling": YARN | {"type": "linear"}}, "error", "type is linear"),
        ({"rope_scaling": {"type": "linear", "factor": 4.0, "beta_fast": 32}}, "error", "fields of yarn"),
        ({"rope_scaling": {"type": "linear", "factor": 16.0}}, "warning", "blurs"),
        (
            {"rope_scaling": {"type": "linear"}, "max_position_embeddings": None, "hidden_size": 4},
            "error",
            "cannot be derived",
        ),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "warning", "cached keys"),
        ({"rope_scaling": {"type": "mystery"}}, "error", "'mystery'"),
        ({"rope_scaling": YARN | {"beta_fast": 1, "beta_slow": 32}}, "error", "ramp is reversed"),
        ({"rope_scaling": YARN | {"attention_factor": yarn_attention(4) ** 2}}, "error", "applied twice"),
        ({"rope_scaling": LONG | {"attention_factor": 1.5}}, "warning", "vLLM and SGLang read"),
        (
            {"rope_scaling": LONG | {"long_factor": [4.0]}},
            "error",
            "long_factor has 1 values, and the model has 8",
        ),
        ({"rope_scaling": LONG | {"long_factor": RISING[::-1]}}, "warning", "may be permuted"),
        ({"rope_scaling": LONG | {"short_factor": [1.0] * 8}}, "warning", "switches maps past 2,048"),
        ({"rope_scaling": LONG | {"long_factor": [1.0] * 8}}, "error", "may be swapped"),
        ({"rope_scaling": {"type": "longrope", "long_factor": RISING}}, "error", "needs 'short_factor'"),
        ({"rope_scaling": LONG | {"start_token_threshold": 4}}, "error", "No stock runtime implements"),
        ({"model_type": "mistral"}, "warning", "All layers attend to the last 4,096"),
        ({"model_type": "gpt2"}, "info", "learned positions"),
        ({"model_type": "bloom"}, "info", "ALiBi"),
        ({"model_type": "falcon", "alibi": True}, "info", "ALiBi"),
    ],
)
def test_each_fault_is_named(read, changes, severity, message):
    assert any(each.severity == severity and message in each.message for each in audit(*read(**changes))[1])


def test_the_same_phases_however_they_are_spelled(read):
    linear, unscaled = read(rope_scaling={"type": "linear", "factor": 4.0})[0], read()[0]
    even = LONG | {"short_factor": [4.0] * 8, "long_factor": [4.0] * 8, "attention_factor": 1.0}
    assert first_difference(linear, read(rope_parameters=even)[0]) is None
    assert (
        linear.reconstruct().cache_identity
        == read(rope_parameters=even)[0].reconstruct().cache_identity
        != unscaled.reconstruct().cache_identity
    )
    assert "attention factors" in first_difference(
        linear, read(rope_scaling=even | {"attention_factor": 1.1})[0]
    )
    switching = read(rope_scaling=even | {"short_factor": [1.0] * 8})[0]
    assert first_difference(unscaled, switching).startswith("At 2,049 tokens, pair 0")
    assert first_difference(read(max_position_embeddings=2048)[0], switching) is None
    neox = read(model_type="gpt_neox", rotary_pct=1.0, rotary_emb_base=500)[0]
    assert first_difference(neox, read(rope_parameters={"rope_theta": 500})[0]) is None


def test_a_release_passes_its_own_audit(finished):
    status = tiny.cli_json(finished, "status")["releases"]
    found = tiny.cli_json(finished, "audit", status[1]["path"], "--against", status[0]["path"])
    assert {each["severity"] for each in found["findings"]} == {"info"} and found["same_phases"] is False


def test_a_model_whose_layers_differ(read):
    gemma = {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "num_attention_heads": 8,
        "num_hidden_layers": 34,
    }
    config, _ = read(text_config=gemma, torch_dtype="bfloat16")
    found, findings = audit(config, None)
    assert (found.rotary_width, found.kv_bytes_per_token) == (256, 34 * 2 * 4 * 256 * 2)
    assert {each.severity for each in findings} == {"info"}
    assert "sliding layers" in first_difference(
        config, read(text_config=gemma | {"rope_local_base_freq": 1e6})[0]
    )
