"""Compilation of a LaTeX fragment with pdflatex."""

import os
import shutil
import subprocess

import pytest


def compile_latex(fragment, output_directory):
    """Compile `fragment` in an article that loads booktabs, assert that it succeeds, and return the log."""
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("HARNESS_REQUIRE_ALL") else pytest.skip)("pdflatex is not on PATH")
    lines = [r"\documentclass{article}", r"\usepackage{booktabs}", r"\begin{document}", fragment, r"\end{document}"]
    (output_directory / "document.tex").write_text("\n".join(lines), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "document.tex"]
    process = subprocess.run(command, cwd=output_directory, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout
    return process.stdout
