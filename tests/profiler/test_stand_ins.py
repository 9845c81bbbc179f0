from collections import Counter
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

from powerbench.profiler.capture import CallGroup
from powerbench.profiler.dataflow import ModulePlace
from powerbench.profiler.stand_ins import stand_ins


def group(name, kind, calls, time_s, needs_bytes):
    operator = SimpleNamespace(name=name, kind=kind, writes=False)
    places = Counter({(ModulePlace(""), ()): calls})
    return CallGroup(operator, "", "forward", 0, 1e9, needs_bytes // 2, places=places, time_s=time_s)


STEP = [
    group("mm", "matrix product", 20, 1e-3, 100),
    group("large mm", "matrix product", 1, 5e-3, 10_000),
    group("mul", "element-wise", 50, 1e-4, 100),
    group("softmax", "normalization", 1, 2e-3, 10_000),
    group("rsqrt", "element-wise", 10, 1e-6, 2),
]


def calls_of(groups, room_bytes):
    return {each.operator.name: each.count for each in stand_ins(groups, room_bytes)}


def test_calls_that_all_fit_stand_for_themselves():
    assert calls_of(STEP, 1e6) == {each.operator.name: each.count for each in STEP}


def test_more_calls_of_their_like_take_the_time_of_those_that_do_not_fit():
    assert calls_of(STEP, 1000) == {"mm": 25, "mul": 70, "rsqrt": 10}


def test_short_calls_and_products_do_not_stand_for_work_on_memory():
    assert calls_of([each for each in STEP if each.operator.name != "mul"], 1000) == {}


def test_nothing_stands_for_a_custom_operator():
    assert calls_of([*STEP, group("mine", "other", 5, 1e-3, 10), group("yours", "other", 1, 1e-3, 10_000)], 1000) == {}


def test_no_calls_have_no_stand_ins():
    assert stand_ins([], 1000) == []
