import shutil
import subprocess

import numpy as np
import pytest

from ray_micro import train

OPTIONS = {"folds": 3, "engine": "local", "method": "ttest+ridge"}


@pytest.fixture(scope="session")
def train_model():
    """Return a function that trains a quick model, with the arguments of `train`."""
    return lambda *arguments, **options: train(*arguments, **OPTIONS | options).model


@pytest.fixture(scope="session")
def classifier(simulate, train_model):
    return train_model(*simulate(n=60, shift=1.0))


@pytest.fixture(scope="session")
def simulate_signal():
    """Return a simulator of log-scale X, and the standard normal signal in its first 10 genes."""

    def simulate_samples(sample_count, seed):
        rng = np.random.default_rng(seed)
        signal = rng.normal(size=sample_count)
        X = rng.normal(np.linspace(5, 11, 200), size=(sample_count, 200))
        X[:, :10] += signal[:, None]
        return X, signal

    return simulate_samples


@pytest.fixture(scope="session")
def run_r():
    """Return a function that runs R code on the DataFrame ``d``, and parses its numbers."""
    if not shutil.which("Rscript"):
        pytest.skip("requires Rscript")

    def run_code(code, frame):
        script = f'options(digits = 12); d <- read.csv(file("stdin")); {code}'
        output = subprocess.check_output(["Rscript", "-e", script], input=frame.to_csv(), text=True)
        return np.array(output.split(), float)

    return run_code
