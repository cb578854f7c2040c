"""Starts a real kernel, runs the cells that stdin lists, and prints what each showed, as JSON."""

import json
import sys
import tempfile

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

PATIENCE = 300


def run(client, code):
    shown = []

    def note(message):
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            shown.append([content["name"], content["text"]])
        elif kind == "error":
            shown.append(["error", f"{content['ename']}: {content['evalue']}"])
        elif kind in ("display_data", "execute_result"):
            shown.extend(content["data"].items())

    client.execute_interactive(code, output_hook=note, timeout=PATIENCE, stop_on_error=False)
    return shown


def main():
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(transport="ipc", ip=f"{folder}/k", connection_file=f"{folder}/json")
        launch = [*sys.argv[1:], "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        # Its history would be saved at any moment, and complain in a cell if no fd is left.
        launch.append("--HistoryManager.enabled=False")
        manager._kernel_spec = KernelSpec(argv=launch, language="python")
        manager.start_kernel(stdout=sys.stderr)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(PATIENCE)
            json.dump([run(client, code) for code in json.load(sys.stdin)], sys.stdout)
        finally:
            client.stop_channels()
            manager.shutdown_kernel()


main()
