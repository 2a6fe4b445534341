"""Run a program in a process of its own."""

import subprocess
import sys


def run_in_subprocess(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
