"""Tables from people's own scripts: each is read rightly, or refused with its cause and its cure."""

import json
from datetime import timedelta

import numpy as np
import pytest

from powerbench.core.errors import LogError
from powerbench.importers.formats import records
from tests.importers.tool_logs import EPOCH, START, WATTS, log_text

JOULES = float(np.trapezoid(WATTS))


def table(header, row):
    """`row` is a template of watts `w`, milliwatts `mw`, a second GPU's `w2`, the row `i`, `time` and `epoch`."""
    return log_text(
        lambda w, time, i: row.format(
            w=w, mw=1000 * w, kw=w / 1000, w2=w + 100, i=i, time=time, epoch=EPOCH + i, odd=i * i % 7, half=i % 2
        ),
        header,
    )


def joules(result):
    return {gpu["id"]: gpu["energy_j"] for gpu in result["devices"]}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,power_w", "{i},{w}"),
        ("Time (s);Watts", "{i},0;{w},0"),
        ("t\tP [W]", "{i}\t{w}"),
        ("elapsed_ms,gpu_power_w,cpu_power_w,power_limit_w,max_power_w", "{i}000,{w},30,700,400"),
        ("time [us], power (mW)", "{i}000000, {mw}"),
        ("timeNs,powerMilliwatts", "{i}000000000,{mw}"),
        ("monotonic_ns,power_uW", "15{i:02}000000000,{mw}000"),
        ("seconds,kW", "{i},{kw}"),
        ("Time,Power", "{time}.5,{w}"),
        ("timestamp,power", "{epoch}000,{mw} mW"),
        ("timestamp,reading", "{epoch}000000,{w} W"),
        ("unix_time_ns,PowerDraw(W),Temp(C)", "{epoch}000000000,{w},41"),
        ("Date,Time,GPU Power", "{time:%d/%m/%Y},{time:%H:%M:%S},{w}"),
        ("day,power,clock", "{time:%Y-%m-%d},{w},{time:%H:%M:%S}"),
        ("step,epoch,step_time,timestamp,power", "{i},1,0.{odd},{time},{w}"),
        ("index,time,power", "{i},{epoch},{w}"),
        ("id,gpu,name,time,power", "{i},NVIDIA A100,phase{odd},{epoch},{w}"),
        ("time,cpu,gpu,power", "{i},3,9{odd},{w}"),
        ("time,power", "{time:%Y%m%d_%H%M%S},{w}"),
        ("time,power", "{time:%Y%m%d%H%M%S},{w}"),
        ("time,power", "{time:%Y-%m-%d_%H-%M-%S},{w}"),
        ("time,power", "{time:%H:%M:%S}:250,{w}"),
        ("time,power", "0:00:{i:02}.5,{w}"),
        ("time,power", "{i}000 ms,{w}"),
        ("time,micro_batch,power", "{i},{half},{w}"),
        ("mem_bytes,time,power", "20000000{i:02},{i},{w}"),
        ("start_time,elapsed_s,eta,power", "1741089600,{i},0:00:{odd}0,{w}"),
        ("timestamp,power_w,energy_j,duration_s", "{epoch},{w},{i}00,{i}"),
        ("timestamp,uuid,power", "{epoch},b'GPU-12',{w}"),
        ("time_ms,power", "123{i:02}000,{w}"),
        ("time,power", "{time:%H:%M:%S},{w}"),
        ("Время,power", "{epoch},{w}"),
        ("Board Power [W],GPU Chip Power [W],time", "{w},9,{i}"),
        ("time,power", "451{i:02}.123456,{w}"),
        ("time,power\nms,mW", "{i}000,{mw}"),
        ("# time(s) power(W)", "{i}  {w}"),
        ("timestamp power", "{time} {w}"),
        ("Power log of run 3, GPU 0\n\ntime,power", "{i},{w}"),
        ("time,power,note,Block Size 1024", "{i},{w},P0"),
        ("timestamp,elapsed_s,power_w,avg_power_w,energy_j", "{time},{i},{w},200,{i}00"),
        ("timestamp,power_w,power_mw", "{time},{w},{mw}"),
        ("timestamp,gpu_power,total_power", "{time},{w},900"),
        ("serial,timestamp,power", "1320000000001,{time},{w}"),
        ("timestamp,gpu0_util,gpu0_power,gpu0_mem", "{time},97,{w},4096"),
        ("| time | power |\n|---|---|", "| {i} | {w} |"),
        (None, '{{"time": {epoch}, "gpu": {{"power_w": {w}, "power_limit_w": 700}}}}'),
        ("time\uff08ms\uff09,功率\uff08mW\uff09", "{i}000,{mw}"),
        ("time,gpu_dynamic_power_w,cumulative_power_w,power_w", "{i},5,{i}0,{w}"),
        ("time,gpu_soc_power_mw,sys_5v0_power_mw", "{i},{mw},4000"),
        ("times,powers", "{i},{w}"),
        ("timestamp,power,unit", "{epoch},{kw},kW"),
        ("Zeit [s];Leistung [W]", "{i};{w}"),
        ("timestamp,img_w,img_h,power", "{time},640,480,{w}"),
        ("timestamp,util,power.draw", "{time:%Y-%m-%dT%H:%M:%S},123456789+01:00,97, {w}"),
        ("elapsed,power", "0 days 00:00:{i:02}.500000,{w}"),
        ("n,time,power", "{i},{i},{w}"),
        ("Power: 5 W\nPower: 7 W\nelapsed_ms,P [W]", "{i}000,{w}"),
        (None, "{time}\n{w} W"),
        (None, "{time}\npower.draw [W]\n{w} W"),
        (None, "{time},123 - INFO - GPU 0 Power: {w} W / 300 W, Temp: 40"),
        (None, "[{time}] power={mw}mW temp=40\nstep {i}: loss=0.3"),
        (None, "{time} Power: {mw:,}.0 mW"),
        (None, "Time: {epoch}, Power: {w} W, Average power: 200 W"),
        (None, "{time}\nCPU Power: 30 W\nGPU Power: {w} W"),
        (None, "{{'timestamp': {epoch}, 'power': {w}}}"),
    ],
)
def test_a_scripts_table(imported, header, row):
    (gpu,) = imported(table(header, row))["devices"]
    assert (gpu["samples"], gpu["duration_s"], gpu["energy_j"], *gpu["flags"]) == pytest.approx((12, 11, JOULES))


