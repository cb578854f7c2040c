"""`gputrace metrics`, and the file that GPUTRACE_METRICS names."""

import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from live_jobs import EXHAUST, python, started

from tracing import ROOT
from waiting import eventually

HOLDS = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
while os.open("/dev/null", os.O_RDONLY) < 39: pass
print(flush=True)
input()
"""
ODD_NAME = 'a "run" \\ of {mine}'


def samples_of(text):
    """By name and by the values of the labels but for the run and the host."""
    samples = {}
    for name, labels, value in re.findall(r"^gputrace_(\w+)\{(.*)\} (\S+)$", text, re.M):
        pairs = re.findall(r'(\w+)="((?:\\.|[^"\\])*)"', labels)
        key = (name, *(text for label, text in pairs if label not in ("run", "host", "gpu")))
        assert key not in samples
        samples[key] = float(value)
    return samples


def test_use_against_a_limit_while_it_runs_and_after(tracer, tmp_path):
    file = tmp_path / "job.prom"
    env = tracer.environment(GPUTRACE_METRICS="job.prom")
    with started(tracer, tracer.command, "run", "--", *python(HOLDS), env=env) as job:
        job.stdout.readline()
        eventually(
            lambda: file.exists() and samples_of(file.read_text()).get(("used_items", "fd")) == 40
        )
        for text in (file.read_text(), tracer.gputrace("metrics").stdout):
            samples = samples_of(text)
            assert (samples["used_items", "fd"], samples["limit_items", "fd"]) == (40, 100)
            assert (samples["running",], samples["findings", "error"]) == (1, 0)
        job.communicate("\n")
    assert samples_of(file.read_text())["running",] == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o644
    assert [path.name for path in tmp_path.glob("job.prom*")] == ["job.prom"]


@pytest.mark.parametrize("mode", ["run", "preload"])
def test_the_last_findings_are_the_reports(tracer, tmp_path, mode):
    (tmp_path / "textfiles").mkdir()
    env = {"GPUTRACE_METRICS": "textfiles", "GPUTRACE_RUN": "monday"}
    tracer.trace(*python(EXHAUST), mode=mode, env=env)
    file = tmp_path / "textfiles/gputrace-monday.prom"
    eventually(lambda: file.exists() and samples_of(file.read_text())["running",] == 0)
    assert file.read_text() == tracer.gputrace("metrics").stdout
    (finding,) = tracer.report()["findings"]
    key = ("findings_by_cause", finding["kind"], finding["cause"], "error")
    assert samples_of(file.read_text())[key] == 1


def test_gpu_memory_by_role(tracer):
    (pack,) = (ROOT / "tests/recorded/docs").glob("README-forward_hooks.*.gtpack")
    (card,) = tracer.report("oom", pack)["cards"]
    samples = samples_of(tracer.gputrace("metrics", pack).stdout)
    roles = {key[1]: value for key, value in samples.items() if key[0] == "gpu_peak_bytes"}
    assert sum(roles.values()) == card["capacity"]
    assert roles["kept"] == card["roles"]["kept"] > 0
    assert roles["parameters"] == card["roles"]["parameters"] > 0


@pytest.mark.parametrize("path", ["train.py", "missing/job.prom"])
def test_a_bad_path_is_named_and_costs_nothing(tracer, tmp_path, path):
    (tmp_path / "train.py").write_text("pass\n")
    result = tracer.trace(sys.executable, "train.py", env={"GPUTRACE_METRICS": path})
    assert result.returncode == 0
    assert f"GPUTRACE_METRICS: cannot write {tmp_path / path}" in result.stderr
    assert (tmp_path / "train.py").read_text() == "pass\n"


def test_labels_are_escaped(tracer, tmp_path):
    tracer.trace(*python(EXHAUST))
    (run,) = (path for path in tracer.folder.iterdir() if path.is_dir())
    run.rename(tmp_path / ODD_NAME)
    text = tracer.gputrace("metrics", ODD_NAME).stdout
    assert r'gputrace_running{run="a \"run\" \\ of {mine}"} 0' in text


SCRAPE = """
import functools, http.server, json, subprocess, sys, threading, time, urllib.request
class Files(http.server.SimpleHTTPRequestHandler):
    extensions_map = {".prom": "text/plain; version=0.0.4"}
server = http.server.HTTPServer(("127.0.0.1", 9100), Files)
threading.Thread(target=server.serve_forever, daemon=True).start()
scrape = {"job_name": "a", "scrape_interval": "1s", "metrics_path": "/job.prom",
          "static_configs": [{"targets": ["127.0.0.1:9100"]}]}
json.dump({"scrape_configs": [scrape]}, open("prometheus.yml", "w"))
own = "--web.listen-address=127.0.0.1:9090 --config.file=prometheus.yml --storage.tsdb.path=data"
with subprocess.Popen([sys.argv[1], *own.split()]) as prometheus:
    ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    found = []
    while not found and prometheus.poll() is None:
        time.sleep(0.2)
        try:
            answer = ask("http://127.0.0.1:9090/api/v1/query?query=gputrace_limit_items")
            found = json.load(answer)["data"]["result"]
        except OSError:
            pass
    prometheus.terminate()
print(found[0]["metric"]["run"], found[0]["value"][1])
"""


@pytest.mark.full
def test_prometheus_reads_it(tracer, tmp_path, isolated, request):
    folder = Path(request.config.getoption("--prometheus"))
    with started(tracer, tracer.command, "run", "--", *python(HOLDS)) as job:
        job.stdout.readline()
        (run,) = (path for path in tracer.folder.iterdir() if path.is_dir())
        (tmp_path / ODD_NAME).symlink_to(run)
        (tmp_path / "job.prom").write_text(tracer.gputrace("metrics", ODD_NAME).stdout)
    (pack,) = (ROOT / "tests/recorded/docs").glob("README-forward_hooks.*.gtpack")
    for text in ((tmp_path / "job.prom").read_text(), tracer.gputrace("metrics", pack).stdout):
        subprocess.run([folder / "promtool", "check", "metrics"], input=text, text=True, check=True)
    result = tracer.call([*isolated, sys.executable, "-c", SCRAPE, folder / "prometheus"])
    assert result.stdout == f"{ODD_NAME} 100\n", result.stderr
