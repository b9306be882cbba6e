"""Looks for slow corners: every operator and type, tiny and large, through each way in, beside the fastest peer.

\b
    python -m benchmarks.corners                                  # all, which takes long
    python -m benchmarks.corners 'Reduce.*/float16/large' --way session-device
    python -m benchmarks.corners 'Softmax' --table t.json --tune 20
    python -m benchmarks.corners --starts

PATTERNS are regular expressions for the start of OPERATOR/DTYPE/SIZE. A time is that of one call and the wait for it:
the best of three turns, each a median. `arrays` and `device-arrays` are `Runtime.run`. They and `header` apply where
the model is one problem. `bundle` and `header` write the inputs and read the outputs, and do not take turns with the
peers, which are ONNX Runtime on all cores, and NumPy. A gap is our time over the sum of the fastest peer's and one
bare launch's with its wait. Each result is also compared with ONNX Runtime's.
"""

import json
import re
import statistics
import subprocess
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx

from benchmarks.corners.cases import Case, cases
from benchmarks.corners.ways import WAYS, Bench, Timer, Ways, timer
from tuner import CltuneWarning, MatMul, tune
from tuner.cli.main import main as cltune

TURNS, SLOW = 3, 2.0


def raced(timers: dict[str, Timer], seconds: float) -> dict[str, float]:
    turns = [{name: own(seconds) for name, own in timers.items()} for _ in range(TURNS if seconds else 1)]
    return {name: min(turn[name] for turn in turns) for name in timers}


def measured(bench: Bench, case: Case, ways: tuple[str, ...], launch_us: float, seconds: float) -> dict[str, Any]:
    own = Ways(bench, case)
    peers, ours = own.peers(), {name: made for name in ways if (made := WAYS[name](own))}
    times = raced(ours | peers, seconds)
    peer = min(peers, key=times.__getitem__)
    gaps = {name: times[name] / (times[peer] + launch_us) for name in ours}
    return {
        "case": str(case),
        "launches": own.launches,
        "agrees": own.agrees(),
        "peer": peer,
        "us": times,
        "gaps": gaps,
    }


def line(row: dict[str, Any]) -> str:
    ours = "".join(f"  {name} {row['us'][name]:7.0f} {gap:5.1f}x" for name, gap in row["gaps"].items())
    peer = f"{row['peer']} {row['us'][row['peer']]:.0f}"
    return f"{row['case']:40}{ours}  {peer}, launches {row['launches']}" + "  WRONG" * (row["agrees"] is False)


def summary(rows: list[dict[str, Any]], way: str, size: str) -> str:
    gaps = {row["case"]: row["gaps"][way] for row in rows if way in row["gaps"] and row["case"].endswith(size)}
    if not gaps:
        return ""
    slow, worst = sum(gap > SLOW for gap in gaps.values()), max(gaps, key=gaps.__getitem__)
    middle = statistics.median(gaps.values())
    counts = f"{slow} of {len(gaps)} over {SLOW:.0f}x"
    return f"{way}, {size}: median {middle:.2f}x, {counts}, worst {gaps[worst]:.1f}x ({worst})\n"


def time_starts(bench: Bench) -> dict[str, float]:
    """Milliseconds of each command's help, and of the quick commands' work, beside the peers' imports."""
    table, model = bench.folder / "starts.json", bench.folder / "starts.onnx"
    tune([MatMul(8, 8, 8)], table=table, trials=1, device=bench.rt.device.model_name)
    onnx.save(next(cases()).built()[0], model)
    commands = [[name, "--help"] for name in cltune.list_commands(click.Context(cltune))]
    commands += [["devices"], ["schema"], ["show", table], ["diff", table, table], ["run", model, "--list"]]
    commands += [["lookup", "matmul", "--shape", "9x9x9", "--table", table], ["export", table, "--format", "c"]]
    programs = {" ".join(word for word in own if isinstance(word, str)): ["-m", "tuner", *own] for own in commands}
    for text in (
        "import numpy",
        "from tuner import Runtime; Runtime()",
        f"import onnxruntime; onnxruntime.InferenceSession({str(model)!r})",
        f"from tuner import Session; Session({str(model)!r})",
    ):
        programs[text.partition("(")[0]] = ["-c", text]

    def start(words: list[Any]) -> Timer:
        return timer(lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True))

    return {name: start(words)(0) / 1e3 for name, words in programs.items()}


def tune_case(bench: Bench, case: Case, table: Path, trials: int) -> None:
    onnx.save(case.built()[0], model := bench.folder / "tuned.onnx")
    options = ["--table", table, "--trials", str(trials), "--device", bench.rt.device.model_name]
    subprocess.run([sys.executable, "-m", "tuner", "run", model, *options], check=True, capture_output=True)


@click.command(help=__doc__)
@click.argument("patterns", nargs=-1)
@click.option("--way", "ways", multiple=True, type=click.Choice([*WAYS]), help="Repeats. Default: all.")
@click.option("--table", type=click.Path(path_type=Path), help="Default: the defaults.")
@click.option("--tune", "trials", type=int, help="First tune the cases into --table, with so many trials a problem.")
@click.option("--seconds", default=0.01, help="Of a turn. 0 only fills the caches, and checks the results.")
@click.option("--starts", is_flag=True, help="Time the start of each command instead.")
@click.option("--device")
@click.option("--remote", default="local", help="Where the way `remote` runs.")
@click.option("--json", "output", type=click.Path(path_type=Path), help="A file for every row.")
def main(
    patterns: tuple[str, ...],
    ways: tuple[str, ...],
    table: Path | None,
    trials: int | None,
    seconds: float,
    starts: bool,
    device: str | None,
    remote: str,
    output: Path | None,
) -> None:
    warnings.simplefilter("ignore", CltuneWarning)
    np.seterr(all="ignore")
    chosen = [case for case in cases() if any(re.match(pattern, str(case)) for pattern in patterns or [""])]
    if not chosen or (trials and not table):
        raise click.UsageError("--tune needs --table" if chosen else "no case matches")
    with ExitStack() as stack:
        for case in chosen if trials and table else ():
            tune_case(Bench(stack, None, device, remote), case, table, trials)
        bench, rows = Bench(stack, table, device, remote), []
        document: dict[str, Any] = {"device": bench.rt.device.name}
        if starts:
            document["start_ms"] = times = time_starts(bench)
            click.echo("\n".join(f"{name:60}{took:6.0f} ms" for name, took in times.items()))
        else:
            document["launch_us"] = launch_us = raced({"": bench.bare_launch()}, 5 * seconds)[""]
            click.echo(f"{bench.rt.device.name}: a bare launch takes {launch_us:.1f} us. Times are in us.")
            for case in chosen:
                rows.append(measured(bench, case, ways or (*WAYS,), launch_us, seconds))
                click.echo(line(rows[-1]))
            click.echo("".join(summary(rows, way, size) for way in WAYS for size in ("tiny", "large")), nl=False)
    if output:
        output.write_text(json.dumps(document | {"rows": rows}))
    sys.exit(any(row["agrees"] is False for row in rows))


if __name__ == "__main__":
    main()
