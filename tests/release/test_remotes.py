"""Two machines, a remote between them, and the keys and hooks of each."""

import hashlib
import json
import shutil
import sys

import pytest
import shelves
import tiny
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

import ropewalk
from ropewalk import Refusal
from ropewalk.contracts.project import Project
from ropewalk.release import lifecycle, transfer
from ropewalk.release.garbage import remove_releases
from ropewalk.release.hook import hook_fault
from ropewalk.release.ledger import Ledger
from ropewalk.release.lookup import open_release
from ropewalk.release.signatures import sign

pytestmark = pytest.mark.usefixtures("no_mlflow")


def configure(project, **settings):
    project.root.mkdir(exist_ok=True)
    (project.root / "ropewalk-project.yaml").write_text(json.dumps(settings, default=str))


def key_pair(folder, name):
    key = ec.generate_private_key(ec.SECP256R1())
    (folder / name).write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    (folder / f"{name}.pub").write_bytes(
        key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    )
    return folder / name, folder / f"{name}.pub"


@pytest.fixture(params=["folder", "s3"])
def remote(request, tmp_path, monkeypatch):
    if request.param == "folder":
        yield str(tmp_path / "Zoë's {remote}")
        return
    import boto3
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    settings = {
        "ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "ACCESS_KEY_ID": "a",
        "SECRET_ACCESS_KEY": "b",
    }
    for name, value in (settings | {"DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    boto3.client("s3").create_bucket(Bucket="models")
    yield "s3://models/long"
    server.stop()


def test_an_empty_directory_pulls_serves_and_rolls_back_and_diverging_is_refused(project, tmp_path, remote):
    first, second = Project(project), Project(tmp_path / "second")
    base, latest = Ledger(first).releases
    lifecycle.promote(first, "latest")
    assert transfer.push(first, remote) == ([base, latest], 3, latest)
    assert transfer.pull(second, remote) == ([base, latest], 3, latest)
    assert transfer.push(first, remote) == transfer.pull(second, remote) == ([], 0, latest)
    assert ropewalk.load("live", second.root)[0].generate(tiny.ids(900), max_new_tokens=2).shape == (1, 902)

    assert lifecycle.rollback(second).after.live == shelves.served(second) == base
    transfer.push(second, remote)
    with pytest.raises(Refusal, match="Pull first"):
        transfer.push(first, remote)
    lifecycle.rollback(first, reason="the same, decided apart")
    history = Ledger(first).stored
    for command in (transfer.push, transfer.pull):
        with pytest.raises(Refusal, match="diverged"):
            command(first, remote)
    transfer.pull(third := Project(tmp_path / "third"), remote)
    assert Ledger(first).stored == history != Ledger(third).stored == Ledger(second).stored


def stored(remote, content):
    digest = hashlib.md5(content).hexdigest()
    return remote / "files" / "md5" / digest[:2] / digest[2:]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("weights", "model.safetensors has changed"),
        ("missing", "lacks part of release"),
        ("../../outside", "names one outside it"),
        ("/tmp/outside", "names one outside it"),
        ("ledger", "does not describe release"),
    ],
)
def test_a_pull_takes_nothing_from_a_remote_that_was_tampered_with(tmp_path, edit, cause):
    project, _ = shelves.stocked(tmp_path, 1)
    transfer.push(project, str(remote := tmp_path / "remote"))
    if edit in ("weights", "missing"):
        (path := stored(remote, b"weights 0")).unlink()
        edit == "weights" and path.write_text("weights 1")
    else:
        (path,) = remote.glob("ropewalk/ledger/*" if edit == "ledger" else "files/md5/*/*.dir")
        text = path.read_text()
        path.unlink()
        path.write_text(text.replace(": 100,", ": 999,").replace("position.json", edit))
    with pytest.raises(Refusal, match=cause):
        transfer.pull(replica := Project(tmp_path / "replica"), str(remote))
    assert (
        not Ledger(replica).entries and not replica.live.is_symlink() and not list(tmp_path.rglob("outside"))
    )


def test_identical_weights_are_stored_once_and_survive_damage_to_the_live_copy(tmp_path):
    project, digests = shelves.stocked(tmp_path, 3, weights="shared")
    cache = project.releases / ".dvc" / "cache"
    assert [path.read_bytes() for path in cache.rglob("*") if path.is_file()].count(b"shared") == 1
    lifecycle.promote(project, digests[1])
    for folder in (project.live, project.releases / digests[0]):
        (folder / "model.safetensors").chmod(0o644)
        with (folder / "model.safetensors").open("r+b") as file:
            file.write(b"S")
    assert lifecycle.rollback(project).after.live == shelves.served(project) == digests[0]


def test_gc_keeps_what_is_needed_and_a_rollback_falls_back_on_the_remote(tmp_path):
    project, digests = shelves.stocked(tmp_path, 5)
    configure(project, remote="../remote")
    for number in (1, 2):
        lifecycle.promote(project, digests[number])
    transfer.push(project, None)
    assert remove_releases(project, digests) == [digests[3]]
    cache = project.releases / ".dvc" / "cache"
    assert [stored(cache, f"weights {number}".encode()).exists() for number in range(5)] == [1, 1, 1, 0, 1]
    shutil.rmtree(cache), shutil.rmtree(project.releases / digests[1])
    assert lifecycle.rollback(project).after.live == shelves.served(project) == digests[1]
    configure(project)
    shutil.rmtree(project.releases / digests[0])
    with pytest.raises(Refusal, match="No good copy"):
        lifecycle.rollback(project)
    assert shelves.served(project) == digests[1]


