"""What labelling tools write, as a source and as a file of labels."""

import json
import shutil
import tracemalloc
from pathlib import Path

import openpyxl
import pytest

from keras_uda.data import load
from keras_uda.data.classes import row_names
from keras_uda.errors import InputError
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.task import read_task
from tests.support import write_images

NAMES = {"a b.png": "cat", "c.png": "dog", "d.png": None}
LOCAL = "/data/local-files/?d=data/{}"


def lines(header, line):
    return "\n".join([header, *(line(path, name or "") for path, name in NAMES.items())]).strip()


def task(path, name):
    """Label Studio puts a random start before an upload's name, and Django replaces its spaces."""
    choice = {"from_name": "animal", "type": "choices", "value": {"choices": [name]}}
    remark = {"from_name": "note", "type": "textarea", "value": {"text": ["blurred"]}}
    done = [{"completed_by": 1, "result": [choice, remark]}] if name else []
    place = f"/data/upload/3/0a1b2c3d-{path.replace(' ', '_')}"
    return {"data": {"image": place}, "annotations": done}


def of_roboflow(path):
    return f"{path.replace(' ', '-').replace('.', '_')}.rf.{'8e' * 16}.jpg"


def vertex(path, name):
    label = {"classificationAnnotation": {"displayName": name}} if name else {}
    return json.dumps({"imageGcsUri": f"gs://bucket/set/{path}", **label})


def tagged(path, name):
    return f'<image name="{path}">' + f'<tag label="{name}"/>' * bool(name) + "</image>"


EXPORTS = {
    "studio.csv": lines(
        "annotation_id,annotator,animal,created_at,id,image,lead_time",
        lambda path, name: f"7,1,{name},2024-01-01,9,{LOCAL.format(path.replace(' ', '%20'))},2.5",
    ),
    "studio.json": json.dumps([task(*each) for each in NAMES.items()]),
    "studio-min.json": json.dumps(
        [{"image": LOCAL.format(p), "choice": n} for p, n in NAMES.items()]
    ),
    "annotations.xml": lines("<annotations>", tagged) + "</annotations>",
    "labels.json": json.dumps({"classes": ["dog", "cat"], "labels": {"a b": 1, "c": 0, "d": None}}),
    "capitals.csv": lines("path,label", lambda path, name: f"DATA/{path.upper()},{name}"),
    "timelapse.csv": lines(
        "RootFolder,File,RelativePath,Label", lambda path, name: f"survey,{path},data,{name}"
    ),
    "fiftyone.csv": lines("filepath,ground_truth", lambda path, name: f"{path},{name}"),
    "_classes.csv": lines(
        "filename, Unlabeled, cat, dog",
        lambda path, name: ", ".join(
            [of_roboflow(path), *(str(int(name == n)) for n in ("", "cat", "dog"))]
        ),
    ),
    "vertex.jsonl": lines("", vertex),
    "vertex.csv": lines("", lambda path, name: f"training,gs://bucket/{path},{name}".strip(",")),
}


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images("source", {"cat": (200, 0, 1), "dog": (0, 0, 202)}, 2)
    for file, name in zip(
        sorted(write_images(Path("data"), {"": (9, 9, 9)}, 3).iterdir()), NAMES, strict=True
    ):
        file.rename(file.with_name(name))


def task_of(**options):
    return read_task(configure_adapt(**{"source": "source", "target": "data"} | options))


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_a_source_and_a_file_of_labels(name):
    Path(name).write_text(EXPORTS[name])
    with pytest.warns(UserWarning, match="1 of the source's images have no label"):
        source = task_of(source=name).source
    assert [Path(path).name for path in source.paths] == list(NAMES)[:2]
    assert row_names(source) == ["cat", "dog"]
    assert task_of(labels=name).labels.taught.tolist() == [0, 1, -1]


