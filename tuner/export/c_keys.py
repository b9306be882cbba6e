"""An entry's key in a C header, and for each operator the C function that makes the same key from its arguments."""

from collections.abc import Iterator

from tuner.errors import warn
from tuner.export.c_text import braces, string
from tuner.ops.core.fields import Choice, ElementType, Numbers, Switch, Text
from tuner.ops.core.problem import Problem
from tuner.ops.elementwise.problem import Select


def c_dtype(name: str) -> str:
    return f"CLTUNE_{name.upper()}"


def _variant(kind: type[Problem]) -> str | None:
    """The field that an entry holds as text."""
    texts = [name for name, field in kind.field_types.items() if isinstance(field, Text)]
    choices = [name for name, field in kind.field_types.items() if type(field) is Choice and not field.optional]
    return next(iter(texts + choices), None)


def _key_fields(kind: type[Problem]) -> list[str]:
    """After the flag for constant weights: the dtypes, then the rest. Released headers have this order."""
    names = (name for name in kind.field_types if name not in (kind.constant_field, _variant(kind)))
    return sorted(names, key=lambda name: not isinstance(kind.field_types[name], ElementType))


def _numbers(problem: Problem) -> Iterator[object]:
    yield bool(problem.constant_field and getattr(problem, problem.constant_field))
    for name in _key_fields(type(problem)):
        field, value = problem.field_types[name], getattr(problem, name)
        if isinstance(field, ElementType):
            yield c_dtype(value) if value else 0
        elif isinstance(field, Choice):
            yield (None, *field.values).index(value)
        elif isinstance(problem, Select) and value is True:
            slices = problem.tensors()["condition"].shape[0]
            warn(f"the plan of {problem} is for a condition of {slices} elements: a table does not record its length")
            yield slices
        else:
            yield from value if isinstance(field, Numbers) else (value,)


def entry_key(problem: Problem) -> tuple[str, str, str]:
    """The operator, the variant and the numbers of a `cltune_entry`. A user's kernel has its name as its variant."""
    variant = getattr(problem, _variant(type(problem)) or "name", "")
    variant = "" if _variant(type(problem)) and variant == "default" else variant  # as before there was a choice
    return string(problem.op), string(variant), braces(*_numbers(problem))


def find_function(kind: type[Problem], name: str) -> str:
    """It takes the table, and then the problem's fields in their order."""
    parameters, numbers, lists = ["const cltune_table *table_"], {}, []
    for key, field in kind.field_types.items():
        parameter, numbers[key] = f"int32_t {key}", key
        if isinstance(field, ElementType):
            parameter, numbers[key] = f"cltune_dtype {key}", f"(int32_t){key}"
        elif isinstance(field, Choice):
            parameter, numbers[key] = f"const char *{key}", f"cltune_place_({key}, {key}_values_)"
            if key != _variant(kind):
                lists.append(f"    const char *const {key}_values_[] = {braces(*map(string, field.values), 'NULL')};\n")
        elif isinstance(field, Text):
            parameter = f"const char *{key}"
        elif isinstance(field, Numbers):
            count = max(field.counts)
            parameter, numbers[key] = f"const int32_t {key}[{count}]", ", ".join(f"{key}[{i}]" for i in range(count))
        elif isinstance(field, Switch) and kind is not Select:  # Select's is its condition's length
            parameter, numbers[key] = f"int {key}", f"!!{key}"
        parameters.append(parameter)
    key = braces(numbers.get(kind.constant_field or "", 0), *(numbers[field] for field in _key_fields(kind)))
    return (
        f"static inline const cltune_plan *{name}(\n    {', '.join(parameters)}) {{\n{''.join(lists)}"
        f"    const int32_t key_[CLTUNE_KEY_LENGTH] = {key};\n"
        f"    return cltune_find_(table_, {string(kind.op)}, {_variant(kind) or string('')}, key_);\n}}\n"
    )
