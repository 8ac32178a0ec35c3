"""How links, footnotes, list numbers and formulas are written as plain text."""
