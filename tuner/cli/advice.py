"""Commands for the user to paste, made from the one that is running."""

import os
import shlex
import subprocess
from collections.abc import Container, Iterator, Mapping

import click
from click.core import ParameterSource


def shell_line(*words: object) -> str:
    """Indented, as it is printed."""
    return "  " + (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*map(str, words)])


def given_words(names: Container[str] | None = None, *, without: Container[str] = ()) -> Iterator[str]:
    """The arguments and options of those names, or all, that the running command was given."""
    context = click.get_current_context()
    for parameter in context.command.params:
        name = str(parameter.name)
        if context.get_parameter_source(name) is not ParameterSource.COMMANDLINE or name in without:
            continue
        value, flag = context.params[name], parameter.opts[:1] if isinstance(parameter, click.Option) else []
        if isinstance(value, Mapping):
            value = tuple(f"{key}={own}" for key, own in value.items())
        for one in (value if isinstance(value, tuple) else [value]) if names is None or name in names else ():
            yield from flag if one is True else (*flag, str(one))


def longer_command(seconds: float) -> str:
    """The running one with that budget, rounded up, so that it resumes."""
    budget = f"{-(-seconds // 60):.0f}m"
    kept = given_words(without=("time", "trials", "fresh", "as_json"))
    return shell_line("cltune", click.get_current_context().info_name, *kept, "--time", budget)