def test_a_json_array_of_readings(imported):
    rows = [{"t": at, "watts": power} for at, power in enumerate(WATTS)]
    for log in (json.dumps(rows), json.dumps(rows, indent=2), json.dumps({"model": "gpt", "samples": rows}, indent=1)):
        assert joules(imported(log)) == {"0": JOULES}
    assert joules(imported(json.dumps({"timestamps": list(range(12)), "power_w": WATTS}))) == {"0": JOULES}


@pytest.mark.parametrize(
    ("header", "row", "options", "ids"),
    [
        ("time,GPU0,GPU1", "{i},{w},{w2}", {}, ["0", "1"]),
        ("time,GPU 9 W,GPU 10 W", "{i},{w},{w2}", {}, ["9", "10"]),
        ("time,gpu2_power_w,gpu3_power_w,total_power_w", "{i},{w},{w2},999", {}, ["2", "3"]),
        ("time,Power (GPU 0) [W],Power (GPU 1) [W]", "{i},{w},{w2}", {}, ["0", "1"]),
        ("time,power.draw [W],power.draw [W]", "{i},{w} W,{w2} W", {}, ["0", "1"]),
        (None, "{time}, {w}, {w2}", {"columns": ("timestamp", "power.draw", "power.draw")}, ["0", "1"]),
        ("time,left,right", "{i},{w},{w2}", {"power_column": "left,right"}, ["left", "right"]),
        ("time,gpu_id,power", "{i},0,{w}\n{i},1,{w2}", {}, ["0", "1"]),
        ("time,device,power", "{i},cuda:0,{w}\n{i},cuda:1,{w2}", {}, ["cuda:0", "cuda:1"]),
        ("time,minor_number,power", "{i},0,{w}\n{i},1,{w2}", {}, ["0", "1"]),
        (None, '{{"ts": {epoch}, "power_w": [{w}, {w2}]}}', {}, ["0", "1"]),
        (None, '{{"ts": {epoch}, "gpus": {{"0": {{"power": {w}}}, "1": {{"power": {w2}}}}}}}', {}, ["0", "1"]),
        (None, "{time} GPU0: {w} W | GPU1: {w2} W", {}, ["0", "1"]),
        (None, "{time} gpu0_power={w} gpu1_power={w2}", {}, ["0", "1"]),
        (None, "Timestamp: {time}\nGPU: 0, Power: {w} W\nGPU: 1, Power: {w2} W", {}, ["0", "1"]),
        (None, "{time} node=a power={w}\n{time} node=b power={w2}", {"gpu_column": "label"}, ["node a", "node b"]),
        (None, '{{"t": {i}, "gpus": [{{"power_w": {w}}}, {{"power_w": {w2}}}]}}', {}, ["0", "1"]),
        ("time,hostname,power", "{i},a,{w}\n{i},b,{w2}", {}, ["a", "b"]),
        ("time,node,gpu,power", "{i},节点一,0,{w}\n{i}.4,节点二,0,{w2}", {}, ["节点一/0", "节点二/0"]),
        (
            "timestamp, serial, power.draw",
            "{time}, 1320000000001, {w}\n{time}, 1320000000002, {w2}",
            {},
            ["1320000000001", "1320000000002"],
        ),
        ("timestamp, pci.bus, power.draw", "{time}, 0x07, {w}\n{time}, 0xC7, {w2}", {}, ["0x07", "0xC7"]),
        ("timestamp, index, uuid, power.draw", "{time}, 0, GPU-000, {w}\n{time}, 1, GPU-000, {w2}", {}, ["0", "1"]),
        ("time,rack,gpu,power", "{i},a,0,{w}\n{i},b,0,{w2}", {"gpu_column": "rack,gpu"}, ["a/0", "b/0"]),
    ],
)
def test_two_gpus_are_told_apart(imported, header, row, options, ids):
    assert joules(imported(table(header, row), **options)) == pytest.approx({ids[0]: JOULES, ids[1]: JOULES + 1100})


