"""Small logs in each tool's form, written from its manual and its public output. All tell the same watts."""

import json
from datetime import datetime, timedelta

WATTS = [60, 64, 250, 301, 299, 310, 280, 120, 70, 61, 66, 62]
"""A row a second."""
START = datetime(2025, 3, 4, 12, 0, 0)
EPOCH = 1741089600


def log_text(line, header=None, watts=WATTS):
    """A log with `line(watts, time, row)` for each row."""
    rows = [line(power, START + timedelta(seconds=at), at) for at, power in enumerate(watts)]
    return "\n".join([header, *rows] if header else rows) + "\n"


def screen(power, time, _, old=False):
    gpu = (
        "|   {0}  Tesla K80           Off  | 0000:0{0}:00.0     Off |                    0 |\n"
        if old
        else "|   {0}  NVIDIA H100 80GB HBM3          On  |   00000000:1{0}:00.0 Off |                    0 |\n"
    ) + "| N/A   41C    P0            {1}W /  700W |       0MiB /  81559MiB |      0%      Default |\n"
    return (
        f"{time.ctime()}       \n+------+\n| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15    CUDA Version: 12.4 |\n"
        "| GPU  Name        Persistence-M | Bus-Id        Disp.A | Volatile Uncorr. ECC |\n"
        "| Fan  Temp  Perf  Pwr:Usage/Cap |         Memory-Usage | GPU-Util  Compute M. |\n|======|\n"
        + "+------+\n".join(gpu.format(index, power + 100 * index) for index in (0, 1))
        + "+------+\n\n| Processes:  |\n|    0   N/A  N/A      4242      C   python       900MiB |\n+------+"
    )


def query_all(power, time, _, old=False):
    draws = "    Power Readings\n        Power Management : Supported\n        Power Draw       : {0:.2f} W\n"
    if not old:
        draws = (
            "    GPU Power Readings\n        Average Power Draw       : {0:.2f} W\n"
            "        Instantaneous Power Draw : 555.00 W\n        Current Power Limit      : 700.00 W\n"
            "    GPU Memory Power Readings \n        Average Power Draw       : 30.00 W\n"
            "    Module Power Readings\n        Average Power Draw       : 900.00 W\n"
        )
    return (
        f"\n==============NVSMI LOG==============\n\nTimestamp : {time.ctime()}\nDriver Version : 570.86.15\n"
        + "".join(
            f"\nGPU 00000000:1{index}:00.0\n"
            + draws.format(power + 100 * index)
            + "    Power Samples\n        Max : 9.00 W\n"
            for index in (0, 1)
        )
    )


def tegrastats(rails):
    start = "RAM 2015/3964MB (lfb 98x4MB) SWAP 29/1982MB (cached 3MB) CPU [6%@102,off] GR3D_FREQ 0% GPU@30.5C "
    return log_text(lambda power, time, _: f"{time:%m-%d-%Y %H:%M:%S} {start}{rails.format(1000 * power)}")


def rocm_cards(power):
    name = "Current Socket Graphics Package Power (W)"
    return {
        f"card{index}": {"Max Graphics Package Power (W)": "750.0", name: f"{power + 100 * index}.0"}
        for index in (0, 1)
    }


def amd_gpus(power, at):
    return [
        {"timestamp": EPOCH + at, "gpu": index, "power": {"socket_power": {"value": power + 100 * index, "unit": "W"}}}
        for index in (0, 1)
    ]


def powermetrics(power, time, _):
    return (
        f"\n*** Sampled system activity ({time.ctime()} +0100) (1004.97ms elapsed) ***\n\n**** Processor usage ****\n\n"
        f"CPU Power: 500 mW\nGPU Power: {1000 * power} mW\nCombined Power (CPU + GPU + ANE): 9 mW\n\n"
        f"**** GPU usage ****\n\nGPU idle residency:  98.49%\nGPU Power: {1000 * power} mW\n"
    )


