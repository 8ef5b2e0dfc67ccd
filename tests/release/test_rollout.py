"""A rollout, with its evidence from real servers on loopback."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import mlflow
import pytest
import shelves
import tiny
import transformers

import ropewalk
from ropewalk import Refusal
from ropewalk.api.endpoint import Server, check_endpoint
from ropewalk.api.export import export
from ropewalk.contracts.history import Trial
from ropewalk.contracts.journal import ignore
from ropewalk.contracts.project import Project
from ropewalk.release import lifecycle
from ropewalk.release.bundle import verify
from ropewalk.release.ledger import Ledger
from ropewalk.release.lookup import open_release
from ropewalk.workflow.launcher import kill_family


@contextmanager
def serving(program, *arguments, cwd):
    port = tiny.free_port()
    command = [
        Path(sys.executable).with_name(program),
        *map(str, arguments),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    process, url = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL), f"http://127.0.0.1:{port}"

    def healthy():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    try:
        tiny.wait_for(healthy, process)
        yield url
    finally:
        kill_family(process)


def test_every_step_of_a_required_rollout_against_transformers_serve(project, tmp_path, no_mlflow):
    tiny.cli(project, "run", "--set", "rollout={required: true, canary: {256: 0.1, 1k: 0.3}, agreement: 1}")
    state, bundle = Project(project), open_release(Project(project), "latest")
    base = Ledger(state).live
    export(bundle, tmp_path / "export")

    def refused(step, cause):
        with pytest.raises(Refusal, match=cause):
            lifecycle.promote(state, "latest", step=step)

    refused(None, "in order. Next: promote \\w+ --to offline-verified")
    lifecycle.promote(state, "latest", step="offline-verified")
    refused("shadow", "needs a new check of the server")
    with serving("transformers", "serve", tmp_path / "export", "--device", "cpu", cwd=tmp_path) as url:
        options = (
            "--endpoint",
            url,
            "--model",
            tmp_path / "export",
            "--items",
            2,
            "--corpus",
            project / "text",
        )
        found = tiny.cli_json(project, "evaluate", "latest", *options)
    assert [
        (each["length"], each["agreement"], each["errors"], each["concurrency"]) for each in found["lengths"]
    ] == [(length, 1, 0, 4) for length in (256, 512, 1024)]
    (evidence,) = (state.attestations / bundle.digest).iterdir()

    def measured_again(**changes):
        content = (
            json.loads(evidence.read_text())
            | {"entries": len(Ledger(state).entries), "failures": []}
            | changes
        )
        evidence.write_text(json.dumps(content))

    assert tiny.cli_json(project, "promote", "latest", "--to", "shadow")["trial"]["step"] == "shadow"
    assert ropewalk.Gateway(project).route("a", 100)[::2] == (base, bundle.digest)
    refused("staged", "--to canary")
    refused("canary", "needs a new check")
    measured_again(failures=["at 1k, it broke"])
    refused("canary", "failed: at 1k, it broke")
    for step, share in (("canary", 0.1), ("staged", 0.5), ("default", 1)):
        assert shelves.served(state) == base
        measured_again()
        lifecycle.promote(state, "latest", step=step)
        gateway = ropewalk.Gateway(project)
        assert sum(
            gateway.route(str(n), 200).release == bundle.digest for n in range(2000)
        ) / 2000 == pytest.approx(share, abs=0.04)
    assert Ledger(state).entries[-1].evidence and shelves.served(state) == bundle.digest
    assert lifecycle.rollback(state).after == Ledger(state).entries[0].routing


def test_a_request_always_goes_the_same_way_and_a_rollback_first_ends_the_trial(tmp_path, no_mlflow):
    project, (old, live, new) = shelves.stocked(tmp_path, 3)
    lifecycle.promote(project, live)
    taken = []
    for step, shares in (("canary", {50: 0, 150: 0.2}), ("staged", {300: 0.6})):
        Ledger(project).promote(new, Trial(release=new, step=step, shares=shares))
        gateways = [ropewalk.Gateway(project.root) for _ in range(2)]
        first, second = (
            {n for n in range(500) if each.route(str(n), 150).release == new} for each in gateways
        )
        taken.append(first)
        assert first == second and gateways[0].route("any", 201).path == project.releases / new
        assert (step == "staged") == any(
            gateways[0].route(str(n), length).release == new for n in range(99) for length in (50, 200)
        )
    assert 70 < len(taken[0]) < 130 and taken[0] < taken[1]
    with pytest.raises(Refusal, match="exceed the window"):
        gateways[0].route("any", 301)
    assert [lifecycle.rollback(project).after.live for _ in range(2)] == [live, old]


@contextmanager
def faulty_server(folder, fault):
    model, tokenizer, busy = (
        tiny.stock(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
        threading.Lock(),
    )

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            self.reply(200, {"data": [{"id": "model"}]})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            whole = tokenizer(request["prompt"], return_tensors="pt").input_ids
            ids = whole[:, -600:] if "cuts" in fault else whole
            if (fault == "rejects" and whole.shape[1] > 600) or not busy.acquire(
                blocking=fault != "one at a time"
            ):
                return self.reply(400, {})
            new = model.generate(ids, max_new_tokens=request["max_tokens"], do_sample=False)[
                0, ids.shape[1] :
            ]
            busy.release()
            usage = {"prompt_tokens": (whole if "silently" in fault else ids).shape[1]}
            return self.reply(
                200, {"choices": [{"text": tokenizer.decode(new, skip_special_tokens=True)}], "usage": usage}
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/"
        server.shutdown()


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("cuts", "at 1k, the server truncated 3 of 3 prompts"),
        ("cuts silently", "at 1k, .* of completions are the release's"),
        ("rejects", r"at 1k, 3 of 3 requests failed \(status 400\)"),
        ("unscaled", "at 256, .* another geometry"),
        ("one at a time", None),
    ],
)
def test_a_server_that_is_not_the_release_is_caught(finished, tmp_path, fault, failure):
    bundle = open_release(Project(finished), "latest")
    export(bundle, folder := tmp_path / "export")
    if fault == "unscaled":
        (folder / "config.json").write_bytes((finished / "model" / "config.json").read_bytes())
    with faulty_server(folder, fault) as url:
        found = check_endpoint(
            bundle,
            Server(url, None),
            [str(finished / "text")],
            longest=None,
            items=3,
            concurrency=2 - bool(failure),
            entries=0,
            report=ignore,
        )
    assert (
        re.match(failure, found.failures[0])
        if failure
        else (found.failures, found.lengths[-1].concurrency) == ((), 1)
    )


def test_a_real_mlflow_server_s_alias_gives_the_bundle_and_its_absence_blocks_nothing(project, tmp_path):
    settings = project / "ropewalk-project.yaml"
    store = (
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
        "--artifacts-destination",
        tmp_path / "artifacts",
    )
    with serving("mlflow", "server", *store, "--workers", 1, cwd=tmp_path) as url:
        settings.write_text(f"mlflow: {url}\nname: long-model\n")
        assert "MLflow" not in tiny.cli(project, "run").stderr
        live, client = tiny.cli_json(project, "promote", "latest")["live"], mlflow.MlflowClient(url, url)
        client.delete_registered_model("long-model")
        tiny.cli(project, "repair")
        assert len(client.search_runs([client.get_experiment_by_name("long-model").experiment_id])) == 24
        source = client.get_model_version_by_alias("long-model", "live").source
        folder = mlflow.artifacts.download_artifacts(source, dst_path=str(tmp_path / "got"), tracking_uri=url)
    assert verify(Path(folder)).digest == live
    assert "MLflow is not up to date" in tiny.cli(project, "rollback").stderr
    assert shelves.served(Project(project)) != live