@pytest.mark.parametrize(
    ("header", "row", "message", "options"),
    [
        (
            "Time,Power",
            "{time},{mw}",
            "Power would be 60,000 W, which no GPU draws.*--power-unit",
            {"power_unit": "mw"},
        ),
        ("time,power (W)", "{i},{mw}", "no GPU draws", {"power_unit": "mw"}),
        ("time,power (W)", "{i},{mw} mW", "has figures in mW. Give --power-unit", {"power_unit": "mw"}),
        ("time,power", "{i}000,{w}", "time moves by 1000 a row.*--time-unit", {"time_unit": "ms"}),
        ("time [ticks],power", "{i},{w}", r"time \[ticks\] is in ticks", {"time_unit": "s"}),
        ("time (10 ms),power", "{i},{w}", "is in 10 ms", {"time_unit": "s"}),
        ("time_100ns,power", "{i},{w}", "is in 100ns", {"time_unit": "s"}),
        ("time,power (0.1 W)", "{i},{w}", "is in 0.1 w", {"power_column": "power", "power_unit": "w"}),
        ("time,power_cW", "{i},{w}", "is in cw", {"power_column": "power_cW", "power_unit": "w"}),
        ("time,power (MW)", "{i},{kw}", "at most 0.00031 W, which no GPU draws", {"power_unit": "kw"}),
        ("time,power", "00:{i:02},{w}", "minutes or seconds", {"time_unit": "s"}),
        ("time,power_a,power_b", "{i},{w},5", "power_a, power_b. Give --power-column", {"power_column": "power_a"}),
        ("time,cpu_power,x", "{i},{w},5", "by their names: cpu_power", {"power_column": "cpu_power"}),
        (
            "zeit,leistung",
            "{i},{w}",
            "is in leistung, name that with --power-column",
            {"power_column": "Leistung", "time_column": "zeit"},
        ),
        (
            "elapsed,runtime,power",
            "{i},{i}{i},{w}",
            "elapsed, runtime. Give --time-column|--time-unit",
            {"time_column": "elapsed"},
        ),
        (
            "time,temp,power,fan",
            "{i},{w},55",
            "header has 4 fields, and line 2 has 3.*--columns",
            {"columns": ("time", "power", "fan")},
        ),
        (
            "time,power",
            "{i},41,55,{w}",
            "header has 2 fields, and line 2 has 4",
            {"columns": ("time", "a", "b", "power")},
        ),
        ("time;power_mw", "{i};{w}.000", "60.000 on line 2.*--decimal", {"decimal_comma": True}),
        (None, "{i}000 {w}", "no header", {"columns": ("time [ms]", "power")}),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused_with_the_option_that_settles_it(
    imported, header, row, message, options
):
    with pytest.raises(LogError, match=message):
        imported(table(header, row))
    assert joules(imported(table(header, row), **options)) == pytest.approx({"0": JOULES})


def test_columns_that_only_a_gpus_name_heads_may_be_its_load(imported):
    log = table("time,GPU0,GPU1", "{i},9{odd},50")
    with pytest.raises(LogError, match=r"GPU0, GPU1 may hold watts, a load.*--power-unit W"):
        imported(log)
    assert joules(imported(log, power_unit="w"))["1"] == 550


def test_a_column_gpu_that_turns_out_to_be_a_load(imported):
    log = "time,gpu,power\n" + "".join(f"{at},{0 if at < 80 else 97},200\n" for at in range(101))
    with pytest.raises(LogError, match="index or its load"):
        imported(log)
    assert joules(imported(log, gpu_column="none")) == {"0": 20_000}


@pytest.mark.parametrize(
    ("header", "row"), [("step,power", "{i},{w}"), ("epoch,batch_time,power", "{i},{i},{w}"), ("ts,power", "25536,{w}")]
)
def test_a_column_that_is_no_time_is_not_taken_as_one(imported, header, row):
    (gpu,) = imported(table(header, row))["devices"]
    assert (gpu["mean_power_w"], gpu["energy_j"], gpu["flags"]) == (pytest.approx(np.mean(WATTS)), None, ("no-times",))


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (
            "timestamp,duration,emissions,gpu_power,energy_consumed",
            "{time},60,0.1,{w},0.5",
            "CodeCarbon's table of summaries",
        ),
        ("model,avg_power_w,latency_ms", "m{i},{w},3", "table of summaries"),
        ("timestamp,model,duration_s,power_w,energy_j", "{time},m{i},30,{w},900", "table of summaries"),
        (
            "start_time,window_name,elapsed_time,gpu0_energy",
            "{epoch},epoch,3.{odd},900",
            "table of summaries|no column of power",
        ),
        ("model,time,power", "m{i},1.{odd},{w}", "table of summaries"),
        ("note,time,power", "m{i},1.{odd},{w}", "not in order of time"),
        ("iteration,time_ms,power_w", "{i},12.{odd},{w}", "not in order of time"),
        ("batch_size,time_s,power_w", "{i},{i}.{odd},{w}", "table of summaries.*batch_size, time_s"),
        ("N,Time (ms),Power (W)", "{i}00,{i}0.{odd},{w}", "table of summaries"),
        (None, "Epoch {i}: Average power: {w} W", "only as limits, means or totals"),
        (None, "{time} CPU: power=30W\n{time}.5 GPU: power={w}W", "--gpu-column label"),
        ("timestamp,package_w,core_w,dram_w", "{time},{w},30,4", "none of its columns of power is plainly a GPU's"),
        ("timestamp,img_w,img_h", "{time},640,480", "plainly a GPU's"),
        ('Date,Time,"Load [MB]","Charge Rate [W]"', "4.3.2025,12:0:{i}.123,9,{w}", "plainly a GPU's"),
        (None, "RAM 1{i}/3956MB (lfb 12x4MB) CPU [28%@921] GPU@40.5C", "no rail of power"),
        (None, '{{"t": {i}, "load": 3}}', "It has: t, load$"),
        ("time_s,total_power", "{i},{i}0", "only rises, as a running sum does"),
        ("time_ms,power_w", "{epoch}.5,{w}", "a date in a larger unit.*--time-unit"),
        (None, "{time}, [N/A], 300.00 W", "no header.*--columns"),
        ("time,power_deciwatts", "{i},{w}", "is in deciwatts"),
        ("time,power_normalized", "{i},{kw}", "by their names: power_normalized$"),
        ("time,Потребляемая мощность", "{i},{w}", "It has: time, Потребляемая мощность. If"),
        ("time,power [%]", "{i},50", r"power \[%\] is in %"),
        ("time,\x1b[31mred", "{i},50", r"It has: time, \\x1b\[31mred"),
        ("time,power", "{i},high{odd}", "Line 2 is: 0,high0"),
    ],
)
def test_a_refusal_names_the_real_cause(imported, header, row, message):
    with pytest.raises(LogError, match=message):
        imported(table(header, row))