_HWINFO = (
    'Date,Time,"Virtual Memory Committed [MB]","CPU Package Power [W]","GPU Power [W]","GPU 8-pin #1 Input Power [W]",'
)
_ROCM = "device,Temperature (Sensor edge) (C),Average Graphics Package Power (W)"
ONE, TWO = ["0"], ["0", "1"]
LOGS = {
    "screen": (log_text(screen), "nvidia-smi -l", "board", TWO),
    "old screen": (log_text(lambda *row: screen(*row, old=True)), "nvidia-smi -l", "board", TWO),
    "-q": (log_text(query_all), "nvidia-smi -q", "board", TWO),
    "old -q": (log_text(lambda *row: query_all(*row, old=True)), "nvidia-smi -q", "board", TWO),
    "Orin Nano": (tegrastats("VDD_IN {}mW/5mW VDD_CPU_GPU_CV 6mW/6mW VDD_SOC 1mW/1mW"), "tegrastats", "module", ONE),
    "Nano": (tegrastats("POM_5V_IN {}/5 POM_5V_GPU 122/122 POM_5V_CPU 163/163"), "tegrastats", "module", ONE),
    "AGX Xavier": (tegrastats("GPU {}/5 CPU 310/310 SOC 9/9 CV 0/0 VDDRQ 1/1 SYS5V 2/2"), "tegrastats", "chip", ONE),
    "Thor": (tegrastats("VDD_GPU {}mW/5mW/7mW VDD_CPU_SOC_MSS 1mW/1mW/1mW VIN 9mW/9mW/9mW"), "tegrastats", "chip", ONE),
    "jtop": (
        log_text(
            lambda power, time, at: f"{time}.25,0:10:{at:02}.5,4{at},MAXN,44,900,{1000 * power}",
            "time,uptime,GPU,nvp model,Temp GPU,Power VDD_CPU_GPU_CV,Power TOT",
        ),
        "jtop",
        "module",
        ONE,
    ),
    "rocm-smi's screen": (
        log_text(
            lambda power, time, _: (
                f"{time}\n=====\nDevice  Node  IDs  Temp  Power  Partitions  SCLK  MCLK  Fan  Perf  PwrCap  GPU%\n"
                f"0   2   0x74a1,   28851  45.0°C   {power}.0W   NPS1, SPX, 0  132Mhz  900Mhz  0%  auto  750.0W  0%\n"
                f"1   35.0c   {power + 100}.0W   800Mhz  1600Mhz  0%   auto  300.0W    0%   0%\n====="
            )
        ),
        "rocm-smi's text",
        "chip",
        TWO,
    ),
    "rocm-smi --showpower": (
        log_text(
            lambda power, time, _: f"{time}\n====\nGPU[0]\t\t: Average Graphics Package Power (W): {power}.0\n===="
        ),
        "rocm-smi's text",
        "chip",
        ONE,
    ),
    "a script's lines": (
        log_text(lambda power, time, _: f"{time},123 INFO GPU 0: power={power}.00 W, temp=41"),
        "any script's lines",
        None,
        ONE,
    ),
    "rocm-smi under date": (
        log_text(
            lambda power, time, _: (
                f"{time:%a %b %e %H:%M:%S UTC %Y}\n{_ROCM}\ncard0,41.0,{power}.0\ncard1,41.0,{power + 100}.0\n"
            )
        ),
        "rocm-smi",
        "chip",
        ["card0", "card1"],
    ),
    "rocm-smi behind seconds": (
        log_text(lambda power, _, at: f"{EPOCH + at},{_ROCM}\n{EPOCH + at},card0,41.0,{power}.0\n{EPOCH + at},"),
        "rocm-smi",
        "chip",
        ["card0"],
    ),
    "rocm-smi json": (
        log_text(lambda power, time, _: f"{time}\n{json.dumps(rocm_cards(power), indent=4)}"),
        "rocm-smi",
        "chip",
        ["card0", "card1"],
    ),
    "rocm-smi json lines": (
        log_text(lambda power, _, at: json.dumps({"ts": EPOCH + at, "data": rocm_cards(power)})),
        "rocm-smi",
        "chip",
        ["card0", "card1"],
    ),
    "amd-smi metric": (
        log_text(
            lambda power, _, at: (
                f'{EPOCH + at},0,95,"[0, 0, N/A]",{power},N/A\n{EPOCH + at},1,95,"[0, 0, N/A]",{power + 100},N/A'
            ),
            "'CTRL' + 'C' to stop watching output:\ntimestamp,gpu,gfx_activity,vcn_activity,socket_power,gfx_voltage",
        ),
        "amd-smi",
        "chip",
        TWO,
    ),
    "amd-smi monitor": (
        log_text(
            lambda power, _, at: (
                f"timestamp,gpu,power_usage,max_power,hotspot_temperature\n{EPOCH + at},0,{power},750,41\n"
            )
        ),
        "amd-smi",
        "chip",
        ONE,
    ),
    "amd-smi 6 json": (
        log_text(lambda power, _, at: json.dumps(amd_gpus(power, at), indent=4)),
        "amd-smi",
        "chip",
        TWO,
    ),
    "amd-smi 7 json": (
        log_text(lambda power, _, at: json.dumps({"gpu_data": amd_gpus(power, at)}, indent=4)),
        "amd-smi",
        "chip",
        TWO,
    ),
    "xpu-smi": (
        log_text(
            lambda power, time, _: (
                f"{time:%H:%M:%S}.000,    0, 6.47, {power}.00\n{time:%H:%M:%S}.000,    1,  N/A, {power + 100}.00"
            ),
            "Timestamp, DeviceId, GPU Utilization (%), GPU Power (W)",
        ),
        "xpu-smi dump",
        "board",
        TWO,
    ),
    "xpu-smi tiles": (
        log_text(
            lambda power, time, _: (
                f"{time.isoformat()}.000, 0, 0, {power}.00\n{time.isoformat()}.000, 0, 1, {power + 100}.00"
            ),
            "Timestamp, DeviceId, TileId, GPU Power (W)",
        ),
        "xpu-smi dump",
        "board",
        ["0 tile 0", "0 tile 1"],
    ),
    "powermetrics": (
        "Machine model: Mac14,2\nBoot time: Tue Mar  4 09:00:00 2025\n" + log_text(powermetrics),
        "powermetrics",
        "chip",
        ONE,
    ),
    "GPU-Z": (
        log_text(
            lambda power, time, _: f"{time} ,    1980.0   ,   41.0   ,   {power}.0   ,   9.0   ,   3.0   ,   55.0   ,",
            "   Date   , GPU Clock [MHz] , GPU Temperature [°C] , Board Power Draw [W] , GPU Chip Power Draw [W] , "
            "8-Pin #1 Power [W] , Power Consumption (%) [% TDP] ,",
        ),
        "GPU-Z",
        "board",
        ONE,
    ),
    "HWiNFO": (
        log_text(lambda power, _, at: f"4.3.2025,12:0:{at}.898,26281,45.125,{power}.000,7.000,", _HWINFO)
        + f'{_HWINFO}\n,,"System: Some Board","CPU [#0]: Some CPU","GPU [#0]: Some GPU","GPU [#0]: Some GPU",\n',
        "HWiNFO",
        "board",
        ONE,
    ),
    "PTDaemon": (
        log_text(
            lambda power, time, _: (
                f"Time,{time:%m-%d-%Y %H:%M:%S}.496,Watts,{power}.000000,Volts,-1.000000,Amps,-1.000000,"
                "PF,-1.000000,Mark,notset,Ch1,Watts,9.060000,Volts,120.950000,Amps,0.832100,PF,0.938900"
            )
        ),
        "SPEC PTDaemon",
        "wall",
        ONE,
    ),
    "W&B": (
        log_text(
            lambda power, _, at: f"{at},{power},12.5,{power + 100},{power},700,True,{EPOCH + at}.5,{at}.2",
            ",system.gpu.0.powerWatts,system.gpu.0.powerPercent,system.gpu.1.powerWatts,system.gpu.process.0.powerWatts,"
            "system.gpu.0.enforcedPowerLimitWatts,_wandb,_timestamp,_runtime",
        ),
        "Weights & Biases",
        "board",
        TWO,
    ),
    "W&B chart": (
        log_text(
            lambda power, _, at: f'"{at}","{power}","1","999"',
            ",".join(
                [
                    '"Relative Time (Process)"',
                    *(f'"run-3 - system/gpu.0.powerWatts{end}"' for end in ("", "__MIN", "__MAX")),
                ]
            ),
        ),
        "Weights & Biases",
        "board",
        ONE,
    ),
    "W&B events": (
        log_text(
            lambda power, _, at: json.dumps(
                {"system.gpu.0.powerWatts": power, "_timestamp": EPOCH + at, "_runtime": at}
            )
        ),
        "Weights & Biases",
        "board",
        ONE,
    ),
    "Zeus": (log_text(lambda power, time, _: f"{time}.708783111,{1000 * power}", "Time,Power"), "Zeus", "board", ONE),
    "PMT": (
        log_text(lambda power, _, at: f"{EPOCH + at}.009 {power}.000 23.595", "timestamp gpu_instant gpu_average")
        + 'M 1.5 "end"\n',
        "PMT",
        "board",
        ONE,
    ),
    "PMT on AMD": (
        log_text(lambda power, _, at: f"{EPOCH + at}.161 {power}.000", "timestamp device"),
        "PMT",
        None,
        ONE,
    ),
}
"""Each log, its format, what it covers and its GPUs. A second GPU draws 100 W more."""
