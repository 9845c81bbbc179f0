"""A run of an older format opens without being written to, and is rewritten safely when it is resumed."""

import errno
import json
import os
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import filelock
import pyarrow as pa
import pytest

import powerbench
from powerbench.core.run import FORMAT_VERSION
from powerbench.report import documents
from powerbench.results.derive import derive
from powerbench.sim.clock import SimClock
from powerbench.store import batches, readings
from powerbench.store.files import MANIFEST, READINGS, TRIALS, WINDOWS
from powerbench.store.migrating import migrate_on_disk
from powerbench.store.reader import open_run
from powerbench.store.writer import RunWriter
from tests.support import DATA

STORED = DATA / "format-1"
RUNS = ["plan", "unfinished", "recording", "import", "study", "h100-quick", "h100-crossover-gemm/0-cpu-cpu"]


def copied(name="unfinished", to="run"):
    return Path(shutil.copytree(STORED / name, to))


def files_of(run):
    return {path.name: path.read_bytes() for path in run.iterdir()}


def format_of(run):
    return json.loads((run / MANIFEST).read_text())["format"]


def content_of(run):
    """A run's marks, readings and damage."""
    stored = open_run(run)
    return stored.trials, stored.windows, stored.damage, powerbench.load(run).readings.to_csv()


def begin_resuming(run):
    RunWriter(run, open_run(run).manifest, SimClock()).close()


