import json

import pytest

from shardprep.errors import SourceError

FIELDS = [
    {"image_path": "a.png", "id": 7, "score": 0.5, "Tags": ["x", {"y": None}], "n": "3"},
    {"image_path": "é🙂.png", "flag": True, "note": None, "text": "a\u2028b"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in FIELDS)
GOOD = '{"image_path": "a.png"}'
TWINS = {
    "jsonl": JSONL,
    "escaped": "\n\n".join(map(json.dumps, FIELDS)),
    "utf-16": JSONL.replace("\n", "\r\n").encode("utf-16"),
    "spelled loosely": JSONL.replace("image_path", "Image Path ").replace("0.5", '"0,5"'),
    "empty optional values": JSONL.replace('"flag"', '"id": "", "score": null, "flag"'),
    "comment above": "# exported\n// today\n" + JSONL,
    "code fence": f"```json\n{JSONL}```\n",
    "array": json.dumps(FIELDS),
    "indented array": "\n" + json.dumps(FIELDS, indent=2),
    "array with a last comma": "[" + JSONL.replace("\n", ",\n") + "]",
    "array in a code fence": f"```json\n{json.dumps(FIELDS, indent=2)}\n```",
}
BAD_VALUES = {
    "list": ("[1, 2]", "expected a JSON object"),
    "list of objects": (f"[{GOOD}]", "expected a JSON object"),
    "null": ("null", "expected a JSON object"),
    "no path": ('{"id": 1}', "no value for image_path"),
    "blank path": ('{"image_path": " "}', "no value for image_path"),
    "nan score": ('{"image_path": "a", "score": NaN}', "score NaN is not a finite"),
    "infinite id": ('{"image_path": "a", "id": -Infinity}', "id -Infinity is not a finite"),
    "overflow": ('{"image_path": "a", "score": 1e999}', "not a finite"),
    "huge score": ('{"image_path": "a", "score": 1' + "0" * 400 + "}", "not a finite"),
    "boolean score": ('{"image_path": "a", "score": true}', "score true is not a number"),
    "endless number": ('{"image_path": "a", "n": ' + "9" * 5000 + "}", "too many digits"),
    "repeated key": ('{"image_path": "a", "image_path": "b"}', "twice"),
    "two spellings": ('{"image_path": "a", "Image_Path": "b"}', "more than once"),
    "half an emoji": (r'{"image_path": "a", "c": "\ud83d"}', "half of a character"),
    "deep": ('{"image_path": "a", "c": ' + "[" * 100 + "]" * 100 + "}", "nested"),
    "absurdly deep": ("[" * 20_000 + '"]"' + "]" * 20_000, "nested"),
    "invalid byte": ('{"image_path": "caf\udce9"}', "--encoding"),
}


@pytest.mark.parametrize("twin", TWINS)
def test_json_saved_another_way_gives_the_clean_result(fields, twin):
    assert fields(TWINS[twin]) == FIELDS


@pytest.mark.parametrize("layout", ["{}\n{}\n{}", "[{},\n{},\n{}]", "[{},{},{}]"])
@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("case", BAD_VALUES)
def test_a_bad_value_costs_only_its_row(rows, case, position, layout):
    text, problem = BAD_VALUES[case]
    texts = [GOOD, GOOD]
    texts.insert(position, text)
    found = rows(layout.format(*texts).encode(errors="surrogateescape"))
    assert problem in found.pop(position).problem
    assert [(row.fields, row.problem) for row in found] == [({"image_path": "a.png"}, None)] * 2


@pytest.mark.parametrize("broken", ['{"image_path": "a', "{", "oops", GOOD + GOOD, GOOD + ","])
def test_a_broken_line_is_numbered_like_any_row(rows, broken):
    found = rows(f"{broken}\n\n{GOOD}\n{broken}")
    assert [(row.number, row.line) for row in found] == [(0, 1), (1, 3), (2, 4)]
    assert [(row.problem or "")[:14] for row in found] == ["not valid JSON", "", "not valid JSON"]


def test_an_array_gives_the_line_where_each_object_starts(rows):
    assert [row.line for row in rows("\n" + json.dumps([json.loads(GOOD)] * 2, indent=1))] == [3, 6]


def test_nan_in_other_columns_becomes_null(fields):
    assert fields('{"image_path": "a", "x": NaN, "y": [1.5, {"z": Infinity}]}') == [
        {"image_path": "a", "x": None, "y": [1.5, {"z": None}]}
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "has no rows"),
        ('{"file": "a", "n": 1}\n{"file": "b"}', 'key "image_path"; found "file", "n"'),
        (f'{{"images": [{GOOD}]}}', 'found "images"'),
        (json.dumps({"images": FIELDS}, indent=1), "line 1: .* spread over several lines"),
        (f"[\n{GOOD},\n{GOOD}\n{GOOD}]", "line 4, column 1: the JSON array is broken"),
        (f"[\n{GOOD},\n", "array is broken"),
        (f"[{GOOD}] {GOOD}", "after its end"),
    ],
)
def test_a_fault_in_the_whole_file_is_refused_with_its_place(rows, content, message):
    with pytest.raises(SourceError, match=f"table.txt.*{message}"):
        rows(content)
