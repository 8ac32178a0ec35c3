"""Tell what a cell holds: a value such as a number or a date, a common column name, or text."""

import re
from typing import Literal

Kind = Literal["empty", "value", "year", "date", "text"]

_MAX_VALUE_LENGTH = 200
_YEAR = re.compile(r"(?:19|20)\d\d")
_DATE = re.compile(
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}-\d\d|\d\d?[- ][^\W\d]{3,9}\.?[- ,]+\d{2,4}"
    r"|[^\W\d]{3,9}\.? \d\d?, \d{4})(?:[T ,]+\d.*)?"
)
_VALUE = re.compile(
    # A number, price, time or range, with a short unit: `EUR 1.234,50`, `5 GB`, `$9/month`.
    r"(?:[A-Z]{3} |(?i:from|up to) )?\W{0,4}\d[\d\W]*(?:[eE][-+]?\d+|[^\W\d]{1,7}\W?)?"
    r"(?:(?: ?/ ?| per )\w+)?"
    r"|[A-Z]{1,5}-?\d{2,}[-\w]*|[^\s@]+@[^\s@]+|https?://\S+"  # A code or an address
    r"|[-\u2013\u2014?✓✔✗✘]|(?i:yes|true|false|n/a|none|null|free|unlimited|on request|tb[acd])"
)
_COLUMN_NAMES = frozenset(
    """
    address age amount answer area author brand capacity category city code color colour column
    comment company contact cost count country currency customer date day default definition
    department description detail discount duration e-mail email example feature fee field floor
    group hour id item key label language length level link location meaning model month name note
    number option owner parameter phone plan position price priority product qty quantity question
    rate region remark role room setting size sku status stock subject summary task team term time
    title topic total type unit url user value version weight year
    action allergen branch capital cause continent dish employee error ingredient issue manager
    manufacturer material message method office problem reason requirement response result service
    shop solution step store supplier symptom translation vendor
    anzahl antwort artikel beschreibung bezeichnung datum frage kategorie menge ort preis produkt
    adresse catégorie nom prénom prix produit quantité réponse ville
    cantidad categoría ciudad descripción fecha nombre precio pregunta producto respuesta
    descrição descrizione domanda nome pergunta preço prezzo prodotto produto resposta risposta
    antwoord naam omschrijving prijs vraag cena nazwa odpowiedź opis pytanie
    вопрос город дата имя количество название наименование описание ответ товар цена
    价格 名称 姓名 描述 数量 日期 答案 问题 価格 名前 商品 回答 説明 質問 가격 답변 이름 질문
    الاسم السعر السؤال الجواب
    """.split()  # noqa: SIM905
)


def kind_of(cell: str) -> Kind:
    if not cell:
        return "empty"
    if len(cell) > _MAX_VALUE_LENGTH:
        return "text"
    if _YEAR.fullmatch(cell):
        return "year"
    if _DATE.fullmatch(cell):
        return "date"
    return "value" if _VALUE.fullmatch(cell) else "text"


def is_column_name(cell: str) -> bool:
    """Return whether a cell is a common name for a column, such as `Unit price (EUR)`."""
    words = re.findall(r"[^\W\d_]+(?:-mail)?", cell.partition("(")[0].lower())
    if not 0 < len(words) <= 3:
        return False
    return words[-1] in _COLUMN_NAMES or words[-1].removesuffix("s") in _COLUMN_NAMES
