"""A bundled kernel as a function that can stand in one program with others, which were written for other options.

C has no namespaces, and macros paste names together. So the names that a source declares are changed word by word,
which gives the same result before and after pasting. Its macros are undone at its end.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from tuner.plan.plan import Program

_STRING = r'"(?:\\.|[^"\\\n])*"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_STRING_OR_NAME = re.compile(rf"({_STRING}|\b[A-Za-z_]\w*)", re.DOTALL)
_DECLARED = re.compile(
    r"\b(?:INLINE|static)\s+(?:[A-Z_]+\([\w#, ]+\)\s+|[\w *#]*?)([\w#]+)\s*\("
    r"|\btypedef\s+(?:(?:struct|union|enum)\s*{[^}]*}|[^;{]*?)\s*\*?([\w#]+)\s*(?:__attribute__[^;]*)?;"
    r"|^constant\s+\w+\s+(\w+)\[|^DEFINE_\w+\((\w+),",
    re.MULTILINE,
)
_BUILT_IN = re.compile(
    r"(__|cl_|arm_|get_|sub_group|vload|vstore|native_|atomic_|reqd_|dot_4|(read|write)_(image|only)).*"
    r"|.*_(sat|hi|fence|t|inline|rte)|(as_|convert_)?((u?(char|short|int|long)|half|float|double)\d*)?|as|convert"
    r"|dot|min|max|step|mix|sign|length|select|any|all|exp|log|sin|cos|tan|round|local|global|x|y|z|w|lo|hi|even|odd"
)
_HEAD = re.compile(r"^(?:kernel\b[^;{}#]*?\bvoid|[A-Z_]+_KERNEL)\s+(\w+)\s*\((.*?^})", re.MULTILINE | re.DOTALL)
_LOCAL = re.compile(r"^ +local [^*;=]*\b(\w+)\[[^;]*;", re.MULTILINE)
_CONDITION = re.compile(r"^#\s*(?:if|el|endif).*", re.MULTILINE)
_MACRO = re.compile(r"^\s*#\s*(?:define|undef)\s+(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Scope:
    """`function` takes `this_phase` and a pointer to a local `locals` before the kernel's own arguments."""

    text: str
    function: str
    locals: str
    cooperates: bool
    """Its work-items may share local memory, or meet at barriers."""
    awaits: bool
    """It does something before it reads its inputs, and says where with `AWAIT_INPUTS`."""


def _own_words(source: str) -> set[str]:
    """A word of each declared name. Of a pasted name only the parts that touch an underscore are its own."""
    names = (name for match in _DECLARED.findall(source) for name in match if name)
    literal = ("_".join(part for part in name.split("##") if "_" in part or "##" not in name) for name in names)
    words = (next((word for word in name.split("_") if not _BUILT_IN.fullmatch(word)), "") for name in literal)
    enumerators = re.findall(r"[A-Z]\w*", " ".join(re.findall(r"\benum\s*{([^}]*)}", source)))
    return {word for word in words if word and not word.isupper()} | {name.split("_")[0] for name in enumerators}


@lru_cache(64)
def _tokens(source: str) -> tuple[list[str], set[str]]:
    """Without its comments: the strings and names, with what lies before, between and after them; and its own words."""
    source = _STRING_OR_COMMENT.sub(r"\1", source)
    return _STRING_OR_NAME.split(source), _own_words(source)


def _renamed(options: str, source: str, tag: str) -> str:
    tokens, words = _tokens(source)
    tokens = _STRING_OR_NAME.split(options) + tokens
    names = (name for name in set(tokens) if name.isidentifier() and not words.isdisjoint(name.split("_")))
    new = {
        name: "_".join(f"{word}_{tag}" if word in words else word for word in name.split("_"))
        for name in names
        if not _BUILT_IN.fullmatch(name)
    }
    return "".join(map(new.get, tokens, tokens))


@lru_cache(256)
def scoped(program: Program, kernel: str, tag: str, macros: str = "") -> Scope | None:
    """None where it cannot be one. `macros` are defined for it alone, and keep their names."""
    if program.ptx_target or not all(option.startswith("-D") for option in program.options):
        return None
    function, shared = f"phase_{tag}", f"phase_locals_{tag}"
    known_as = {kernel, *re.findall(rf"^#define (\w+) {kernel}$", program.source, re.MULTILINE)}

    def as_function(head: re.Match[str]) -> str:
        if head[1] not in known_as:
            return ""
        lines = (line for line in head[2].splitlines() if _LOCAL.match(line) or _CONDITION.match(line))
        members = "\n".join(line.replace("local ", "", 1) for line in lines)
        body = _LOCAL.sub(r"    __typeof__(&__locals->\1[0]) const \1 = __locals->\1;", head[2])
        return f"struct __shared {{\n{members}\nchar __unused; }};\n__head({body}"

    options = "".join(f"#define {name} {value}\n" for name, _, value in (o[2:].partition("=") for o in program.options))
    text = _renamed(options, _HEAD.sub(as_function, program.source), tag).replace("__shared", shared)
    text = text.replace("__head(", f"PHASE_INLINE void {function}(Phase *this_phase, local struct {shared} *__locals, ")
    names = dict.fromkeys(_MACRO.findall(macros + text))
    saved = "".join(f'#pragma push_macro("{name}")\n' for name in names)
    restored = "".join(f'#pragma pop_macro("{name}")\n' for name in names)
    cooperates = "barrier(" in text or " = __locals->" in text
    scope = Scope(f"{saved}{macros}{text}\n{restored}", function, shared, cooperates, "AWAIT_INPUTS();" in text)
    return scope if f"void {function}(" in text else None