def test_gpus_in_turn_at_an_even_pace_or_with_an_unknown_column(imported):
    times = [START + timedelta(milliseconds=12.5 * at) for at in range(80)]
    even = "timestamp, power.draw [W]\n" + "".join(
        f"{time:%F %T.%f}, {100 + 50 * (at % 8)} W\n" for at, time in enumerate(times)
    )
    with pytest.raises(LogError, match="--gpus 8"):
        imported(even)
    assert [gpu["mean_power_w"] for gpu in imported(even, gpus=8)["devices"]] == list(range(100, 451, 50))
    with pytest.raises(LogError, match="--gpu-column gpu,rack"):
        imported(table("time,rack,gpu,power", "{i},a,0,{w}\n{i}.5,b,0,{w}"))
    with pytest.raises(LogError, match="--gpu-column gpu,rack"):
        imported(table("time,rack,gpu,power", "{i},7,0,{w}\n{i},8,0,{w}"))


@pytest.mark.parametrize("names", [("0", "1"), ("10.0.0.7", "10.0.0.9"), ("0000:17:00.0", "0000:5e:00.0")])
def test_gpus_of_like_power_that_an_address_or_a_number_tells_apart(imported, names):
    log = table("time,where,power", f"{{i}},{names[0]},{{w}}\n{{i}}.5,{names[1]},{{w}}")
    with pytest.raises(LogError, match="--gpu-column where"):
        imported(log)
    assert joules(imported(log, gpu_column="where")) == dict.fromkeys(names, JOULES)


