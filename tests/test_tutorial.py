import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.cli.harness import invoke_cli

COHORTS = {"study1": "verhaak_gse6891", "study2": "balgobind_gse17855", "study3": "mile_gse13159"}


@pytest.mark.skipif(not shutil.which("Rscript"), reason="requires Rscript")
def test_tutorial_commands_run(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, cohort in COHORTS.items():
        directory = real_data / "cohorts/aml_karyotype" / cohort
        for source, suffix in ("expression.tsv.gz", "csv"), ("samples.tsv", "label.csv"):
            table = pd.read_csv(directory / source, sep="\t", index_col=0)
            table.to_csv(f"{name}.{suffix}", index_label="")

    text = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    for command in commands.splitlines():
        if command.startswith("ray-micro"):
            result = invoke_cli(*shlex.split(command)[1:])
            assert result.exit_code == 0, result.output
        else:
            subprocess.run(command, shell=True, check=True, timeout=120)

    labels = pd.read_csv("study2.label.csv")["label"]
    script_calls, calls, adapted_calls = (
        pd.read_csv(f"calls{suffix}.tsv", sep="\t") for suffix in ("_r", "", "_local")
    )
    assert_allclose(script_calls.filter(like="p_"), calls.filter(like="p_"), atol=1e-6)
    assert (calls["predicted"] == labels).mean() > 0.9
    assert (adapted_calls["predicted"] == labels).mean() > 0.9
