"""The corpus stage's work on a large corpus, beside the tokenizer's own batch rate.

The corpus is made of the given text's lines in random order: JSONL records, and one text file of 20 MB.
"""

import argparse
import json
import random
import resource
import tempfile
import time
from pathlib import Path

from ropewalk.contracts.settings import Splits
from ropewalk.corpus.building import build_store
from ropewalk.corpus.codec import Codec, load_tokenizer
from ropewalk.corpus.finding import find_files
from ropewalk.corpus.reading import read_texts
from ropewalk.engine.source import fetch
from ropewalk.workflow.environment import quiet_libraries

SAMPLE, BATCH = 30e6, 256


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--text", default="python-stdlib")
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--record-bytes", type=int, default=8000)
    options = parser.parse_args()
    quiet_libraries()
    lines = [
        line for each in read_texts(find_files([options.text])) for line in each.content.splitlines(True)
    ]
    rng, mean = random.Random(0), sum(map(len, lines)) / len(lines)

    def document(size):
        return "".join(rng.choices(lines, k=round(size / mean)))

    def records(size):
        return (document(options.record_bytes) for _ in range(int(size / options.record_bytes)))

    source = fetch(options.model, weights=False)
    tokenizer, sample = load_tokenizer(source), list(records(SAMPLE))

    def stock_rate():
        began = time.perf_counter()
        for start in range(0, len(sample), BATCH):
            tokenizer(sample[start : start + BATCH], return_attention_mask=False, verbose=False)
        return SAMPLE / (time.perf_counter() - began)

    with tempfile.TemporaryDirectory() as name:
        folder, size = Path(name), options.gigabytes * 1e9
        (folder / "long.txt").write_text(document(20e6))
        with (folder / "records.jsonl").open("w") as file:
            file.writelines(json.dumps({"text": each}) + "\n" for each in records(size - 20e6))
        before, began = stock_rate(), time.perf_counter()
        manifest = build_store(read_texts(find_files([name])), Codec(source), Splits(), 0, folder)
        ours = size / (time.perf_counter() - began)
        stock = (before + stock_rate()) / 2
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{len(manifest.documents):,} documents: {ours / 1e6:.2f} MB/s, {ours / stock:.0%} of the "
        f"tokenizer's {stock / 1e6:.2f}; peak {peak:.2f} GB"
    )


if __name__ == "__main__":
    main()