def test_a_trusted_key_must_have_signed_what_is_promoted_pulled_or_loaded(tmp_path):
    project, digests = shelves.stocked(tmp_path, 2)
    (ours, trusted), (theirs, _), replica = (
        key_pair(tmp_path, "ours"),
        key_pair(tmp_path, "theirs"),
        Project(tmp_path / "replica"),
    )
    bundles, remote = [open_release(project, each) for each in digests], str(tmp_path / "remote")
    valid = sign(project, bundles[0], ours)
    shutil.copy(valid, sign(project, bundles[1], theirs).with_name("borrowed.sig"))
    for each in (project, replica):
        configure(each, trusted_key=trusted, remote=remote)
    transfer.push(project, None)
    for attempt in (
        lambda: lifecycle.promote(project, digests[1]),
        lambda: transfer.pull(replica, None),
        lambda: ropewalk.load(digests[1], project.root),
        lambda: ropewalk.load(bundles[1].folder),
    ):
        with pytest.raises(Refusal, match="not signed by the trusted key"):
            attempt()
    assert not (replica.releases / digests[1]).exists()

    signature = tiny.cli_json(project.root, "sign", digests[1], "--key", ours)["signatures"][digests[1]]
    tiny.tool(
        "model_signing",
        "verify",
        "key",
        "--public_key",
        trusted,
        "--signature",
        signature,
        bundles[1].folder / "ropewalk.json",
        cwd=tmp_path,
    )
    configure(project, trusted_key=trusted, signing_key=ours, remote=remote)
    lifecycle.register(project, [[shelves.bundle(tmp_path, 7)]])
    newest = lifecycle.promote(project, "latest").after.live
    transfer.push(project, None)
    assert transfer.pull(replica, None).live == newest


def test_the_project_s_own_hook_is_told_what_to_serve_and_status_shows_its_failure(tmp_path):
    project, digests = shelves.stocked(tmp_path, 2)
    script = (
        "import json, os, sys; json.dump([*sys.argv[1:], os.environ['ROPEWALK_STEP']], open('called', "
        "'w')); sys.exit(os.path.exists('broken'))"
    )
    configure(project, deploy=[sys.executable, "-c", script, "$HOME; a b"])
    assert lifecycle.promote(project, digests[1], reason="longer").hook_error is None
    called = json.loads((project.root / "called").read_text())
    assert called == [
        "$HOME; a b",
        str(project.releases / digests[1]),
        "--max-model-len",
        "200",
        "--dtype",
        "float32",
        "default",
    ]

    (project.root / "broken").touch()
    assert "hook failed: it exited with status 1" in tiny.cli(project.root, "rollback", ok=False).stderr
    status = tiny.cli_json(project.root, "status")
    assert (status["live"], status["hook_error"]) == (digests[0], "it exited with status 1")
    assert status["history"][2]["reason"] == "longer" and status["history"][2]["actor"]
    (project.root / "broken").unlink()
    lifecycle.promote(project, "live")
    assert hook_fault(Ledger(project)) is None

    transfer.push(project, str(tmp_path / "remote"))
    transfer.pull(replica := Project(tmp_path / "replica"), str(tmp_path / "remote"))
    lifecycle.promote(replica, digests[1])
    assert not (replica.root / "called").exists()


def test_backups_heal_and_gc_spares_one_whose_pointer_is_lost(tmp_path):
    project, (digest,) = shelves.stocked(tmp_path, 1)
    transfer.push(project, str(remote := tmp_path / "remote"))
    stored(remote, b"weights 0").unlink()
    assert transfer.push(project, str(remote)).releases == [digest] and stored(remote, b"weights 0").exists()

    (copy := stored(project.releases / ".dvc" / "cache", b"weights 0")).unlink()
    copy.write_text("rotten")
    copy.chmod(0o444)
    lifecycle.restore(project, None)
    (project.releases / f"{digest}.dvc").write_text("")
    remove_releases(project, [])
    shutil.rmtree(project.releases / digest)
    assert lifecycle.restore(project, "live") == [shelves.served(project)]


def test_a_hook_may_roll_back_and_neither_a_download_nor_a_typo_blocks_a_rollback(tmp_path):
    project, digests = shelves.stocked(tmp_path, 2)
    script = (
        f'echo $ROPEWALK_RELEASE >> calls; [ $ROPEWALK_RELEASE = {digests[0]} ] || "$0" -m ropewalk rollback'
    )
    configure(project, deploy=["sh", "-c", script, sys.executable])
    lifecycle.promote(project, digests[1])
    assert (project.root / "calls").read_text().split() == digests[::-1] and hook_fault(
        Ledger(project)
    ) is None

    configure(project)
    lifecycle.promote(project, digests[1])
    configure(project, mlflow="localhost:5000")
    with project.lock("shelf"):
        assert "mlflow" in lifecycle.rollback(project).hook_error
    assert shelves.served(project) == digests[0]
