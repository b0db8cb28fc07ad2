"""`to_label.csv` as people hand it back."""

import numpy as np
import pytest

from keras_uda.common.roles import OF_NO_CLASS
from keras_uda.data.domain import digests_of
from keras_uda.errors import InputError
from keras_uda.labelling.importing import import_table
from keras_uda.labelling.labels import labels_of
from keras_uda.labelling.matching import ImageFinder
from keras_uda.labelling.store import LabelStore
from keras_uda.labelling.tables import TableReader

CLASSES = ("back_pack", "mug", "=tasse é")
PATHS = [f"site/field/{name}" for name in ("a/1.jpg", "b/1.jpg", "b/2.jpg", "b/é, 3.jpg", "4.jpg")]
CLEAN = """path,label,purpose
site/field/a/1.jpg,mug,teach
site/field/b/1.jpg,back_pack,check
site/field/b/2.jpg,none of these,teach
"site/field/b/é, 3.jpg",'=tasse é,teach
site/field/4.jpg,,teach
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(*texts, encoding="utf-8", paths=PATHS, classes=CLASSES):
        files = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text.encode(encoding))
        finder = ImageFinder(paths, digests_of("", map(str.encode, paths)))
        store = LabelStore()
        for file in files:
            import_table(store, file, TableReader(finder, classes))
        return labels_of(store.history, finder, classes)

    return read


def with_delimiter(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"{delimiter} 3", ", 3")


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n") + ",,\r\n", "utf-8-sig"),
        (with_delimiter(";"), "cp1252"),
        (with_delimiter("\t"), "utf-16"),
        (CLEAN.replace("/", "\\"), "utf-8"),
        (CLEAN.replace("site/field", "D:/copy"), "utf-8"),
        (CLEAN.replace("site/field/", ""), "utf-8"),
        (
            CLEAN.replace("back_pack,check", " Back Pack , Check").replace("path,", "Path ,"),
            "utf-8",
        ),
        (CLEAN.replace(",teach", ",").replace("none of these", "Unknown"), "utf-8"),
        (CLEAN + "site/field/a/1.jpg,Mug,check\n", "utf-8"),
        (CLEAN.replace("é", "e\u0301"), "utf-8"),
    ],
)
def test_a_file_as_it_is_really_saved_reads_like_a_clean_one(read, text, encoding):
    given = read(text, encoding=encoding)
    assert given.taught.tolist() == [1, -1, OF_NO_CLASS, 2, -1]
    assert given.checked.tolist() == [-1, 0, -1, -1, -1]
    assert given.class_names == CLASSES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mug", "mgu", r"line 2: there is no class 'mgu'. Did you mean 'mug'"),
        ("none of these", "non of these", "line 4: .* Did you mean 'none of these'"),
        ("4.jpg,,", "a/1.jpg,back_pack,", r"line 6: .* 'back_pack' here, and 'mug' in .*line 2"),
        ("b/2.jpg", "a/2.jpg", "line 4: site/field/a/2.jpg is not among the target's images"),
        ("site/field/a/1.jpg", "1.jpg", "line 2: 1.jpg could be"),
        ("purpose", "use", "line 3: a cell says check"),
        ("mug", "02-Jan", "line 2: '02-Jan' is none of the known classes .* spreadsheet"),
        ("check", "chek", "line 3: the purpose 'chek'"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def test_the_source_s_image_of_the_same_name_is_not_taken_for_the_target_s(read, tmp_path):
    (tmp_path / "studio").mkdir()
    (tmp_path / "studio/4.jpg").write_text("other")
    with pytest.raises(InputError, match="not among the target's"):
        read("path,label\nstudio/4.jpg,mug\n")


def test_a_name_becomes_a_class_only_when_it_is_declared(read):
    for cell, message in [("n", "none of the known classes"), ("maybe", "write yes or no")]:
        with pytest.raises(InputError, match=message):
            read(f"path,label,purpose,new_class\na/1.jpg,bicycle,teach,{cell}\n")
    declared = "path,label,purpose,new_class\na/1.jpg,jug,teach,yes\n4.jpg,cat,check,yes\n"
    given = read(declared)
    assert (given.class_names, given.checked[4]) == ((*CLASSES, "jug"), OF_NO_CLASS)


def test_answers_survive_a_target_that_moved_and_grew(read):
    given = read("path,label\nold/1.png,mug\n", paths=["new/jan/1.png", "new/feb/2.png"])
    assert given.taught.tolist() == [1, -1]


def test_rounds_add_up(read):
    texts = "path,label\n0,mug\n", "path,label,purpose\n1,mug,check\n2,,check\n"
    given = read(*texts, paths=list(map(str, range(3))))
    np.testing.assert_array_equal([given.taught, given.checked], [[1, -1, -1], [-1, 1, -1]])


def test_classes_that_look_like_numbers_or_gaps_stay_classes(read):
    text = "path;label\na/1.jpg;1\nb/1.jpg;0,5\nb/2.jpg;-1\n4.jpg;NA\n"
    given = read(text, classes=("-1", "0.50", "1.0", "NA"))
    assert (given.taught.tolist(), len(given.class_names)) == ([2, 1, 0, -1, 3], 4)


def test_of_a_model_s_predictions_only_the_corrections_teach(read):
    header, own = "path,label,confidence,runner_up", "a/1.jpg,mug,0.9,bike"
    with pytest.warns(UserWarning, match="a model's own answers"):
        given = read(f"{header}\n{own}\nb/2.jpg,none of these,0.3,mug\n4.jpg,mug,0.3,mug")
    assert given.taught.tolist() == [-1, -1, OF_NO_CLASS, -1, 1]
    with pytest.raises(InputError, match="must not teach it"):
        read(f"{header}\n{own}")
