"""Tests of how tables are labelled, and how they are split into passages."""

import pytest

from research.knowledge.chunking import MAX_PASSAGE_LENGTH, chunk_document
from research.parsers.formats import read
from research.parsers.tables.records import table_paragraphs

# In the expected texts, a semicolon separates a record's lines.
TABLES = {
    "a two-cell title": (
        "Price list,Spring\nPlan,Price,Users\nBasic,10,1",
        ["Price list | Spring", "Plan: Basic;Price: 10;Users: 1"],
    ),
    "a title as wide as the table": (
        "Price list,Spring\nPlan,Price\nBasic,10",
        ["Price list | Spring", "Plan: Basic;Price: 10"],
    ),
    "a title with a gap": (
        "Price list,,Spring\nPlan,Price,Users\nBasic,10,1",
        ["Price list |  | Spring", "Plan: Basic;Price: 10;Users: 1"],
    ),
    "two header rows": (
        "Plan,Price,,Users\n,Monthly,Yearly,\nBasic,10,100,1",
        ["Plan: Basic;Price / Monthly: 10;Price / Yearly: 100;Users: 1"],
    ),
    "groups of columns": (
        ",2025,,2026,\nShop,In,Out,In,Out\nNorth,1,2,3,4",
        ["Shop: North;2025 / In: 1;2025 / Out: 2;2026 / In: 3;2026 / Out: 4"],
    ),
    "a full row of groups": (
        "Plan,Price,Price\nName,Monthly,Yearly\nBasic,10,100",
        ["Plan / Name: Basic;Price / Monthly: 10;Price / Yearly: 100"],
    ),
    "groups with gaps": (
        "Plan,Price,,Limits,\nName,Monthly,Yearly,Users,Disk\nBasic,10,100,1,5",
        [
            "Plan / Name: Basic;Price / Monthly: 10;Price / Yearly: 100;"
            "Limits / Users: 1;Limits / Disk: 5"
        ],
    ),
    "a row of units": (
        "Plan,Price,Disk\n,EUR,GB\nBasic,10,5",
        ["Plan: Basic;Price / EUR: 10;Disk / GB: 5"],
    ),
    "an unclear second row": (
        "Tier,Rent,Disk\nKind,EUR,GB\nBasic,10,5",
        ["Tier | Rent | Disk", "Kind | EUR | GB", "Basic | 10 | 5"],
    ),
    "wide notes above": (
        "Draft,by,us\nAsk,us,first\nPlan,Price,Users\nA,1,2\nB,3,4\nC,5,6",
        [
            "Draft | by | us",
            "Ask | us | first",
            "Plan: A;Price: 1;Users: 2",
            "Plan: B;Price: 3;Users: 4",
            "Plan: C;Price: 5;Users: 6",
        ],
    ),
    "years": ("Shop,2025,2026\nNorth,1,2", ["Shop: North;2025: 1;2026: 2"]),
    "no header": ("Basic,,25\nPro,20,50", ["Basic |  | 25", "Pro | 20 | 50"]),
    "no header, only text": (
        "Oak,Red,Tall\nElm,Green,Low",
        ["Oak | Red | Tall", "Elm | Green | Low"],
    ),
    "no header, an empty cell": ("Oak,Red,\nElm,Tan,4", ["Oak | Red", "Elm | Tan | 4"]),
    "questions": ("Question,Answer\nWhen?,On Mondays.", ["Question: When?;Answer: On Mondays."]),
    "Q and A": ("Q,A\nWhen?,On Mondays.", ["Q: When?;A: On Mondays."]),
    "only text": ("Problem,Solution\nSlow,Restart", ["Problem: Slow;Solution: Restart"]),
    "a plan named Free": ("Feature,Free,Pro\nUsers,1,10", ["Feature: Users;Free: 1;Pro: 10"]),
    "a code as a label": ("id,ISO3166,price\n1,DE,5", ["id: 1;ISO3166: DE;price: 5"]),
    "opening hours": (
        "Monday,Closed\nTuesday,9-17\nFriday,9-17\nSunday,9-12",
        ["Monday | Closed", "Tuesday | 9-17", "Friday | 9-17", "Sunday | 9-12"],
    ),
    "no header, a word among prices": (
        "Oak,ask us\nElm,10\nAsh,20\nFir,30",
        ["Oak | ask us", "Elm | 10", "Ash | 20", "Fir | 30"],
    ),
    "label and value": ("Name,Oak\nAge,31\nFloor,2", ["Name | Oak", "Age | 31", "Floor | 2"]),
    "label and value twice": (
        "Name,Oak,Team,Sales\nAge,31,Floor,2",
        ["Name | Oak | Team | Sales", "Age | 31 | Floor | 2"],
    ),
    "two tables and notes": (
        "Plan,Price,Users\nBasic,10,1\n\nPro,20,5\n\nShops\nCity,Phone\nRome,555\nIn May.\n\nA,B",
        [
            "Plan: Basic;Price: 10;Users: 1",
            "Plan: Pro;Price: 20;Users: 5",
            "Shops",
            "City: Rome;Phone: 555",
            "In May.",
            "A | B",
        ],
    ),
    "two tables without a gap": (
        "Plan,Price\nBasic,10\nCity,Phone\nRome,555",
        ["Plan: Basic;Price: 10", "City: Rome;Phone: 555"],
    ),
}


