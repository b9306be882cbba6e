"""Configs, and the parameters that they give values to."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

Setting = bool | int | float | str

VECTOR_WIDTHS = (1, 2, 3, 4, 8, 16)
_METHODS = frozenset(("get", "items", "keys", "values"))


class Config(Mapping[str, Setting]):
    """A family's name, under `family`, and a value for each of its parameters. Values are attributes too; set none."""

    __slots__ = ("__dict__", "__weakref__", "_hash", "_values")

    def __init__(self, values: Mapping[str, Setting] | None = None, /, **more: Setting) -> None:
        given = values._values if type(values) is Config else values or {}
        self._values: dict[str, Setting] = {**given, **more}
        self._hash: int | None = None
        # Rules read millions of values while a space is enumerated, and plain attributes are the fastest way.
        if _METHODS.isdisjoint(self._values):
            self.__dict__ = self._values

    @classmethod
    def from_columns(cls, columns: Mapping[str, Iterable[Setting]]) -> list[Self]:
        """One for each row. Making these is most of the time that listing a space takes, so nothing is copied."""
        names, configs = tuple(columns), []
        as_attributes = _METHODS.isdisjoint(names)
        for row in zip(*columns.values(), strict=True):
            config = object.__new__(cls)
            config._values, config._hash = dict(zip(names, row)), None  # noqa: B905 - the lengths are equal
            if as_attributes:
                config.__dict__ = config._values
            configs.append(config)
        return configs

    @property
    def family(self) -> str:
        return str(self._values["family"])

    @property
    def uses_images(self) -> bool:
        """The name of each switch for an image ends in `_image`, to which a test holds every family's plans."""
        return any(value for name, value in self._values.items() if name.endswith("_image"))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def items(self) -> ItemsView[str, Setting]:
        return self._values.items()

    def values(self) -> ValuesView[Setting]:
        return self._values.values()

    def get(self, name: str, default: Any = None, /) -> Any:
        return self._values.get(name, default)

    def __getitem__(self, name: str) -> Setting:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Config) else other)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self._values.items()))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (self._values,)

    def __repr__(self) -> str:
        return f"Config({self._values!r})"

    def __str__(self) -> str:
        settings = (f"{name}={spell(value)}" for name, value in self._values.items() if name != "family")
        return " ".join((self.family, *settings))


def spell(value: Setting) -> str:
    """A value as `--set` takes it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Parameter:
    legal: range | tuple[Setting, ...]
    default: Setting
    """What a config that does not name the parameter means. For one added later, it keeps the old behaviour."""
    any_device: bool = False
    """Rules read it only when they have a problem, so a device's configs are checked once for all its values."""

    def admits(self, value: object) -> bool:
        return type(value) is type(self.default) and value in self.legal

    def coerce(self, value: Any) -> Any:
        """0 and 1 may stand for a switch's values."""
        return bool(value) if isinstance(self.default, bool) and type(value) is int and value in (0, 1) else value

    def __str__(self) -> str:
        if not isinstance(self.legal, range):
            return "one of " + ", ".join(map(spell, self.legal))
        steps = f" in steps of {self.legal.step}" if self.legal.step > 1 else ""
        return f"from {self.legal[0]} to {self.legal[-1]}{steps}"


SWITCH = Parameter((False, True), False)


def powers_of_two(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in range(low.bit_length() - 1, high.bit_length()))
