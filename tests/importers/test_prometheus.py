"""`import --prometheus` against a real Prometheus on loopback, and against stand-ins for what may stand before one."""

import base64
import json
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from tests.importers.histories import ENERGY, POWER, START, card, later, open_metrics, reply, scraped
from tests.support import cli, cli_json, wait_until

HOURS_4 = 4 * 3600
WATTS = np.repeat([80, 600, 80, 300], 3600) + np.random.default_rng(0).uniform(0, 5, HOURS_4).round(3)
ODD_NAME = 'x"} or {a=~".*\\'
TOKEN = "s3cret-t0ken"
RANGE = ("--start", "2026-03-02T00:00Z", "--end", "2026-03-02T04:00Z")


def jobs(second):
    job = {1: "101", 3: "102"}.get(second // 3600)
    return [card("a", hpc_job=job) if job else card("a")]


def cluster():
    """One GPU runs two jobs, one is scraped 14,401 times, one reboots, and one has MIG and two scrapers."""
    instances = [card(ODD_NAME, UUID="GPU-d", GPU_I_ID=str(n), hpc_job=str(200 + n)) for n in (0, 1)]
    return [
        *scraped(WATTS, jobs),
        *scraped(WATTS, card("b"), step=1),
        *scraped(WATTS[:5400], card("c")),
        *later(scraped(WATTS[5460:], card("c"), boot_j=500), 5460),
        *scraped(WATTS, lambda _: instances),
        *scraped(WATTS, lambda _: [labels | {"job": "second"} for labels in instances], first=11),
    ]


def fetch(url):
    with build_opener(ProxyHandler({})).open(url) as response:
        return response.read().decode()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """The address of a server that holds `cluster`, and loads too few samples to give one GPU's at once."""
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "history").write_text(open_metrics(cluster()))
    (folder / "prometheus.yml").write_text("{}")
    load = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(load, cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--query.max-samples=10000"]

    def is_ready():
        with suppress(OSError):
            return fetch(f"http://{address}/-/ready")

    with subprocess.Popen(["prometheus", *options, f"--web.listen-address={address}"], cwd=folder) as server:
        try:
            wait_until(is_ready)
            yield f"http://{address}"
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.mark.prometheus
def test_a_clusters_history_gives_each_gpu_and_each_job(prometheus):
    result = cli_json("import", "--prometheus", prometheus, *RANGE, "--by", "hpc_job")
    gpus = {gpu["id"]: gpu for gpu in result["devices"]}
    assert {name: gpu["energy_j"] for name, gpu in gpus.items()} == pytest.approx(
        dict.fromkeys(["a/0", "b/0", "c/0", f"{ODD_NAME}/0"], WATTS.sum()), rel=1e-4
    )
    assert (gpus["b/0"]["samples"], gpus["b/0"]["flags"], gpus["c/0"]["flags"]) == (14_401, [], ["counter-reset"])
    true_j = {"101": WATTS[3600:7200].sum(), "102": WATTS[10_800:].sum(), "200": WATTS.sum() / 2}
    totals = {total["name"]: total for total in result["label_totals"]}
    assert set(totals) == {"101", "102", "200", "201", None}
    for name, joules in true_j.items():
        assert totals[name]["energy_j"] == pytest.approx(joules, rel=0.005)
        assert totals[name]["energy_ci_j"][0] < joules < totals[name]["energy_ci_j"][1]
    assert sum(total["energy_j"] for total in totals.values()) == pytest.approx(4 * WATTS.sum(), rel=1e-4)


@pytest.mark.prometheus
def test_a_selection_stays_text_and_keeps_those_who_share_the_gpu(prometheus):
    for selection in (f"Hostname={ODD_NAME[:9]}*", "hpc_job=200"):
        result = cli_json("import", "--prometheus", prometheus, *RANGE, "--select", selection, "--by", "hpc_job")
        assert [total["name"] for total in result["label_totals"]] == ["200", "201"]
    refused = cli("import", "--prometheus", prometheus, *RANGE, "--select", "Hostname=a|b", status=1)
    assert "it has no series" in refused.stderr


@pytest.mark.prometheus
def test_time_that_the_server_does_not_hold_is_said_to_be_left_out(prometheus):
    arguments = ("--start", "2026-02-28", "--end", START + HOURS_4, "--timezone", "UTC", "--device", "a/0")
    printed = cli("import", "--prometheus", prometheus, *arguments).stdout
    assert ("power-lost" in printed, "172800 s of GPU 0" in printed) == (True, True)
    assert "comes before /api/v1" in cli("import", "--prometheus", f"{prometheus}/x", *RANGE, status=1).stderr


@pytest.mark.prometheus
@pytest.mark.parametrize("metrics", [POWER, ENERGY, f"{POWER}|{ENERGY}"])
def test_a_range_querys_stale_points_are_given_to_no_job(prometheus, imported, metrics):
    query = {"query": f'{{__name__=~"{metrics}",Hostname="a"}}', "start": START, "end": START + HOURS_4, "step": 10}
    saved = fetch(f"{prometheus}/api/v1/query_range?{urlencode(query)}")
    ended = next(series for series in json.loads(saved)["data"]["result"] if series["metric"].get("hpc_job") == "101")
    assert ended["values"][-1][0] > START + 7400
    result = imported(saved, by=("hpc_job",))
    totals = {total["name"]: total for total in result["label_totals"]}
    assert totals["101"]["energy_j"] == pytest.approx(WATTS[3600:7200].sum(), rel=0.006)
    assert "overlapping" not in totals["101"]["flags"]
    assert result["devices"][0]["energy_j"] == pytest.approx(WATTS.sum(), rel=0.003)


@contextmanager
def stand_in(answer):
    """Serve `answer(path, authorization)`, a status, headers and a body. Yield the address and each authorization."""
    authorizations = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorizations.append(self.headers["Authorization"])
            status, headers, body = answer(self.path, authorizations[-1])
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", authorizations
        finally:
            server.shutdown()


def echoing(path, authorization):
    is_list = "/series" in path
    document = {"status": "success", "data": [card()]} if is_list else json.loads(reply(scraped(WATTS, card())))
    return 200, {}, json.dumps(document | {"warnings": [f"partial response for {authorization}"]})


@pytest.mark.parametrize("user", ["", "admin"])
def test_the_token_is_sent_and_is_neither_stored_nor_printed(user):
    secret = base64.b64encode(f"{user}:{TOKEN}".encode()).decode() if user else TOKEN
    variables = {"POWERBENCH_PROMETHEUS_TOKEN": TOKEN + "\n", "POWERBENCH_PROMETHEUS_USER": user}
    with stand_in(echoing) as (url, authorizations):
        done = cli("import", "--prometheus", url, *RANGE, "--out", "run", **variables)
    assert set(authorizations) == {f"{'Basic' if user else 'Bearer'} {secret}"}
    assert "Prometheus warned: partial response" in done.stdout
    stored = b"".join(path.read_bytes() for path in Path("run").iterdir() if path.is_file())
    assert secret.encode() not in stored + (done.stdout + done.stderr).encode()


def test_a_redirect_is_not_followed():
    with (
        stand_in(echoing) as (elsewhere, seen),
        stand_in(lambda path, _: (307, {"Location": f"{elsewhere}{path}&key={TOKEN}"}, "")) as (url, _),
    ):
        refusal = cli("import", "--prometheus", url, *RANGE, status=1, POWERBENCH_PROMETHEUS_TOKEN=TOKEN).stderr
    assert ("it redirects" in refusal, TOKEN in refusal, seen) == (True, False, [])


@pytest.mark.parametrize(
    ("address", "token", "status", "body", "cause"),
    [
        (f"http://me:{TOKEN}@{{}}", "", 200, "", "a password"),
        (f"http://{{}}/?key={TOKEN}", "", 200, "", "a password"),
        ("ftp://{}", "", 200, "", "such as http://"),
        ("http://{}", f"{TOKEN}\nx", 200, "", "a line break"),
        ("http://{}", TOKEN, 401, TOKEN, "denied access"),
        ("http://{}", TOKEN, 502, f"<html>{TOKEN}", "status 502"),
        ("http://{}", TOKEN, 503, f'{{"status": "error", "error": "timed out for {TOKEN}"}}', "timed out for ***"),
    ],
    ids=range(7),
)
def test_a_failure_is_one_message_with_no_secret(address, token, status, body, cause):
    with stand_in(lambda *_: (status, {}, body)) as (url, _):
        arguments = ("--prometheus", address.format(url.removeprefix("http://")), *RANGE, "--out", "run")
        refusal = cli("import", *arguments, status=1, POWERBENCH_PROMETHEUS_TOKEN=token).stderr
    assert (cause in refusal, TOKEN in refusal, refusal.count("\n"), Path("run").exists()) == (True, False, 1, False)


def test_a_server_that_is_down_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert f"{url}: it did not answer" in cli("import", "--prometheus", url, *RANGE, status=1).stderr
