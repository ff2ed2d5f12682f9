"""A site cannot overspend, whatever happens to its processes and files."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from privacy_helpers import Round, make_sites, needs_extra, views

import spectral_arl as sa
from spectral_arl.privacy import Site
from spectral_arl.privacy._budget import budget_after, check_affordable

CONTRIBUTE = """
import os, pathlib, sys, time
import numpy as np
from spectral_arl.privacy import Site, _documents, _ledger, _noise, _site
folder, post = map(pathlib.Path, sys.argv[1:])
def then_die(function):
    return lambda *args: (function(*args), os.kill(os.getpid(), 9))
{patch}
with np.load(post / "rows.npz") as rows:
    data = rows["X"], rows["Y"]
keys, out = post.glob("*.key"), post / "0.message"
Site(folder).contribute(post / "manifest.json", data, keys=keys, out=out)
"""

# Each waits inside its transaction for the other, which gets there only if nothing keeps it out.
MEET = """
def wait(mark, seconds):
    (folder / f"{os.getpid()}.{mark}").touch()
    end = time.time() + seconds
    while len(list(folder.glob(f"*.{mark}"))) < 2 and time.time() < end:
        time.sleep(0.01)
share = _noise.noise_share
_noise.noise_share = lambda terms: (wait("inside", {seconds}), share(terms))[1]
wait("started", 60)
"""

NO_LOCK = """
import contextlib
@contextlib.contextmanager
def unlocked(path, owner):
    with _ledger._connect(path) as connection:
        yield _ledger.Ledger(connection)
