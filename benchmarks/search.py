"""The default search beside the formulas, a reference map and stock transformers, in one run.

Every map is judged on held-out text. A pass is the FLOPs of one full-length forward that scores every
token of the search documents. The search's closing check against the formulas is shown apart.
"""

import argparse
import time
from statistics import fmean, median

import torch
import transformers

from ropewalk.api.compare import Judge, base_in_windows, hold_out
from ropewalk.api.search import search_map
from ropewalk.api.subject import Subject
from ropewalk.contracts.lengths import parse_length
from ropewalk.contracts.settings import FastSearch
from ropewalk.engine.model import default_device
from ropewalk.rope.formulas import FORMULAS, formula_map

EVOLUTION_EVALUATIONS = 64 + 40 * 32
CONTENDER = 1.5
"""A formula goes on to all held-out text only if within this ratio of the best on the first document."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--corpus", required=True, help="text to search on")
    parser.add_argument("--held-out", help="text to judge on; by default, part of the corpus")
    parser.add_argument("--length", type=parse_length, required=True)
    parser.add_argument("--judged", type=int, default=5, help="the most held-out documents")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--passes", type=float, nargs="+", default=[FastSearch().budget])
    parser.add_argument(
        "--objectives", nargs="+", default=["perplexity"], choices=["perplexity", "needle", "mixed"]
    )
    parser.add_argument(
        "--needles", type=int, default=0, help="held-out passkey items, for YaRN and each search"
    )
    parser.add_argument("--reference", help="a map file to compare with")
    parser.add_argument("--stock", type=int, default=0, help="stock evaluations to time before each search")
    return parser.parse_args()


@torch.no_grad()
def stock_seconds(model, sequences, repeats: int) -> float:
    """The time of the paper's 1,344 evaluations, scaled from the median of a sample after one warm-up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        for tokens in sequences:
            ids = torch.from_numpy(tokens)[None].to(model.device)
            model(ids, labels=ids).loss.item()
        times.append(time.perf_counter() - started)
    return EVOLUTION_EVALUATIONS * median(times[1:])


def show(result, note: str = "") -> None:
    needles = (
        ""
        if result.needle_loss is None
        else f"  needle loss {result.needle_loss:.3f} ({result.needle_accuracy:.0%})"
    )
    print(f"{result.name:<32} perplexity {result.perplexity:9.2f}{needles}  {note}", flush=True)


def main() -> None:
    options = parse()
    transformers.logging.disable_progress_bar()
    subject, length = Subject(options.model), options.length
    geometry = subject.geometry
    others = list(subject.openings([options.held_out], length)) if options.held_out else None
    searched, held = hold_out(subject.shuffled([options.corpus], length, 0), others, FastSearch().documents)
    held = held[: options.judged]
    print(
        f"{geometry.window} to {length} tokens; {len(searched)} search and {len(held)} held-out document(s)"
    )

    first, text, full = (
        Judge(subject, held[:1], 0),
        Judge(subject, held, 0),
        Judge(subject, held, options.needles),
    )
    show(base_in_windows(subject, held))
    screened = [first.score(name, formula_map(name, geometry, length)) for name in FORMULAS]
    cut, formulas = CONTENDER * min(each.perplexity for each in screened), []
    for each in screened:
        if len(held) == 1 and not options.needles:
            formulas.append(each)
            show(each)
        elif each.perplexity <= cut or (each.name == "yarn" and options.needles):
            formulas.append((full if each.name == "yarn" else text).score(each.name, each.map))
            show(formulas[-1])
        else:
            show(each, "on the first document alone")
    bars = {"best formula": min(each.perplexity for each in formulas)}
    if options.reference:
        show(reference := text.score("reference", subject.read_map(options.reference, length)))
        bars["reference"] = reference.perplexity

    if options.stock:
        stock = transformers.AutoModelForCausalLM.from_pretrained(subject.folder, dtype=torch.float32).to(
            default_device()
        )
    for objective in options.objectives:
        for passes in options.passes:
            results = []
            for seed in range(options.seeds):
                paper = stock_seconds(stock, searched, options.stock) if options.stock else None
                found = search_map(subject, searched, FastSearch(objective=objective, passes=passes), seed)
                cost, check = found.cost, found.check
                results.append(full.score(f"{objective}, {passes:g} passes, seed {seed}", found.map))
                notes = [f"{results[-1].perplexity / bar:.3f} × {name}" for name, bar in bars.items()]
                notes += [f"{cost.evaluations} candidates, {cost.passes:.1f} passes, {cost.seconds:.1f} s"]
                notes += [f"check {check.passes:.1f} passes, {check.seconds:.1f} s"]
                notes += [f"returned {found.replaced_by}"] if found.replaced_by else []
                if paper:
                    notes += [f"1/{paper / cost.seconds:.0f} of stock's {paper:.0f} s"]
                    notes += [f"1/{paper / (cost.seconds + check.seconds):.0f} with the check"]
                show(results[-1], "; ".join(notes))
            print(f"{'  mean':<32} perplexity {fmean(each.perplexity for each in results):9.2f}", flush=True)


if __name__ == "__main__":
    main()
