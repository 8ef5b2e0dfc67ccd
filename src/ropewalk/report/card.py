"""The Hugging Face model card that a bundle and its exports carry."""

import json
import re

from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.dossier import Dossier
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.position import Regime
from ropewalk.report import tables

_SERVING = """\
```sh
vllm serve FOLDER --max-model-len {length} --dtype {dtype}
python -m sglang.launch_server --model-path FOLDER --context-length {length} --dtype {dtype}
transformers serve FOLDER  # transformers 5
# transformers 5, or 4 for any family but Phi-3 and OLMo 2:
python -c "import transformers; print(transformers.pipeline('text-generation', 'FOLDER')('Hello'))"
```"""


def _text(value: object) -> str:
    """Names from a user's files stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|#&!]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))


def _table(title: str, table: tables.Table) -> list[str]:
    rows = [map(_text, table.columns), ["---"] * len(table.columns), *(map(_text, row) for row in table.rows)]
    return [f"## {title}", "\n".join(f"| {' | '.join(row)} |" for row in rows)] if table.rows else []


def model_card(dossier: Dossier, exported: Regime | None = None) -> str:
    """`exported` is the one regime of an export."""
    manifest, verdict = dossier.manifest, dossier.verdict
    name, target = manifest.checkpoint.model_id, exported or manifest.position_contract.target
    header = [
        "---",
        "library_name: transformers",
        "pipeline_tag: text-generation",
        "tags: [longrope, ropewalk]",
    ]
    header += [f"base_model: {json.dumps(name)}"] if manifest.checkpoint.revision else []
    use = (
        "Stock runtimes cannot load it, since its map has start tokens."
        if target.map.start_tokens
        else "In a stock runtime, the one map in `config.json` serves every length up to the config's limit."
    )
    parts = [
        "\n".join([*header, "---"]),
        f"# {_text(name)} at {format_length(target.limit)} tokens",
        f"Model `{manifest.model_digest[:SHORT]}` was extended with LongRoPE by Ropewalk, "
        f"under its base's licence. "
        f"It **{'passed' if verdict.passed else 'failed'}** its gates on the {verdict.split} split "
        f"of its corpus.",
        *(f"- {_text(failure)}." for failure in verdict.failures),
        f"The figures are for `ropewalk.load`, which gives each request the map of its own length. {use}",
        *(
            []
            if target.map.start_tokens
            else [_SERVING.format(length=target.limit, dtype=manifest.runtime_contract.cache_dtype)]
        ),
        *filter(None, [tables.caveat(dossier)]),
        *_table("Lengths", tables.lengths(dossier)),
        *_table("Perplexity and passkeys", tables.by_length(dossier)),
        *_table("Short requests under the target's map", tables.recovery(dossier)),
        *_table("Items answered", tables.by_task(dossier.evaluation)),
        *_table("Effective lengths", tables.effective(dossier)),
        *_table("Public suites", tables.suites(dossier)),
        *_table("Lineage", tables.lineage(dossier)),
    ]
    return "\n\n".join(parts) + "\n"
