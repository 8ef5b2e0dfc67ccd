import shutil

import pytest
import tiny
import torch
import two_ranks
from torch.testing import assert_close

from ropewalk.train.team import Team


def test_two_ranks_each_hold_half_and_give_one_rank_s_gradient(tmp_path, store):
    tiny.save_model(tmp_path / "llama", tie_word_embeddings=True)
    tiny.save_model(tmp_path / "gpt_neox", "gpt_neox")
    shutil.copytree(store._folder, tmp_path / "store")
    meeting = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    tiny.tool("torchrun", *meeting, "--nproc-per-node=2", two_ranks.__file__, tmp_path, cwd=tmp_path)
    ranks = [torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(2)]
    for case, (_, group, _) in two_ranks.CASES.items():
        alone, first, second = two_ranks.one_update(tmp_path, case, Team()), ranks[0][case], ranks[1][case]
        assert_close(first["gradients"], alone["gradients"], atol=1e-5, rtol=1e-3)
        assert first["metrics"] == second["metrics"] == pytest.approx(alone["metrics"], abs=1e-5)
        assert first["held"] == second["held"] == alone["held"] / 2
        if group == 2:
            assert first["rows"] == second["rows"] == [(rows + 1) // 2 for rows in alone["rows"]]
        else:
            assert (first["rows"], second["rows"]) == (alone["rows"][::2], [alone["rows"][1], 2])
