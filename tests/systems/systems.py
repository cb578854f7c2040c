"""What the tests of whole systems share."""

import subprocess

from tracing import assert_culprit
from waiting import eventually

# Holds up to 200 MiB in blocks of the heap, and then ends well. Untraced it need not take its time.
LEAKS = """
history = []
for step in steps(400, 30 * ("LD_PRELOAD" in os.environ)):
    history.append(b"x" * (500_000 + step))  # CULPRIT
print("done")
"""

# Two threads wait for each other, from the line that it prints on.
DEADLOCKS = """
first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
def save():
    with second:
        both.wait()
        with first:  # OTHER
            pass
threading.Thread(target=save, daemon=True).start()
with first:
    both.wait()
    print(os.getpid(), flush=True)
    with second:  # CULPRIT
        pass
"""


def shell(script, **options):
    result = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def await_finding(tracer, text):
    """The monitor keeps to a share of the processor, so an emulated one is slow to notice."""
    eventually(lambda: text in tracer.gputrace("report").stdout, 300, pause=2)


def assert_blames(finding, source, keeper):
    holder = finding["holders"][0]
    assert_culprit(holder["site"], source)
    assert holder["kept_by"] and holder["kept_by"]["path"] == keeper, holder["kept_by"]


def assert_deadlock(finding, source):
    assert finding["summary"].startswith("Deadlock")
    main, other = sorted(finding["waits"], key=lambda wait: -wait["site"]["line"])
    assert_culprit(main["site"], source)
    assert_culprit(other["site"], source, "OTHER")
