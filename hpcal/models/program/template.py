"""Text with places for the parameters, such as `{gam2}` or `{gam2:24.16e}`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hpcal.errors import nearest

SEED = "seed"


@dataclass(frozen=True)
class Template:
    texts: list[str]  # one more than there are places
    places: list[tuple[str, str]]  # a name and a format

    @classmethod
    def of(cls, text: str, names: Collection[str], whole: Collection[str] = ()) -> Template:
        """Other braces stay, since shells, awk and JSON have their own. Raises ValueError."""
        name = "|".join([*map(re.escape, names), r"[^\W\d]\w*"])
        pattern = rf"\{{(\{{(?:{name})\}})\}}|(?<!\$)\{{ ?({name}) ?(?::([^{{}}\n]{{1,20}}))?\}}"
        texts, places, end, value = [""], [], 0, text.rpartition("=")[2]
        for found in re.finditer(pattern, text):
            escaped, name, form = found.groups("")
            texts[-1], end = texts[-1] + text[end : found.start()], found.end()
            if name in names:
                _check_format(name, form, name in whole)
                places.append((name, form))
                texts.append("")
            elif escaped:
                texts[-1] += escaped
            else:
                _check_is_no_slip(name, names, is_alone=found[0] == value)
                texts[-1] += found[0]
        texts[-1] += text[end:]
        return cls(texts, places)

    def filled(self, values: Mapping[str, float]) -> str:
        """Without a format, a number has the fewest digits that give it back exactly."""
        parts = [self.texts[0]]
        for (name, form), text in zip(self.places, self.texts[1:], strict=True):
            parts += format(values[name], form), text
        return "".join(parts)


def _check_format(name: str, form: str, is_whole: bool) -> None:
    kinds = "eEfgG" + "d" * is_whole
    if not re.fullmatch(rf"[<>]?[-+ ]?0?\d{{0,3}}(\.\d\d?[eEfgG]|[{kinds}])?", form):
        raise ValueError(f"{{{name}:{form}}} has no format for a number, such as 24.16e")


def _check_is_no_slip(name: str, names: Collection[str], is_alone: bool) -> None:
    if (near := nearest(name, names, likeness=0.75)) or is_alone:
        hint = f"did you mean {{{near}}}? " if near else ""
        raise ValueError(
            f"{{{name}}} is no parameter; {hint}For the text itself, write {{{{{name}}}}}"
        )
