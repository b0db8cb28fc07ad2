"""Lists and manifests, as people save them."""

import unicodedata

import pytest
from PIL import Image

from keras_uda.data import load
from keras_uda.data.classes import row_names
from keras_uda.data.images import check_readable
from keras_uda.errors import InputError

PATHS = ["mug/a 1.png", "mug/é.png", "自転車/b.png"]
CLASSES = ["mug", "mug", "自転車"]
LIST = "mug/a 1.png 1\nmug/é.png 1\n自転車/b.png 0\n"
TABLE = "path,label\nmug/a 1.png,mug\nmug/é.png,mug\n自転車/b.png,自転車\n"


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
    "trailing commas": each_line(TABLE, "{},,"),
    "joined": TABLE.replace("mug/é", "path,label\nmug/é"),
    "ids beside names": each_line(TABLE, "{},3").replace("label,3", "class_name,label"),
    "ids by pandas": "path,label\n" + each_line(LIST.replace("png ", "png,"), "{}.0"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "text"),
    [pytest.param("list.txt", text, id=f"list, {form}") for form, text in LISTS.items()]
    + [pytest.param("table.csv", text, id=f"table, {form}") for form, text in TABLES.items()],
)
def test_each_form_gives_the_clean_file_s_result(read, tmp_path, name, text):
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
    with pytest.raises(InputError, match=r"None of the 3.*root"):
        check_readable(domain.rows)


def test_a_missing_file_is_not_replaced_by_a_namesake(read, tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "c.png")
    with pytest.warns(UserWarning, match=r"1 of the 4.*pen/c\.png on line 4"):
        domain = read(LIST + "pen/c.png 2\n")
    with pytest.raises(InputError, match=r"pen/c\.png: No such file"):
        check_readable(domain.rows)


@pytest.mark.parametrize(
    ("text", "name", "encoding", "message"),
    [
        (TABLE, "t.csv", "utf-16", "not UTF-8"),
        ("a.png 0\né.png 1", "l.txt", "cp1252", "line 2, is not UTF-8"),
        (TABLE + "a,b.png,mug", "t.csv", "utf-8", "line 5: 3 cells.*quotes"),
        (TABLE + '"a.png,mug\nb.png,mug', "t.csv", "utf-8", "line 5: unbalanced quotes"),
        (TABLE + ",mug", "t.csv", "utf-8", "line 5: the path is empty"),
        ("path,label,class\na.png,x,y", "t.csv", "utf-8", "label and class could each"),
        ("left,right\na.png,b.png", "t.csv", "utf-8", "which column holds the images"),
        (LIST + "Total 3", "l.txt", "utf-8", "line 4: 'Total 3'"),
        ("a.png 0 1 0", "l.txt", "utf-8", "line 1: several numbers"),
        ("path,label\n", "t.csv", "utf-8", "no rows"),
        ("", "l.txt", "utf-8", "names no image"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, name, encoding, message):
    with pytest.raises(InputError, match=message):
        read(text, name, encoding)
