"""Runs the cells that it is given in a real kernel, and prints as JSON what each has shown.

It interrupts a cell that shows "interrupt me".
"""

import json
import sys

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(startup_timeout=120)


def execute(cell):
    shown = {"stdout": "", "stderr": ""}

    def on_output(message):
        if message["msg_type"] == "stream":
            shown[message["content"]["name"]] += message["content"]["text"]
            if "interrupt me" in message["content"]["text"]:
                manager.interrupt_kernel()

    reply = client.execute_interactive(cell, output_hook=on_output, stop_on_error=False)["content"]
    return shown | {"error": reply.get("ename"), "message": reply.get("evalue")}


try:
    print(json.dumps([execute(cell) for cell in sys.argv[1:]]))
finally:
    client.stop_channels()
    manager.shutdown_kernel()
