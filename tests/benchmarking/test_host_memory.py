"""How much of the host's memory `bench` and `profile` take to be free."""

import pytest

from powerbench.usercode import host_memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/task", {"job/memory.max": 900, "job/memory.current": 700, "job/memory.stat": "inactive_file 100"}),
        (
            "4:memory:/job/task",
            {
                "memory/job/memory.limit_in_bytes": 900,
                "memory/job/memory.usage_in_bytes": 700,
                "memory/job/memory.stat": "inactive_file 5\ntotal_inactive_file 100",
            },
        ),
    ],
)
def test_free_memory_is_within_a_jobs_limit(membership, files, tmp_path, monkeypatch):
    system = {"meminfo": "MemAvailable: 64 kB", "self/cgroup": membership, "job/task/memory.max": "max"}
    for name, content in (system | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(host_memory, "_PROC", tmp_path)
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
    assert host_memory.free_host_bytes() == 300


def test_with_no_limit_the_whole_hosts_memory_counts(tmp_path, monkeypatch):
    (tmp_path / "self").mkdir()
    (tmp_path / "self" / "status").write_text("RssAnon:\t     100 kB\n")
    (tmp_path / "meminfo").write_text("MemAvailable:    9000 kB\n")
    monkeypatch.setattr(host_memory, "_PROC", tmp_path)
    assert (host_memory.used_host_bytes(), host_memory.free_host_bytes()) == (1024 * 100, 1024 * 9000)