def test_a_workbook_is_read_as_its_one_sheet_of_images():
    book = openpyxl.Workbook()
    book.active.append(["How we graded"])
    sheet = book.create_sheet("Line 2")
    for row in (["Week 3"], [], ["Image", "Grade"], ["a b.png", 1.0], ["c.png", 2], ["d.png"], [1]):
        sheet.append(row)
    sheet.merge_cells("B5:B6")
    sheet["A7"].number_format = "000"
    shutil.copy("data/c.png", "data/001.png")
    book.save("grades.xlsx")
    with pytest.warns(UserWarning, match="from the column 'Grade'"):
        assert row_names(load("grades.xlsx")) == ["1", "2", "2", None]
        assert load("grades.xlsx").paths[-1].endswith("001.png")
    sheet["B7"] = "=B4"
    book.save("grades.xlsx")
    with pytest.raises(InputError, match="B7 has no value"):
        load("grades.xlsx")
    sheet["B7"] = 1
    book.copy_worksheet(sheet)
    book.save("grades.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        load("grades.xlsx")
    Path("grades.xlsx").write_text("path,label")
    with pytest.raises(InputError, match="no workbook"):
        load("grades.xlsx")


def test_label_studio_s_second_question_is_a_column_and_its_annotators_may_differ():
    tasks = [task("c.png", "dog"), task("d.png", "cat")]
    sharp = {"from_name": "quality", "type": "choices", "value": {"choices": ["sharp"]}}
    tasks[0]["annotations"][0]["result"].append(sharp)
    tasks[1]["annotations"] += [task("d.png", "dog")["annotations"][0] | {"completed_by": 2}]
    Path("export.json").write_text(json.dumps(tasks))
    with pytest.warns(UserWarning, match=r"could hold the class \(animal, quality\)"):
        assert load("export.json").labels is None
    with pytest.warns(UserWarning, match="People disagree on 1"):
        found = task_of(labels="export.json", label_column="animal")
    assert found.labels.taught.tolist() == [-1, 1, -1]


NAMESAKES = {
    "uploads.json": json.dumps(
        [
            task("x", name) | {"data": {"image": f"/data/upload/3/{start * 8}-9_0.png"}}
            for start, name in (("a", "cat"), ("b", "dog"))
        ]
    ),
    "annotations.xml": '<a><image name="9_0.png" subset="north"><tag label="cat"/></image>'
    '<image name="9_0.png" subset="south"><tag label="dog"/></image></a>',
    "labels.json": json.dumps({"labels": {"north/9_0": "cat", "south/9_0": "dog"}}),
    "cameras.csv": "File,RelativePath,Species\n9_0.png,north,cat\n9_0.png,south,dog\n",
}


@pytest.mark.parametrize("name", NAMESAKES)
def test_images_of_one_name_are_told_apart_or_the_doubt_is_named(name):
    write_images("images", {"north": (9, 0, 0), "south": (0, 0, 9)}, 1)
    Path(name).write_text(NAMESAKES[name])
    if name != "uploads.json":
        assert [Path(path).parent.name for path in load(name).paths] == ["north", "south"]
        assert task_of(target="images", labels=name).labels.taught.tolist() == [0, 1]
        return
    with pytest.raises(InputError, match="could be"):  # An upload keeps no folder.
        task_of(target="images", labels=name)
    for start, folder in (("a", "north"), ("b", "south")):
        Path(f"images/{folder}/9_0.png").rename(f"images/{start * 8}-9_0.png")
    assert [Path(path).name[0] for path in load(name).paths] == ["a", "b"]


def test_no_namesake_stands_in_for_a_missing_or_a_renamed_file():
    write_images("data", {"3": (9, 9, 9)}, 1)
    Path("data/3/27_0.png").rename("data/3/c.png")
    Path("m.csv").write_text("File,RelativePath,label\nc.png,3,cat\nd.png,3,dog\n")
    with pytest.warns(UserWarning, match="1 of the 2 images"):
        load("m.csv")
    Path("m.json").write_text(json.dumps([task("c.png", "cat")]))
    with pytest.raises(InputError, match="could be"):
        task_of(labels="m.json")
    shutil.copy("data/c.png", "data/a_b.png")
    Path("m.json").write_text(json.dumps([task("a b.png", "cat")]))
    with pytest.raises(InputError, match="several files"):
        load("m.json")


@pytest.mark.parametrize("text", ["File,RelativePath\nc.png,data", "file,folder,kind\nc.png,data,"])
def test_a_column_of_folders_is_no_stand_in_for_missing_classes(text):
    Path("m.csv").write_text(text)
    assert load("m.csv").labels is None


def test_a_class_may_consist_of_other_classes_words():
    Path("m.csv").write_text("path,label\na b.png,cherry\nc.png,tomato\nd.png,cherry tomato\n")
    with pytest.warns(UserWarning, match="is read as one class"):
        assert load("m.csv").num_classes == 3


def test_a_named_column_applies_to_the_file_that_has_it():
    Path("named.csv").write_text("image,who,kind\ndata/c.png,Kim,dog\n")
    Path("usual.csv").write_text("path,label\ndata/d.png,cat\n")
    found = task_of(labels="named.csv,usual.csv", label_column="kind")
    assert found.labels.taught.tolist() == [-1, 1, 0]


@pytest.mark.parametrize(
    "cell",
    [
        '"{""choices"": [""cat"", ""dog""]}"',
        "\"['cat', 'dog']\"",
        "cat|dog",
        "owl|bat",
        "cat and dog",
        "1 2 " * 99,
    ],
)
def test_a_cell_that_is_not_one_class_is_refused(cell):
    Path("m.csv").write_text(f"path,label\na b.png,cat\nc.png,dog\nd.png,{cell}\n")
    with pytest.raises(InputError, match=r"line 4.*not the name of one class"):
        load("m.csv")


def test_boxes_and_several_tags_are_refused_with_the_cure():
    boxes = {"data": {"image": "c.png"}, "annotations": [{"result": [{"value": {"x": 1}}]}]}
    for name, text, message in [
        ("boxes.json", json.dumps([boxes]), "Export image classification"),
        ("coco.json", '{"images": [], "annotations": []}', "COCO"),
        (
            "two.xml",
            '<a><image name="c.png"><tag label="a"/><tag label="b"/></image></a>',
            "Keep one",
        ),
    ]:
        Path(name).write_text(text)
        with pytest.raises(InputError, match=message):
            load(name)


def test_a_long_cell_beside_the_class_does_no_harm():
    Path("m.csv").write_text(
        f"ImageId,ClassId,EncodedPixels\nc.png,1,5 2\nd.png,3,{'123 4 ' * 30_000}"
    )
    assert load("m.csv").class_names == ("1", "3")


def test_labels_of_one_and_minus_one_name_the_cause():
    Path("m.csv").write_text("path,label\nc.png,1\nd.png,-1\n")
    with pytest.warns(UserWarning), pytest.raises(InputError, match="-1, means none"):
        task_of(source="m.csv")


@pytest.mark.parametrize("folder", ["no_label", "_unlabeled"])
def test_a_folder_of_unlabelled_images_is_no_class(folder):
    write_images("source", {folder: (9, 99, 9)})
    with pytest.warns(UserWarning, match="4 of the source's images have no label"):
        found = task_of()
    assert (found.class_names, len(found.source)) == (("cat", "dog"), 4)


@pytest.mark.parametrize("place", ["cat/images/{}_mask.png", "cat/masks/{}.png"])
def test_masks_are_left_out_and_a_class_called_mask_is_not(place):
    write_images("set", {"cat/images": (9, 9, 9), "mask": (9, 9, 9)}, 2)
    for file in Path("set/cat/images").glob("*_?.png"):
        (mask := Path("set", place.format(file.stem))).parent.mkdir(exist_ok=True)
        mask.write_bytes(file.read_bytes())
    with pytest.warns(UserWarning, match="masks of others"):
        assert row_names(load("set")) == ["cat", "cat", "mask", "mask"]


@pytest.mark.parametrize(("name", "message"), [("film.mp4", "ffmpeg"), ("film.bin", "not text")])
def test_a_video_is_refused_unread(name, message):
    with Path(name).open("wb") as file:
        file.write(b"\0\0\0\x18ftypmp42")
        file.truncate(20 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            load(name)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
