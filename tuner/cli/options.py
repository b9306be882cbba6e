"""Options that several commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tuner.search import SAMPLERS
from tuner.table import OBJECTIVES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)

device_option = click.option(
    "--device", help="An index, a part of the name, gpu or cpu; also CLTUNE_DEVICE. Default: the best GPU, else a CPU."
)
context_option = click.option(
    "--context",
    type=click.IntRange(1),
    metavar="N",
    help="The most tokens of a language model. Default: the end of --dim sequence, else 2048 or its own if less.",
)
prompt_length_option = click.option(
    "--prompt-length", type=click.IntRange(1), metavar="N", help="Of a language model's timed prompt. Default: 512."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document on standard output.")
markdown_option = click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request or a job summary.")
objective_option = click.option(
    "--objective", type=click.Choice(OBJECTIVES, False), default="time", help="What the winner has the least of."
)
prior_option = click.option(
    "--prior",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    metavar="FILE",
    help="A journal, table or recorded space of another device, to learn from. Repeats.",
)


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


remote_options = together(
    click.option("--remote", metavar="WHERE", help="adb, adb:SERIAL, ssh:HOST or local; also CLTUNE_REMOTE."),
    click.option(
        "--agent", type=PATH, metavar="FILE", help="With --remote: from `cltune agent`. Default: it is built."
    ),
)
tuning_options = together(
    device_option,
    remote_options,
    objective_option,
    click.option("--sensor", metavar="NAME", help="For energy: nvml, battery or a file; also CLTUNE_SENSOR."),
    click.option("--trials", type=int, metavar="N", help="Distinct configs for each problem, the journal's included."),
    click.option("--time", metavar="T", help="Budget for the whole command: 90, 90s or 10m."),
    click.option(
        "--timeout",
        metavar="T",
        help="For one candidate to build and verify. Default: 20 s and ten times what the default config took.",
    ),
    click.option("--exhaustive", is_flag=True, help="Try every legal config."),
    click.option("--list", "only_list", is_flag=True, help="Print what would be tuned, and run nothing."),
    click.option(
        "--set", multiple=True, metavar="NAME=V1,V2", help="Replace a parameter's values, or choose a family."
    ),
    click.option("--space", type=PATH, metavar="FILE", help="A TOML space in place of the bundled one."),
    click.option("--replace", is_flag=True, help="The winner takes the entry even if the present one is faster."),
    click.option("--seed", type=int, default=0, metavar="N", help="Seeds the search and the inputs. Default: 0."),
    click.option("--table", type=PATH, metavar="FILE", help="The table to update. Default: results/<device>.json."),
    click.option(
        "--journal", type=PATH, metavar="FILE", help="Default: beside the table, t.journal.sqlite for t.json."
    ),
    click.option("--fresh", is_flag=True, help="Ignore earlier trials. They stay in the journal."),
    prior_option,
    click.option("--sampler", type=click.Choice(SAMPLERS), default=SAMPLERS[0], help="Ours, or one of Optuna's."),
    click.option(
        "--workers",
        type=int,
        metavar="N",
        help="Processes that build candidates. Default: by the cores, up to 14 for a GPU, 8 for a CPU and 4 remotely.",
    ),
    click.option(
        "--debug",
        is_flag=True,
        help="Keep each program's source, options and log in t.debug/ for t.json; enable Arm's printf.",
    ),
    json_option,
)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))
