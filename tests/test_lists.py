"""Lists and manifests, as people save them."""

import itertools
import json
import os
import subprocess
import sys
import types
import unicodedata
import warnings

import pytest
from PIL import Image

from keras_uda.common.console import open_console
from keras_uda.common.spreadsheets import write_csv
from keras_uda.data import load
from keras_uda.data.classes import numbered_as, row_names
from keras_uda.data.columns import Columns
from keras_uda.data.groups import groups_of
from keras_uda.data.images import check_readable
from keras_uda.data.tables import read_rows
from keras_uda.errors import InputError
from keras_uda.run.domains import read_domains
from keras_uda.run.job import configure
from keras_uda.settings.benchmarks import benchmark_of

PATHS = ["mug/a 1.png", "mug/é.png", "自転車/b.png"]
CLASSES = ["mug", "mug", "自転車"]
LIST = "mug/a 1.png 1\nmug/é.png 1\n自転車/b.png 0\n"
TABLE = "path,label\nmug/a 1.png,mug\nmug/é.png,mug\n自転車/b.png,自転車\n"
JSON_LINES = "".join(
    json.dumps({"file_name": path, "label": name, "box": [1, 2]}) + "\n"
    for path, name in zip(PATHS, CLASSES, strict=True)
)


@pytest.fixture
def read(tmp_path):
    for path in PATHS:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        Image.new("RGB", (2, 2)).save(tmp_path / path)

    def read(text, name="list.txt", encoding="utf-8", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load(tmp_path / name, **options)

    return read


def each_line(text, form):
    return "".join(form.format(line) + "\n" for line in text.splitlines())


LISTS = {
    "clean": LIST,
    "windows": "\ufeff" + LIST.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": LIST.replace("\n", "\r"),
    "blank lines": "\n" + each_line(LIST, "  {} \n"),
    "tabs": LIST.replace("png ", "png\t"),
    "commas": LIST.replace("png ", "png, "),
    "quotes": each_line(LIST, '"{}').replace("png ", 'png" '),
    "unix prefix": each_line(LIST, "/home/kim/data/{}"),
    "windows prefix": each_line(LIST, "D:/My Data/{}").replace("/", "\\"),
    "relative prefix": each_line(LIST, "./data/images/{}"),
    "title and comment": "Studio photos, 2026\npath id\n# checked\n" + LIST,
    "pasted from markdown": f"```text\n{LIST}```\n",
    "split accents": unicodedata.normalize("NFD", LIST),
    "other case": LIST.replace("a 1.png", "A 1.PNG"),
    "ids by NumPy": each_line(LIST, "{}.000000000000000000e+00"),
    "quoted by R": '"path" "label"\n"mug/a 1.png" "mug"\n"mug/é.png" "mug"\n'
    '"自転車/b.png" "自転車"\n',
    "three spaced columns": 'path  label  site\n"mug/a 1.png" mug Ulm\nmug/é.png  mug  Linz\n'
    "自転車/b.png 自転車 Ulm\n",
    "names": TABLE.removeprefix("path,label\n").replace(",", " "),
}
TABLES = {
    "clean": TABLE,
    "excel": "\ufeffsep=;\r\n" + TABLE.replace(",", ";").replace("\n", "\r\n") + ";\r\n",
    "tabs": TABLE.replace(",", "\t"),
    "title": "Images,\nExported 2026-12-25; by Kim, QA\n,\n" + TABLE,
    "pasted from markdown": f"```csv\n{TABLE}```\n",
    "header's case": TABLE.replace("path,label", "File Name,CLASS"),
    "header's script": TABLE.replace("path,label", "画像,種類"),
    "no header": TABLE.removeprefix("path,label\n"),
    "quoted and spaced": each_line(TABLE, '"{}"').replace(",", '", "'),
    "label first": "".join(",".join(line.split(",")[::-1]) + "\n" for line in TABLE.splitlines()),
    "more columns": each_line(TABLE, '7,{},"a,\nb"')
    .replace("7,path", "id,path")
    .replace('label,"a,\nb"', "label,note"),
    "a comma in the header": TABLE.replace(",", ";").replace("label", "label;note, if any"),
    "trailing commas": each_line(TABLE, "{},,"),
    "joined": TABLE.replace("mug/é", "path,label\nmug/é"),
    "joined, with byte order marks": "\ufeff" + TABLE.replace("mug/é", "\ufeffpath,label\nmug/é"),
    "markdown": each_line(TABLE.replace("label", "label\n:---,---"), "| {} |").replace(",", " | "),
    "ids beside names": each_line(TABLE, "{},3").replace("label,3", "class_name,label"),
    "no extensions": TABLE.replace(".png", ""),
    "no extensions, as ids": TABLE.replace(".png", "").replace("path,", "id,"),
    "a column a class": "file, mug, 自転車\n"
    "mug/a 1.png, 1, 0\nmug/é.png, 1.0, 0\n自転車/b.png, , 1\n",
    "ids by pandas": "path,label\n" + each_line(LIST.replace("png ", "png,"), "{}.0"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "text"),
    [pytest.param("list.txt", text, id=f"list, {form}") for form, text in LISTS.items()]
    + [pytest.param("table.csv", text, id=f"table, {form}") for form, text in TABLES.items()]
    + [pytest.param("metadata.jsonl", JSON_LINES, id="JSON Lines")],
)
def test_each_form_gives_the_clean_file_s_result(read, tmp_path, name, text):
    warnings.filterwarnings("ignore", ".*the classes are taken from the column")
    domain = read(text, name)
    assert domain.paths == tuple(str(tmp_path / path) for path in PATHS)
    assert (domain.class_names, domain.labels.tolist()) == (("mug", "自転車"), [0, 0, 1])


@pytest.mark.parametrize(
    ("name", "text"),
    [("list.txt", "\n".join(PATHS)), ("table.csv", "Path\n" + "\n".join(PATHS))],
)
def test_paths_alone_are_unlabelled(read, name, text):
    domain = read(text, name)
    assert (len(domain), domain.labels) == (3, None)


def test_a_row_without_a_label_is_kept(read):
    assert row_names(read(TABLE.replace("é.png,mug", "é.png,"), "t.csv")) == ["mug", None, "自転車"]
    assert row_names(read(LIST.replace("é.png 1", "é.png -1"))) == ["mug", None, "自転車"]


def test_unnamed_columns_are_not_guessed_at(read):
    with pytest.warns(UserWarning, match="read as unlabelled"):
        assert read("path,camera,site\nmug/é.png,c1,north", "t.csv").labels is None


def test_a_path_with_two_labels_warns_and_keeps_both_rows(read):
    with pytest.warns(UserWarning, match=r"a 1\.png \(lines 1 and 4\)"):
        assert row_names(read(LIST + "mug/a 1.png 0\n")) == [*CLASSES, "自転車"]


def test_ids_stay_ids_where_the_folders_do_not_name_them(read):
    assert read("mug/a 1.png 10\nmug/é.png 9\n").class_names == ("9", "10")


@pytest.mark.filterwarnings("ignore:.*not found")
def test_ids_take_their_names_from_above_a_class_s_own_subfolders(read):
    text = "x/cat/2020/a.png 0\nx/cat/2021/a.png 0\nx/dog/2020/a.png 1\n"
    assert row_names(read(text)) == ["cat", "cat", "dog"]


def test_root_says_where_a_distant_list_s_images_are(read, tmp_path):
    check_readable(read(LIST, "far/away/list.txt", root=tmp_path).rows)
    with pytest.warns(UserWarning, match="3 of the 3.*line 1"):
        domain = read(LIST, "far/away/list.txt")
    with pytest.raises(InputError, match=r"None of the 3.* as its root\.$"):
        check_readable(domain.rows)
    with pytest.raises(InputError, match=r" as `target_root`\.$"):
        check_readable(domain.rows, root="`target_root`")


def test_a_missing_file_is_not_replaced_by_a_namesake(read, tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "c.png")
    with pytest.warns(UserWarning, match=r"1 of the 4.*pen/c\.png on line 4"):
        domain = read(LIST + "pen/c.png 2\n")
    with pytest.raises(InputError, match=r"pen/c\.png: No such file"):
        check_readable(domain.rows)


@pytest.mark.parametrize(
    ("text", "name", "encoding", "message"),
    [
        ("a.png,mug", "t.csv", "utf-16-le", "not text that can be read"),
        *[("PK", f"t.{kind}", "utf-8", "archive. Unpack") for kind in ("zip", "tar", "tar.gz")],
        ("PK", "t.xlsx", "utf-8", "no workbook that can be read"),
        ('{"file": "a.png"}\n[1]', "t.jsonl", "utf-8", "line 2: not one JSON object"),
        ('{"file": "a.png", "label": [1, 2]}', "t.jsonl", "utf-8", "line 1: .* one class"),
        ("sample,kind\na,b", "t.csv", "utf-8", "named as `path_column`"),
        (TABLE + "a,b.png,mug", "t.csv", "utf-8", "line 5: 3 cells.*quotes"),
        (TABLE + '"a.png,mug\nb.png,mug', "t.csv", "utf-8", "line 5: unbalanced quotes"),
        (TABLE + ",mug", "t.csv", "utf-8", "line 5: the path is empty"),
        ("path,label,class\na.png,x,y", "t.csv", "utf-8", "label and class could each"),
        ("left,right\na.png,b.png", "t.csv", "utf-8", "which column holds the images"),
        (LIST + "Total 3", "l.txt", "utf-8", "line 4: 'Total 3'"),
        ("a.png 0 1 0", "l.txt", "utf-8", "line 1: several numbers"),
        ("a.png 0\nb.png 0 # blurred", "l.txt", "utf-8", "line 2: several values"),
        ("a.png 0 Ulm\nb.png 0 Linz", "l.txt", "utf-8", "line 1: several values"),
        ("a.png mug train\nb.png pen test", "l.txt", "utf-8", "line 1: several values"),
        ("path,label\n", "t.csv", "utf-8", "no rows"),
        ("{}", "t.jsonl", "utf-8", "no rows"),
        ('<?xml version="1.0" encoding="gbk"?><a/>', "t.xml", "utf-8", "is no XML"),
        ("", "l.txt", "utf-8", "names no image"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, name, encoding, message):
    with pytest.raises(InputError, match=message):
        read(text, name, encoding)


@pytest.mark.parametrize(
    ("name", "copy"),
    [
        *[("mug", copy) for copy in ("**mug**", "<b>mug</b>&nbsp;", "'mug'", "“mug”", "mug.")],
        *[("mug", copy) for copy in ("mug\u200b", "\x1b[32mmug\x1b[0m", "mug\tmore")],
        *[("mug", copy) for copy in ("mug?", "mug # blurred")],
        ("0.5", "0,5"),
        ("1", "1,000"),
    ],
)
def test_a_damaged_copy_of_a_name_becomes_no_further_class(read, name, copy):
    with pytest.raises(InputError, match=r"line 3: .* (looks like the|not the name of one) class"):
        read(f"path;label\nmug/é.png;{name}\nmug/a 1.png;{copy}\n", "t.csv")


@pytest.mark.filterwarnings("ignore:.*not found")
@pytest.mark.parametrize(
    "names",
    [
        ["A", "A*", "A+", "B", "B'"],
        ["500", "10,000", "1E5"],
        ["3 of clubs", "3 of hearts", "ace of clubs"],
        ["freight train", "toy train"],
        ["0 cat", "1 dog"],
    ],
)
def test_names_that_only_resemble_a_fault_stay(read, names):
    assert row_names(read("".join(f"{n}.png {name}\n" for n, name in enumerate(names)))) == names


def test_json_s_padding_is_no_part_of_a_cell(read):
    assert row_names(read(JSON_LINES.replace('", "', '\\u0000", "'), "t.jsonl")) == CLASSES


def test_spellings_of_a_group_are_one_group(read):
    text = "path,label,site\nmug/a 1.png,a,Ulm\nmug/é.png,a,ULM.\n自転車/b.png,b,Linz\n"
    options = types.SimpleNamespace(group_column="site", group_pattern=None)
    assert groups_of(options, read(text, "t.csv")).tolist() == ["Ulm", "Ulm", "Linz"]


def test_an_ascii_locale_finds_every_file_and_names_a_missing_one(read, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE + "mug/ü.png,mug\n", "utf-8")
    code = "import sys, keras_uda; print(*keras_uda.data.load(sys.argv[1]).rows.unreadable())"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, tmp_path / "t.csv"]
    assert subprocess.check_output(command, env=os.environ | locale).split() == [b"3"]


def test_excel_s_encodings(read):
    assert row_names(read(TABLE.replace(",", "\t"), "t.txt", "utf-16")) == CLASSES
    with pytest.warns(UserWarning, match="Windows-1252.*Käfer"):
        assert row_names(read("path;label\r\nmug/é.png;Käfer\r\n", "t.csv", "cp1252")) == ["Käfer"]


@pytest.mark.parametrize(
    "word", ["NA", "nan", "<NA>", "null", "#DIV/0!", "#NAME?", "#NV", "#WERT!", "\\N"]
)
def test_a_missing_value_is_no_class_and_is_named(read, word):
    with pytest.warns(UserWarning, match="1 image.* unlabelled.*line 3"):
        assert row_names(read(TABLE.replace("é.png,mug", f"é.png,{word}"), "t.csv"))[1] is None


@pytest.mark.filterwarnings("ignore:.*not found")
def test_a_class_may_look_like_a_missing_value(read):
    text = "path,label\nNA/a.png,NA\nb.png,Nan Ling\nc.png,#1\nd.png,none\n"
    assert row_names(read(text, "t.csv")) == ["NA", "Nan Ling", "#1", "none"]


@pytest.mark.filterwarnings("error")
def test_a_known_class_is_taken_as_it_stands(tmp_path):
    classes = ["scratch", "dent", "scratch, dent", "-1", "NA", "no_label", "3.0"]
    write_csv(tmp_path / "t.csv", ["path", "label", "Run Id"], [["a.png", c, 7] for c in classes])
    rows = read_rows(tmp_path / "t.csv", Columns(others=("run_id",), classes=classes))
    assert [row.label for row in rows] == classes
    assert (rows[0].line, rows[0].cells) == (2, {"path": "a.png", "label": "scratch", "runid": "7"})


def test_the_user_names_the_columns(read):
    text = "Title\nsample,label,grade\nmug/é,x,good\nmug/a 1,y,bad\n"
    assert row_names(read(text, "t.csv", path_column="Sample", label_column="grade")) == [
        "good",
        "bad",
    ]
    with pytest.raises(InputError, match=r"no column is called 'photo'.*path, label"):
        read(TABLE, "t.csv", path_column="photo")
    with pytest.warns(UserWarning, match="no column is called 'grade'"):
        assert read(TABLE, "t.csv", label_column="grade").labels is None


def test_several_flags_in_a_row_are_no_classes(read):
    with pytest.warns(UserWarning, match="read as unlabelled"):
        assert read("file,a,b\nmug/é.png,1,1\nmug/a 1.png,0,1\n", "t.csv").labels is None


def test_a_name_without_extension_is_sought_beside_its_list_and_must_be_one_file_s(read, tmp_path):
    assert read("id,label\né,cup\n", "mug.csv").paths == (str(tmp_path / "mug/é.png"),)
    Image.new("RGB", (2, 2)).save(tmp_path / "mug/é.jpg")
    with pytest.raises(InputError, match="several files"):
        read("id,label\né,cup\n", "mug.csv")


@pytest.mark.filterwarnings("ignore:.*not found")
def test_ids_are_not_named_after_batches_in_silence(read):
    mixed = "".join(f"day{1 + (n >= 45)}/{n}.png {int(n >= 47)}\n" for n in range(50))
    assert read(mixed).class_names == ("0", "1")
    with pytest.warns(UserWarning, match="0 is day1, 1 is day2"):
        read("day1/a.png 0\nday2/b.png 1\n")


@pytest.mark.filterwarnings("ignore:.*not found")
def test_two_lists_match_by_id_unless_both_have_names(read, tmp_path):
    named, bare = read(LIST, "named.txt"), read("x.png 0\ny.png 1\n", "bare.txt")
    assert row_names(numbered_as(bare, named.class_names, named.class_ids)) == ["自転車", "mug"]
    assert row_names(numbered_as(named, bare.class_names, bare.class_ids)) == ["1", "1", "0"]
    other_ids = read("mug/x.png 0\n自転車/y.png 1\n")
    assert row_names(numbered_as(other_ids, named.class_names, named.class_ids)) == CLASSES[1:]
    assert row_names(load([tmp_path / "bare.txt", tmp_path / "named.txt"]))[:2] == ["自転車", "mug"]


def test_what_we_write_is_valid_text_that_excel_and_we_read_back(tmp_path):
    image = str(tmp_path / os.fsdecode(b"caf\xe9.png"))
    Image.new("RGB", (2, 2)).save(image)
    for name, start in (("cup", b"path"), ("Käfer", b"\xef\xbb\xbfpath")):
        write_csv(tmp_path / "t.csv", ["path", "label"], [[image, name]])
        assert (tmp_path / "t.csv").read_bytes().decode().encode().startswith(start)
        assert (load(tmp_path / "t.csv").paths, load(tmp_path / "t.csv").class_names) == (
            (image,),
            (name,),
        )


@pytest.mark.filterwarnings("ignore:.*not found")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,label\na,cat\nb,file\nc.jpg,cat\n", ["cat", "file", "cat"]),
        ("id,label,note\na,cat,\nb,dog,same as a.jpg\nc,cat,\n", ["cat", "dog", "cat"]),
        ("id,apple,date,fig\na,1,0,0\nb,0,1,0\nc,0,0,1\n", ["apple", "date", "fig"]),
        ("path,label,target\na.jpg,,cat\nb.jpg,,dog\n", ["cat", "dog"]),
        ("a.dib 0\nb.jpg 1\n", ["0", "1"]),
    ],
)
def test_no_row_or_class_is_lost_to_a_guess(read, text, expected):
    assert row_names(read(text, "t.csv" if "," in text else "l.txt")) == expected


