"""Recognise the titles that programs write into a file whose author gave it none."""

import re

_PLACEHOLDER = re.compile(
    r"""
    (?: untitled | unnamed | unknown | no[ ]title | none | null | undefined | title | default
      | document | doc | book | workbook | sheet | slide | presentation | blank
      | (?:untitled|new|word|pdf|html|blank|scanned|microsoft[ ]word)
        [ ](?:document|page|presentation|spreadsheet|image)
      | (?:powerpoint|microsoft[ ]powerpoint)[ -](?:presentation|präsentation)
      | (?:document|page|insert)[ ]title(?:[ ]here)?
      | unbenannt(?:es[ ]dokument)? | ohne[ ]titel | dokument | documento | mappe | classeur
      | (?:document[ ])?sans[ ](?:titre|nom) | (?:documento[ ])?(?:sin[ ]título|sem[ ]título)
      | senza[ ]titolo | naamloos | без[ ](?:имени|названия) | документ
      | 無題 | 无标题 | 未命名 | 文档 | 제목[ ]없음
    ) (?: [ _-]? \d{1,2} )?
    # A printer driver writes the program's name and the name of the file that was printed.
    | microsoft[ ](?:office[ ])?(?:word|powerpoint|excel)[ ]-[ ].*
    | (?: [a-z]:\\.* | \S+ ) \. (?: docx? | rtf | odt | xlsx? | pptx? | pdf | indd | qx[dp] | dvi )
    | \W*
    """,
    re.IGNORECASE | re.VERBOSE,
)


def real_title(title: str) -> str:
    """Return a title on one line, or an empty string if it is a placeholder like "untitled"."""
    title = " ".join(title.split())
    return "" if _PLACEHOLDER.fullmatch(title.strip("()[]<>")) else title
