"""The C header, compiled as C and as C++, and the CUDA example."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from powerbench.marks import INCLUDE_FOLDER
from tests.support import ROOT, cli

PROGRAM = r"""
#include "powerbench_marks.h"
int main(void) {
    errno = 42;
    powerbench_begin("solve\nfast");
    for (int step = 0; step < 3; step++) {
        powerbench_begin("step");
        powerbench_count("cells", 0.5);
        powerbench_end("step");
    }
    powerbench_end("solve\nfast");
    return errno != 42;
}
"""
ON_A_STREAM = r"""
/* A stand-in for CUDA's runtime, whose stream runs its host functions only when it is drained. */
#define CUDART_VERSION 13000
#define CUDART_CB
typedef int cudaStream_t;
enum { cudaSuccess };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
static struct { void (*call)(void *); void *data; } queue[8];
static int queued;
static int cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = stream ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}
static int cudaLaunchHostFunc(cudaStream_t stream, void (*call)(void *), void *data) {
    queue[queued].call = call;
    queue[queued++].data = data;
    return stream;
}
#include "powerbench_marks.h"
int main(void) {
    char name[] = "kernel";
    powerbench_begin_on(0, name);
    powerbench_count_on(0, "flops", 8);
    powerbench_end_on(0, name);
    powerbench_begin_on(1, "captured");
    name[0] = 'X';
    powerbench_begin("drain");
    for (int index = 0; index < queued; index++) queue[index].call(queue[index].data);
    return queued;
}
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"no {program} on the PATH")


def build(source, compiler="gcc", standard="c99"):
    Path("program.c").write_text(source)
    strict = ["-O2", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-std={standard}"]
    subprocess.run([compiler, *strict, "-I", INCLUDE_FOLDER, "program.c", "-o", "program"], check=True)


def status_with(path):
    env = {name: value for name, value in os.environ.items() if name != "POWERBENCH_MARKS"}
    return subprocess.run(["./program"], env=env if path is None else {**env, "POWERBENCH_MARKS": path}).returncode


def test_exec_tells_where_the_header_is():
    assert (Path(cli("exec", "--include-dir").stdout.strip()) / "powerbench_marks.h").is_file()


@pytest.mark.parametrize(
    "language", [pytest.param(("gcc", "c99"), marks=needs("gcc")), pytest.param(("g++", "c++11"), marks=needs("g++"))]
)
def test_a_compiled_program_marks_its_phases(language):
    build(PROGRAM, *language)
    cli("exec", "--device", "sim", "--json", "--out", "report.json", "--", "./program")
    found = json.loads(Path("report.json").read_text())
    totals = [(total["path"], total["count"], total["counts"]) for total in found["window_totals"]]
    assert totals == [(["solve fast"], 1, {}), (["solve fast", "step"], 3, {"cells": 1.5})]
    assert found["notes"] == []


@needs("gcc")
def test_the_header_does_no_harm_where_it_cannot_write():
    build(PROGRAM)
    os.mkfifo("unread")
    before = sorted(os.listdir())
    assert [status_with(path) for path in (None, "", "absent/marks", "unread", "/dev/full")] == [0] * 5
    assert sorted(os.listdir()) == before


@needs("gcc")
def test_a_mark_on_a_stream_is_made_when_the_stream_reaches_it():
    build(ON_A_STREAM)
    assert (status_with(None), status_with("marks")) == (0, 3)
    times, marks = zip(*(line.split(" ", 1) for line in Path("marks").read_text().splitlines()), strict=True)
    assert marks == ("begin drain", "begin kernel", "count flops 8", "end kernel")
    assert list(times) == sorted(times)


@pytest.mark.gpu
@needs("nvcc")
def test_the_cuda_examples_windows_last_as_long_as_the_gpus_work():
    example = ROOT / "examples" / "marks.cu"
    subprocess.run(["nvcc", "-O2", "-arch=native", "-I", INCLUDE_FOLDER, example, "-o", "marks"], check=True)
    printed = cli("exec", "--json", "--out", "report.json", "--", "./marks").stdout
    by_events_s = {name: float(seconds) for name, seconds, _ in map(str.split, printed.splitlines())}
    found = json.loads(Path("report.json").read_text())
    phases = {total["name"]: total for total in found["window_totals"] if total["path"][:-1] == ["solve"]}
    assert {name: total["duration_s"] for name, total in phases.items()} == pytest.approx(by_events_s, rel=0.05)
    assert all(total["count"] == 3 and total["mean_power_w"] > found["idle_power_w"] for total in phases.values())
    assert found["notes"] == []
