import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import PATH, device_option, json_option, print_json, remote_options
from tuner.errors import InputError, printable

if TYPE_CHECKING:
    from tuner.frontends.text import Text

_USUAL_TOKENS = 256


def _ids(option: str, listed: str) -> list[int]:
    try:
        return [int(word) for word in listed.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} takes ids such as 1,2,3, not {printable(listed)}") from None


def _text(path: Path, tokenizer: Path | None, *, needed: bool) -> "Text | None":
    from tuner.frontends.text import Text

    with suppress(*() if needed else (InputError,)):
        return Text(path, tokenizer)
    return None


@click.command("generate")
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--prompt", metavar="TEXT", help="The text to continue.")
@click.option("--chat", is_flag=True, help="The prompt is a user's turn, to be put in the file's chat template.")
@click.option("--tokens", metavar="ID,ID", help="Ids in place of a prompt. The new ids are printed.")
@click.option(
    "--max-tokens", type=click.IntRange(0), metavar="N", help=f"Default: {_USUAL_TOKENS}, or what the context holds."
)
@click.option("--temperature", type=float, default=0, metavar="T", help="Default: 0, which takes the likeliest token.")
@click.option("--top-k", type=int, metavar="N", help="Draw among the N likeliest tokens.")
@click.option(
    "--top-p", type=float, default=1, metavar="P", help="Draw among the fewest that together have this chance."
)
@click.option("--seed", type=int, metavar="N", help="Makes the draws repeatable.")
@click.option("--stop", metavar="ID,ID", help="The tokens that end it; '' for none. Default: the file's end tokens.")
@click.option(
    "--context", type=int, metavar="N", help="The most tokens in all. Default: 2048, or the model's own if less."
)
@click.option("--dtype", metavar="TYPE", help="Of the activations. Default: float32, or that of float weights.")
@click.option("--precision", type=click.Choice(("default", "strict")), help="As for `cltune run`.")
@click.option("--table", type=PATH, metavar="FILE", help="Or a directory of tables; also CLTUNE_TABLE.")
@click.option("--tokenizer", type=PATH, metavar="FILE", help="A tokenizer.json. Default: the file's vocabulary.")
@device_option
@remote_options
@json_option
def command(
    path: Path,
    prompt: str | None,
    chat: bool,
    tokens: str | None,
    max_tokens: int | None,
    stop: str | None,
    tokenizer: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Continue a prompt with a language model, and stream the answer.

    MODEL is a GGUF file, or a folder of onnxruntime-genai with its genai_config.json.

    \b
    Examples:
      cltune generate model.gguf --chat --prompt "Why is the sky blue?"
      cltune generate model.gguf --tokens 1,2,3 --max-tokens 32 --table t.json --json
    """
    from tuner.cli.sequences import open_sequence
    from tuner.measure.machines import open_machine
    from tuner.runtime.models.language_model import open_steps
    from tuner.runtime.models.sampling import Sampler
    from tuner.table.finding import find_tables

    if (prompt is None) == (tokens is None) or (chat and prompt is None):
        raise InputError("give either --prompt, with or without --chat, or --tokens")
    sampling = {name: options.pop(name) for name in ("temperature", "top_k", "top_p", "seed")}
    Sampler(**sampling)  # refuses a bad option before the model is loaded
    ends, needs_text = None if stop is None else _ids("--stop", stop), prompt is not None or bool(tokenizer)
    text = _text(path, tokenizer, needed=needs_text) if needs_text or as_json else None
    ids = text.encode(prompt, chat=chat) if text and prompt is not None else _ids("--tokens", tokens or "")
    model = open_steps(path, options["context"], options["dtype"])
    if max_tokens is None:
        max_tokens = max(1, min(_USUAL_TOKENS, model.context - len(ids)))
    elif len(ids) + max_tokens > model.context:
        raise InputError(
            f"the context of {model.context:,} tokens is too small for the prompt's {len(ids):,} and "
            f"{max_tokens:,} more; raise --context"
        )
    machine, new, moments = open_machine(options["remote"], options["agent"]), list[int](), list[float]()
    tables = find_tables(options["table"], machine.describe(index := machine.choose(options["device"])))

    def timed(generated: Iterator[int]) -> Iterator[int]:
        moments.append(time.perf_counter())
        for token in generated:
            moments.append(time.perf_counter())
            new.append(token)
            yield token

    with open_sequence(model, options["precision"], tables, machine, index) as sequence:
        coming = timed(sequence.generate(ids, max_tokens, stop=ends, **sampling))
        words = (f"{' ' * bool(place)}{token}" for place, token in enumerate(coming))
        for piece in text.stream(coming) if text and needs_text and not as_json else words:
            if not as_json:
                click.echo(piece, nl=False)
    prompt_rate = len(ids) / (moments[1] - moments[0]) if new else None
    rate = (len(new) - 1) / (moments[-1] - moments[1]) if len(new) > 1 else None
    if as_json:
        rates = {"prompt_tokens_per_s": prompt_rate, "tokens_per_s": rate}
        print_json({"prompt_tokens": ids, "tokens": new, "text": text.decode(new) if text else None, **rates})
        return
    click.echo()
    if rate:
        click.echo(f"Tokens a second: {prompt_rate:,.1f} in the prompt, {rate:,.1f} generated", err=True)