def test_an_appended_table_with_its_columns_in_another_order(imported):
    (gpu,) = imported(table("power,temp", "{w},41") + table("temp,power", "41,{w}"))["devices"]
    assert (gpu["samples"], gpu["mean_power_w"]) == pytest.approx((24, np.mean(WATTS)))


def test_a_damaged_first_row_is_flagged_and_a_title_is_not(imported):
    for line, flags in (("n/a,55", ("lines-skipped",)), ("Run 3", ())):
        (gpu,) = imported(table(f"time,power_w\n{line}", "{i},{w}"))["devices"]
        assert (gpu["energy_j"], gpu["flags"]) == (JOULES, flags)


def test_one_wild_figure_is_skipped_and_is_no_unit(imported):
    result = imported(table("time,power", "{i},{w}").replace(",299", ",65535"))
    assert (result["devices"][0]["peak_power_w"], result["skipped_lines"]) == (310, 1)


def test_milliwatts_that_seldom_pass_what_a_gpu_draws_are_no_faults(imported):
    with pytest.raises(LogError, match="would be 4,000 W"):
        imported("time,power\n" + "".join(f"{at},{4000 if at == 90 else 900 + at}\n" for at in range(100)))


def test_sensors_that_share_one_time_are_not_one_gpu(imported):
    with pytest.raises(LogError, match="--gpu-column sensor"):
        imported("seconds,sensor,watts\n0.0,Package,17.6\n0.0,Cores,15.6\n0.0,Graphics,0.1\n")


def test_a_row_of_totals_under_a_table_with_no_times(imported):
    result = imported(table("sample,power_w", "{i},{w}") + "Total,1400\n")
    assert (result["devices"][0]["mean_power_w"], result["skipped_lines"]) == (pytest.approx(np.mean(WATTS)), 1)


def test_a_time_of_day_with_no_colons(imported):
    times = (START + timedelta(seconds=55 + at) for at in range(11))
    assert joules(imported("time,power\n" + "".join(f"{time:%H%M%S},200\n" for time in times))) == {"0": 2000}