_site.transaction = unlocked
"""


@pytest.fixture
def sites(tmp_path):
    needs_extra()
    return make_sites(tmp_path, epsilon=1.2)


def start(begun, patch):
    X, Y = views(50)
    np.savez(begun.folder / "rows.npz", X=X, Y=Y)
    folders = [begun.sites[0].identity.parent, begun.folder]
    command = [sys.executable, "-c", CONTRIBUTE.format(patch=patch), *folders]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def test_rounds_compose():
    two = [(1, 1e-5)] * 2
    assert budget_after(two, 3, 1e-5).spent == pytest.approx(1.465, abs=5e-4)
    assert budget_after([*two, (0.5, 0)], 3, 1e-5).spent == pytest.approx(1.965, abs=5e-4)
    check_affordable([(0.1, 0)] * 2, (0.1, 0), 0.3, 0)
    check_affordable([], (1, 1e-5), 1, 1e-5)


@pytest.mark.parametrize("costs", [[], [(1, 1e-5)], [(0.5, 0)], [(1, 1e-7), (0.5, 0)]])
def test_what_is_left_can_be_spent_and_no_more(costs):
    left = budget_after(costs, 2, 1e-5).left
    check_affordable(costs, (left, 1e-5), 2, 1e-5)
    with pytest.raises(ValueError, match="does not cover"):
        check_affordable(costs, (left * (1 + 1e-6), 1e-5), 2, 1e-5)


def test_a_spent_budget_refuses_new_rounds_but_not_retries(sites):
    first, second = Round(sites).publish(), Round(sites).publish()
    first.contribute(0)
    for step in (lambda: second.contribute(0), Round(sites).publish):
        with pytest.raises(ValueError, match=r"Site 'north': The budget does not cover.*1\.465"):
            step()
    first.contribute(0)
    assert not second.messages[0].exists()
    assert Site(sites[0].identity.parent).budget.spent == pytest.approx(1)


@pytest.mark.parametrize(
    ("patch", "sent"),
    [(MEET.replace("{seconds}", "0.5"), 1), (NO_LOCK + MEET.replace("{seconds}", "60"), 2)],
    ids=["locked", "broken"],
)
@pytest.mark.slow
def test_two_commands_at_once_cannot_overspend(sites, patch, sent):
    rounds = [Round(sites).publish() for _ in range(2)]
    errors = [process.communicate()[1] for process in [start(r, patch) for r in rounds]]
    assert sum(r.messages[0].exists() for r in rounds) == sites[0].budget.rounds == sent
    assert sum("budget does not cover" in text for text in errors) == 2 - sent


@pytest.mark.parametrize(
    ("patch", "charged", "sent"),
    [
        ("_ledger.Ledger.store = then_die(_ledger.Ledger.store)", 0, False),
        ("_documents.write = then_die(lambda *args: None)", 1, False),
        ("_documents.write = then_die(_documents.write)", 1, True),
    ],
    ids=["before the commit", "before sending", "after sending"],
)
def test_the_ledger_survives_a_kill(sites, patch, charged, sent):
    begun = Round(sites).publish()
    with start(begun, patch) as process:
        assert not process.communicate()[1]
    assert process.returncode in (-9, 9)
    assert (sites[0].budget.rounds, begun.messages[0].exists()) == (charged, sent)
    first = sent and begun.messages[0].read_bytes()
    begun.run()
    assert sites[0].budget.rounds == 1
    assert first in (False, begun.messages[0].read_bytes())


def test_a_charge_erases_the_round_secret(sites):
    begun, path = Round(sites).publish(), sites[0].identity.with_name("ledger.sqlite")
    with sites[0]._ledger() as ledger:
        secret = ledger.round(begun.manifest.round_id).secret
    assert secret in path.read_bytes()
    begun.contribute(0)
    assert secret not in path.read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("name", ["secret.json", "ledger.sqlite"])
def test_secret_files_are_for_their_owner_only(tmp_path, name):
    needs_extra()
    usual = os.umask(0)
    try:
        Round(make_sites(tmp_path)).run()
    finally:
        os.umask(usual)
    path = tmp_path / "north" / name
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    path.chmod(0o640)
    with pytest.raises(PermissionError, match="chmod 600"):
        _ = Site(path.parent).budget


def from_the_future(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b""), "cannot be used"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "cannot be used"),
        (lambda path: shutil.copy(path.parents[1] / "west" / path.name, path), "another site"),
        (from_the_future, "Upgrade"),
    ],
)
def test_a_lost_ledger_is_not_a_fresh_budget(sites, fault, message):
    fault(sites[0].identity.with_name("ledger.sqlite"))
    with pytest.raises((OSError, ValueError), match=message):
        Round(sites).publish()


def test_a_site_is_never_overwritten(sites):
    folder = sites[0].identity.parent
    with pytest.raises(FileExistsError, match="forget what has been spent"):
        Site.create(folder, name="north", epsilon=9, delta=0)
    with pytest.raises(ValueError, match=r"ledger\.sqlite would destroy"):
        sites[0].publish_key(Round(sites).manifest, out=folder / "ledger.sqlite")


def test_no_file_of_another_kind_or_round_is_replaced(sites):
    begun = Round(sites).publish()
    path, secret = begun.folder / "manifest.json", sites[1].identity.with_name("secret.json")
    before = path.read_bytes(), secret.read_bytes()
    with pytest.raises(ValueError, match="manifest of another round"):
        Round(sites).manifest.save(path)
    with pytest.raises(ValueError, match="no manifest"):
        begun.manifest.save(secret)
    with pytest.raises(ValueError, match="no message"):
        sites[0].contribute(begun.manifest, views(9), keys=begun.keys, out=path)
    begun.manifest.save(path)
    assert (path.read_bytes(), secret.read_bytes()) == before
    assert sites[0].budget.rounds == 0


@pytest.mark.parametrize(
    ("data", "fault"), [(views(0), "no rows"), ([1000 * v for v in views(50)], "Check their units")]
)
def test_rows_that_look_like_a_mistake_are_charged_only_by_force(sites, data, fault):
    begun = Round(sites).publish()
    with pytest.raises(ValueError, match=f"Site 'north': .*{fault}.*Nothing was charged"):
        begun.contribute(0, data, force=False)
    assert sites[0].budget.rounds == 0
    begun.contribute(0, data, force=True)
    begun.contribute(0, data, force=False)  # a retry costs nothing
    assert sites[0].budget.rounds == 1


def test_a_delta_that_protects_little_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"delta=0\.9 allows each person to be exposed"):
        Site.create(tmp_path / "east", name="east", epsilon=1, delta=0.9)


def test_no_writer_replaces_a_file_of_a_site_or_a_round(sites, cli, tmp_path):
    done = Round(sites)
    release, saved = done.run(), done.folder / "release.npz"
    release.save(saved)
    home = sites[0].identity.parent
    files = [*home.iterdir(), *done.folder.iterdir()]
    (link := tmp_path / "link").symlink_to(home / "secret.json")
    before = [path.read_bytes() for path in files]
    model = sa.cca(*views(200))
    model.save("model.npz")
    np.save("rows.npy", views(5)[0])
    for path in (*files, link):
        with pytest.raises(ValueError, match="would destroy the"):
            model.save(path)
        assert "would destroy" in cli("transform", "model.npz", "rows.npy", "-o", path, code=2)
        assert "would destroy" in cli(
            "erase", "clean.csv", "--sensitive", "sex", "-o", path, code=2
        )
    with pytest.raises(ValueError, match=r"the message of another site \(south\)"):
        sites[0].contribute(done.manifest, views(9), keys=done.keys, out=done.messages[1])
    with pytest.raises(ValueError, match="the round key of another site"):
        sites[0].publish_key(done.manifest, out=done.keys[1])
    np.savez("other.npz", X=np.ones(3))
    for path in ("model.npz", "other.npz", done.messages[0]):
        command = ["aggregate", done.folder / "manifest.json", *done.messages, "-o", path]
        assert "no release" in cli("privacy", *command, code=2)
    release.save(saved)
    done.contribute(0)
    assert [path.read_bytes() for path in files] == before
