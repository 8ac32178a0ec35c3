"""Write Office's formulas (OMML) and the web's (MathML) on one line, as in `(a+b)/2`."""

import re
from typing import Any

from research.parsers.markup.inline import grouped

_INVISIBLE_OPERATORS = dict.fromkeys([0x2061, 0x2062, 0x2063, 0x2064], " ")


def omml_text(element: Any) -> str:
    name = _name(element)

    def each(child: str) -> list[str]:
        return [omml_text(found) for found in element.iterfind(f"{{*}}{child}")]

    def part(child: str) -> str:
        return "".join(each(child))

    def option(key: str, default: str) -> str:
        found = element.find(f"{{*}}{name}Pr/{{*}}{key}")
        return default if found is None else next(iter(found.attrib.values()), default)

    match name:
        case "t":
            return element.text or ""
        case "f" if option("type", "bar") == "noBar":
            return f"{part('num')}; {part('den')}"
        case "f":
            return _fraction(part("num"), part("den"))
        case "sSup" | "sSub" | "sSubSup":
            return _scripts(_term(part("e")), part("sub"), part("sup"))
        case "sPre":
            return f"{_scripts('', part('sub'), part('sup'))}{part('e')}"
        case "limLow":
            return _scripts(part("e"), part("lim"), "")
        case "limUpp":
            return _scripts(part("e"), "", part("lim"))
        case "rad":
            return _root(part("e"), part("deg"))
        case "nary":
            return f"{_scripts(option('chr', '∫'), part('sub'), part('sup'))}{part('e')}"
        case "d":
            inside = option("sepChr", "|").join(map(_tidy, each("e")))
            return f"{option('begChr', '(')}{inside}{option('endChr', ')')}"
        case "func":
            return f"{part('fName')} {grouped(_tidy(part('e')))}"
        case "acc":
            return part("e") + option("chr", "\N{COMBINING CIRCUMFLEX ACCENT}")
        case "bar":
            return _term(part("e")) + "\N{COMBINING OVERLINE}"
        case "m":
            return f"[{'; '.join(each('mr'))}]"
        case "mr":
            return ", ".join(each("e"))
        case "eqArr":
            return "; ".join(each("e"))
        case "oMathPara":
            return "\n".join(each("oMath"))
    text = "".join(map(omml_text, element))
    return _tidy(text) if name == "oMath" else text


def mathml_text(element: Any) -> str:
    name = _name(element)
    if name in ("annotation", "annotation-xml", "mphantom"):
        return ""
    if name in ("mi", "mn", "mo", "mtext", "ms"):
        return "".join(element.itertext()).translate(_INVISIBLE_OPERATORS)
    parts = [mathml_text(child) for child in element]
    first, second, third, *_ = *parts, "", "", ""
    match name:
        case "mfrac" if element.get("linethickness") in ("0", "0px", "0em"):
            return f"{first}; {second}"
        case "mfrac":
            return _fraction(first, second)
        case "msup" | "mover":
            return _scripts(_term(first), "", second)
        case "msub" | "munder" | "msubsup" | "munderover":
            return _scripts(_term(first), second, third)
        case "msqrt":
            return _root("".join(parts), "")
        case "mroot":
            return _root(first, second)
        case "mfenced":
            return f"{element.get('open', '(')}{', '.join(parts)}{element.get('close', ')')}"
        case "mtable":
            return f"[{'; '.join(parts)}]"
        case "mtr":
            return ", ".join(parts)
        case "mspace":
            return " "
        case "mmultiscripts":
            return " ".join(parts)
    text = (element.text or "").strip() + "".join(parts)
    return _tidy(text) if name == "math" else text


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2].rpartition(":")[2]


def _tidy(text: str) -> str:
    return re.sub(r"(?<=\() | (?=[),;])", "", " ".join(text.split()))


def _term(text: str) -> str:
    return grouped(_tidy(text))


def _fraction(numerator: str, denominator: str) -> str:
    """The spaces keep `2 1/2` from becoming `21/2`, and the brackets `1/(2a)` from `1/2a`."""
    below = _term(denominator)
    if below.isalnum() and len(below) > 1 and not below.isdigit():
        below = f"({below})"
    return f" {_term(numerator)}/{below} "


def _scripts(base: str, below: str, above: str) -> str:
    scripts = [sign + _term(text) for sign, text in (("_", below), ("^", above)) if text.strip()]
    return f"{base}{''.join(scripts)} "


def _root(radicand: str, degree: str) -> str:
    radicand = _tidy(radicand)
    return f"({radicand})^(1/{_term(degree)})" if degree.strip() else f"√({radicand})"