def test_a_folder_s_own_manifest_is_pointed_to(read, tmp_path):
    read(JSON_LINES, "metadata.jsonl")
    with pytest.warns(UserWarning, match=r"metadata\.jsonl is not read"):
        load(tmp_path)


def table_of(folder, header, *cells):
    for number in range(len(cells)):
        Image.new("RGB", (2, 2), (number, 0, 0)).save(folder / f"{number}.png")
    lines = (f"{number}.png,{cell}" for number, cell in enumerate(cells))
    (folder / "table.csv").write_text("\n".join([header, *lines]))
    return folder / "table.csv"


def test_no_class_column_is_guessed_from_a_piece_of_a_header(tmp_path):
    """The header is part of NIH ChestX-ray14's."""
    header = "Image Index,Finding Labels,OriginalImagePixelSpacing[x,y]"
    file = table_of(tmp_path, header, "Hernia,0.143,0.143", "Mass,0.168,0.168")
    with pytest.warns(UserWarning, match="several columns could hold the class"):
        assert load(file).class_names is None
    assert load(file, label_column="Finding Labels").class_names == ("Hernia", "Mass")


def test_a_run_says_which_column_it_took(tmp_path, capsys):
    file = table_of(tmp_path, "image,diagnosis,category", "mass,front", "hernia,side")
    assert "from the column 'category'" in repr(load([file, file]).subset([0]))
    options = {"source": file, "target": tmp_path / "0.png", "label_column": "Diagnosis"}
    read_domains(configure(**options), open_console(True))
    said = capsys.readouterr().out
    assert "source's classes are taken from the column 'diagnosis'" in said and "target" not in said


