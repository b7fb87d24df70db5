import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.base.text import csv_cell, csv_header, file_name


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@x", "\t=1"])
def test_a_formula_gets_an_apostrophe(text):
    assert csv_cell(text) == "'" + text


@pytest.mark.parametrize("text", ["", "cat", "007", "NA", "a-b", "a,b", "猫"])
def test_other_cells_are_unchanged(text):
    assert csv_cell(text) == text


def test_no_class_takes_another_column_name():
    header = csv_header(["image", "labels"], ["cat", "image", "image (class)", "=x"])
    assert header == ["image", "labels", "cat", "image (class)", "image (class) (class)", "'=x"]


def test_file_names_are_readable():
    assert file_name("potted_plant-2") == "potted_plant-2"
    stems = [file_name(text).split("~")[0] for text in ["a/b", "<b>", "..", "Cat", "猫"]]
    assert stems == ["a_b", "b", "_", "Cat", "猫"]


def test_file_names_differ_on_a_disk_that_ignores_case_and_composition():
    texts = ["cat", "Cat", "a/b", "a_b", "a b", "é", "e\u0301", "x" * 300, "x" * 301, "", "."]
    texts += [file_name(text) for text in texts if file_name(text) != text]
    names = {unicodedata.normalize("NFD", file_name(text)).casefold() for text in texts}
    assert len(names) == len(texts)


@given(st.text(max_size=300) | st.sampled_from(["con", "nul", "com1", "..", "猫" * 200]))
def test_any_file_name_is_safe(text):
    name = file_name(text)
    assert 0 < len(name.encode()) <= 64
    assert not set(name) & set('/\\<>:"|?*. \0\n')
    assert name not in {"con", "nul", "com1"}