def test_a_count_that_is_quicker_than_its_sensor_may_be_milliseconds(imported):
    log = "time,power\n" + "".join(f"{10 * at},{200.25 + at // 10}\n" for at in range(101))
    with pytest.raises(LogError, match="may be s or ms"):
        imported(log)
    assert imported(log, time_unit="ms")["devices"][0]["duration_s"] == 1


def test_a_clock_that_cannot_be_read_is_named(imported):
    assert "column time holds no running time" in imported(table("time,power_w", "T+{i},{w}"))["notes"][0]


def test_a_limit_beside_power_needs_no_header(imported):
    assert joules(imported(table(None, "{time}, 400.00 W, {w}.50 W"))) == {"0": JOULES + 5.5}


def test_rows_of_other_things_between_the_readings(imported):
    log = table(",_timestamp,system.gpu.0.powerWatts,system.cpu", "{i},{epoch},{w},\n{i},{epoch}.5,,12")
    assert joules(imported(log)) == {"0": JOULES}


def test_json_that_sums_up_its_own_readings(imported):
    rows = [{"time": EPOCH + at, "power_w": power} for at, power in enumerate(WATTS)]
    summary = {"gpu_power_w": 5, "duration_s": 11, "energy_j": 55}
    events = [{"event": "start"}, *rows, {"time": EPOCH + 11.1, "avg_power_w": 5, "duration_s": 11, "energy_j": 55}]
    for log in (
        json.dumps(summary | {"samples": rows}),
        "".join(json.dumps(row) + "\n" for row in events),
        json.dumps({"cpu": [row | {"power_w": 5} for row in rows], "gpu": rows}),
        json.dumps({"power": [list(row.values()) for row in rows]}),
    ):
        assert joules(imported(log)) == {"0": JOULES}
    assert joules(imported(json.dumps({"gpu0": rows, "gpu1": rows}))) == {"gpu0": JOULES, "gpu1": JOULES}
    with pytest.raises(LogError, match="table of summaries"):
        imported(json.dumps({"timestamp": EPOCH, "avg_power_w": 200, "energy_j": 100}))


def test_two_loggers_in_one_file_each_at_its_own_pace(imported):
    rows = sorted([(at, "a", 200) for at in range(41)] + [(0.1 + at * 0.8, "b", 300) for at in range(51)])
    log = "time_s,worker,power_w\n" + "".join("{:.1f},{},{}\n".format(*row) for row in rows)
    with pytest.raises(LogError, match="Give --gpu-column worker, or --gpus 1"):
        imported(log)
    assert joules(imported(log, gpu_column="worker")) == pytest.approx({"a": 8000, "b": 12_000})


def test_a_gpu_that_joins_late_is_neither_merged_nor_dropped(imported, monkeypatch):
    rows = (f"{at},200\n" + f"{at}.002,300\n" * (at > 99) for at in range(200))
    with pytest.raises(LogError, match="last rows, up to line 301, look like 2 GPUs"):
        imported("time_s,power_w\n" + "".join(rows))
    monkeypatch.setattr(records, "_RECORDS_PER_CHUNK", 5)
    with pytest.raises(LogError, match="gpu1_power, first comes on line 13"):
        imported(table(None, '{{"t": {i}, "gpu0_power": {w}}}') + '{"t": 12, "gpu0_power": 60, "gpu1_power": 60}\n')


def test_a_name_in_another_script_is_read_and_reported_as_it_is_written(imported):
    result = imported(table(None, "{time} 当前Power: {w} W"))
    assert (joules(result), result["logs"][0]["column"]) == ({"0": JOULES}, "当前power")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp,gpu,power_usage,max_power", "{epoch},0,{w},750"),
        ("_timestamp,system.gpu.0.powerWatts", "{epoch}000,{w}"),
        ("timestamp,utilization.gpu,power.usage", "{time},97,{w}"),
        ('Date,Time,"Takt [MHz]","GPU-Leistung [W]"', "4.3.2025,12:0:{i}.1,1980,{w}"),
        ("_timestamp,system.gpu.0.powerWatts,index", "{epoch},{w},{i}"),
    ],
)
def test_a_tools_table_that_a_script_or_a_user_changed(imported, header, row):
    assert joules(imported(table(header, row))) == {"0": JOULES}
    assert joules(imported(table(f"[09:00:00] {header}", f"[09:00:00] {row}"))) == {"0": JOULES}