def test_minus_one_is_a_grade_beside_minus_two_and_is_else_named_when_it_is_dropped(tmp_path):
    assert set(load(table_of(tmp_path, "path,grade", -2, -1, 0)).class_names) == {"-2", "-1", "0"}
    with pytest.warns(UserWarning, match="1 image.s. count as unlabelled, since their class is -1"):
        assert load(table_of(tmp_path, "path,grade", -1, 0, 1)).class_names == ("0", "1")


def test_a_network_drive_s_recycle_bin_and_snapshots_are_no_classes(tmp_path):
    for name in ("cat", "dog", "#recycle", "#snapshot/monday", "@Recycle", "cat/@Recycle"):
        (tmp_path / name).mkdir(parents=True)
        Image.new("RGB", (2, 2)).save(tmp_path / name / "a.png")
    assert (load(tmp_path).class_names, len(load(tmp_path))) == (("cat", "dog"), 2)


def test_a_network_drive_s_recycle_bin_is_no_domain_of_a_benchmark(tmp_path):
    for place in itertools.product(("lab", "field", "#recycle", "@Recycle"), ("cat", "dog")):
        tmp_path.joinpath(*place).mkdir(parents=True)
        Image.new("RGB", (2, 2)).save(tmp_path.joinpath(*place, "a.png"))
    assert benchmark_of("folders", tmp_path).tasks == [("field", "lab"), ("lab", "field")]


@pytest.mark.parametrize("names", [("1 cent", "1 euro", "2 euro"), ("blood test", "bullet train")])
def test_a_list_takes_names_of_several_words_that_its_folders_bear(tmp_path, names):
    for name in names:
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name / "a.png")
    (tmp_path / "list.txt").write_text("".join(f"{name}/a.png {name}\n" for name in names))
    assert load(tmp_path / "list.txt").class_names == names