@contextmanager
def before_each_write(action):
    """Call `action` before each sync and each rename: the moments between which a run's files change."""
    acting = False

    def preceded(function):
        def call(*arguments):
            nonlocal acting
            if not acting:
                acting = True
                try:
                    action()
                finally:
                    acting = False
            return function(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", preceded(os.fsync))
        patch.setattr(os, "replace", preceded(os.replace))
        yield


@pytest.fixture
def torn_run():
    """An unfinished run in format 1 that ends in a torn line and a torn batch."""
    run = copied()
    (run / TRIALS).write_bytes((run / TRIALS).read_bytes()[:-20])
    with (run / READINGS).open("ab") as file:
        file.write(readings.encode([(0, 1, 1, 1.0)])[:-20])
    return run


def assert_whole_and_resumable(run, content):
    assert content_of(run) == content
    resumed = powerbench.run(resume=True, out=run)
    # A plan's files are the same in formats 2 and 3.
    assert (resumed.complete, resumed.damage, format_of(run) in (2, FORMAT_VERSION)) == (True, (), True)
    assert open_run(run).trials[: len(content[0])] == content[0]
    assert resumed.trials.power_w.between(70, 700).all()


@pytest.mark.parametrize("name", RUNS)
def test_opening_a_run_writes_nothing(name):
    run = copied(name)
    modified_ns = run.stat().st_mtime_ns
    assert powerbench.load(run).damage == ()
    assert (files_of(run), run.stat().st_mtime_ns) == (files_of(STORED / name), modified_ns)


@pytest.mark.parametrize("name", RUNS)
def test_a_migrated_run_has_the_same_readings_and_results(name):
    run = copied(name)
    before = documents.run(derive(open_run(run)))
    migrate_on_disk(run)
    assert (format_of(run), set(files_of(run))) == (FORMAT_VERSION, set(files_of(STORED / name)))
    assert documents.run(derive(open_run(run))) == before
    assert pa.ipc.open_stream(run / READINGS).read_all() == pa.ipc.open_stream(STORED / name / READINGS).read_all()


@pytest.mark.parametrize(("version", "version_after"), [(1, FORMAT_VERSION), (2, 2), (3, 3)])
def test_a_resumed_run_has_checksums_and_shows_later_damage(version, version_after):
    run = Path(shutil.copytree(DATA / f"format-{version}" / "unfinished", "run"))
    resumed = powerbench.run(resume=True, out=run)
    assert (resumed.complete, resumed.damage, format_of(run)) == (True, (), version_after)
    content = bytearray((run / READINGS).read_bytes())
    content[open_run(run).batches[0].end - 20] ^= 4
    (run / READINGS).write_bytes(content)
    assert "has lost 1 of its" in powerbench.load(run).damage[0]


def test_resuming_a_finished_run_leaves_it_in_its_format():
    assert powerbench.run(resume=True, out=copied("plan")).complete
    assert files_of(Path("run")) == files_of(STORED / "plan")


def test_a_kill_at_any_moment_leaves_a_run_that_opens_whole_and_resumes(torn_run):
    content = content_of(torn_run)
    states = []
    with before_each_write(lambda: states.append(shutil.copytree(torn_run, Path(f"killed-{len(states)}")))):
        begin_resuming(torn_run)
    assert {format_of(state) for state in states} == {1, FORMAT_VERSION}
    for state in states:
        assert_whole_and_resumable(state, content)


def test_a_full_disk_at_any_moment_leaves_a_run_that_opens_whole_and_resumes(torn_run):
    content = content_of(torn_run)
    writes = []
    with before_each_write(lambda: writes.append(None)):
        migrate_on_disk(shutil.copytree(torn_run, Path("counted")))
    assert len(writes) >= 6
    for room in range(len(writes)):
        run = shutil.copytree(torn_run, Path(f"full-{room}"))
        allowed = iter(range(room))

        def fill(allowed=allowed):
            if next(allowed, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with before_each_write(fill), pytest.raises(powerbench.PowerbenchError, match="No space left"):
            begin_resuming(run)
        assert set(files_of(run)) == {MANIFEST, TRIALS, READINGS}
        assert_whole_and_resumable(run, content)


def test_a_second_resumer_is_refused_at_any_moment(torn_run):
    content = content_of(torn_run)
    formats = []

    def resume_too():
        before = files_of(torn_run)
        with pytest.raises(powerbench.PowerbenchError, match="still writing"):
            begin_resuming(torn_run)
        assert files_of(torn_run) == before
        formats.append(format_of(torn_run))

    with before_each_write(resume_too):
        begin_resuming(torn_run)
    assert set(formats) == {1, FORMAT_VERSION}
    assert_whole_and_resumable(torn_run, content)


def test_a_resumer_that_opened_the_readings_before_another_replaced_them_is_refused(torn_run, monkeypatch):
    lock_descriptor = filelock.lock_descriptor

    def overtaken(*arguments, **options):
        monkeypatch.setattr(filelock, "lock_descriptor", lock_descriptor)
        os.replace(shutil.copy(torn_run / READINGS, "new"), torn_run / READINGS)
        return lock_descriptor(*arguments, **options)

    before = files_of(torn_run)
    monkeypatch.setattr(filelock, "lock_descriptor", overtaken)
    with pytest.raises(powerbench.PowerbenchError, match="still writing"):
        begin_resuming(torn_run)
    assert files_of(torn_run) == before


def test_a_resumer_that_read_the_old_manifest_keeps_what_another_added_since(torn_run):
    old_manifest = open_run(torn_run).manifest
    powerbench.run(resume=True, out=torn_run)
    content = content_of(torn_run)
    with closing(RunWriter(torn_run, old_manifest, SimClock())) as writer:
        assert writer.trials == content[0]
    assert content_of(torn_run) == content


def test_a_run_that_was_opened_before_it_was_migrated_still_gives_its_readings(torn_run):
    stored = open_run(torn_run)
    before = documents.run(derive(stored))
    migrate_on_disk(torn_run)
    assert documents.run(derive(stored)) == before


def test_batches_that_a_later_release_appended_with_checksums_are_kept():
    run = copied()
    (trace,) = open_run(run).traces()
    with (run / READINGS).open("ab") as file:
        file.write(batches.with_checksum(readings.encode([(0, trace.end_ns + 1, 1, 100.0)]), 0))
    content = content_of(run)
    migrate_on_disk(run)
    assert content_of(run) == content
    assert open_run(run).traces()[0].end_ns == trace.end_ns + 1
    assert (run / READINGS).read_bytes().count(b"pbseal") == len(open_run(run).batches)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (MANIFEST, lambda data: json.dumps(json.loads(data) | {"crc32": "0"}).encode(), "has changed"),
        (TRIALS, lambda data: b"{}\n" + data, "line 1"),
        (READINGS, lambda data: data[:3000] + data[3300:], "is damaged"),
    ],
)
def test_a_damaged_run_gains_no_checksums(name, change, cause):
    run = copied()
    (run / name).write_bytes(change((run / name).read_bytes()))
    before = files_of(run)
    with pytest.raises(powerbench.PowerbenchError, match=cause):
        powerbench.run(resume=True, out=run)
    assert files_of(run) == before


def test_a_failure_that_only_a_windows_name_tells_is_known():
    path = copied("recording") / WINDOWS
    path.write_text(path.read_text().replace("run 2", "run 2, failed"))
    assert [failure.label for failure in open_run(Path("run")).manifest.failures] == ["run 2"]
    assert not powerbench.load("run").complete