@pytest.mark.parametrize("case", TABLES)
def test_rows_have_the_right_labels_or_none(case):
    source, expected = TABLES[case]
    text = read("a.csv", source.encode()).sections[0].text
    assert [each.replace("\n", ";") for each in text.split("\n\n")] == expected


def test_a_declared_header_is_used_and_a_merged_row_names_its_group():
    rows = [["Fees"] * 3, ["Oak", "Elm", "Ash"], ["Adults"] * 3, ["Red", "Tan"]]
    expected = ["Fees", "Adults", "Adults\nOak: Red\nElm: Tan"]
    assert list(table_paragraphs(rows, header_rows=2)) == expected


def passages(name, source):
    texts = [each.text for each in chunk_document(name, source.encode(), "", "en", "", "").passages]
    assert len(texts) > 1
    assert max(map(len, texts)) <= MAX_PASSAGE_LENGTH
    return texts


def test_each_part_of_a_long_record_has_its_key_and_label():
    texts = passages("a.csv", f"Id,Name,Terms,Price\n7,Basic,{'Pay on time. ' * 400},10")
    assert all(each.startswith("Id: 7\nName: Basic\nTerms: Pay") for each in texts)
    assert "".join(texts).count("Pay on time.") == 400
    assert texts[-1].endswith("\nPrice: 10")


def test_each_part_of_a_wide_record_has_its_key():
    fields = {f"Fee in zone {number}x": str(number) for number in range(200)}
    texts = passages("a.csv", f"Plan,{','.join(fields)}\nBasic,{','.join(fields.values())}")
    assert all(each.startswith("Plan: Basic\n") for each in texts)
    assert dict(line.split(": ") for each in texts for line in each.split("\n")[1:]) == fields


def test_each_part_of_a_long_markdown_table_has_its_header():
    header, rows = "| Plan | Price |\n|---|---|\n", [f"| Plan {n} | {n} |" for n in range(300)]
    texts = passages("a.md", header + "\n".join(rows))
    assert all(each.startswith(header) for each in texts)
    assert [row for each in texts for row in each.split("\n")[2:]] == rows
    texts = passages("a.md", f"{header}| Basic | {'Ask us. ' * 400} |")
    assert all(each.startswith("Plan: Basic\nPrice: Ask") for each in texts)


def test_each_part_of_a_long_plain_row_has_its_first_cell():
    texts = passages("a.csv", f"Basic,10,{'Pay on time. ' * 400}\nPro,20,None")
    assert all(each.startswith("Basic | ") for each in texts[:-1])
    assert "".join(texts).count("Pay on time.") == 400


def test_plain_rows_repeat_a_first_row_that_could_be_their_header():
    rows = "".join(f"\nTree number {n},Shade of red {n},Slope facing {n}" for n in range(50))
    texts = passages("a.csv", f"Species,Autumn foliage,Best habitat{rows}")
    assert all(each.startswith("Species | Autumn foliage | Best habitat\n\nTree") for each in texts)
    for first, row in [("Product,250 g,500 g", "Blend {0},{0},9"), ("Ours,Theirs", "A {0},B {0}")]:
        texts = passages("a.csv", "\n".join([first, *map(row.format, range(80))]))
        assert all(each.startswith(first.replace(",", " | ")) for each in texts)


def test_a_quotation_mark_that_is_never_closed_gets_a_warning():
    [warning] = read("a.csv", b'Item,Size\nMonitor,"27 inch\nMouse,small').warnings
    assert "line 2 is never closed" in warning.message
    assert not read("a.csv", b'Item,Size\nMonitor,"27\ninch"').warnings
