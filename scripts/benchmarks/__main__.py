"""Run benchmarks by name, each in a separate process."""

import subprocess
import sys

BENCHMARK_NAMES = (
    *("accuracy", "cohorts", "papers", "checks", "faults", "decisions", "intervals", "glmnet"),
    *("speed", "swarm", "reading", "deliveries", "engines", "driver", "sharding", "scale"),
    *(
        "serving",
        "width",
        "units",
        "cycle_thresholds",
        "unseen",
        "regression",
        "panel",
        "survival",
        "report",
        "validation",
    ),
    "constants",
)

if unknown_names := set(sys.argv[1:]) - set(BENCHMARK_NAMES):
    sys.exit(
        f"Unknown benchmark {', '.join(unknown_names)}. Choose from: {', '.join(BENCHMARK_NAMES)}."
    )
failed_names = []
for name in sys.argv[1:] or BENCHMARK_NAMES:
    print(f"\n## {name}", flush=True)
    code = f"from benchmarks.{name} import main; main()"
    if subprocess.run([sys.executable, "-u", "-c", code], check=False).returncode:
        failed_names.append(name)
sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)
