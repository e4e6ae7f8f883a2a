"""What a search matches, and what it shows of a match."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waybill.content.words import SEPARATOR, Query, excerpt, fold, searchable
from waybill.domain.content import Content, Field, File, Message
from waybill.errors import SettingsError


def form(*values):
    return Content(fields=tuple(Field("message", value) for value in values))


def found(typed, *contents):
    return Query(typed).matches(b"".join(searchable(content) + SEPARATOR for content in contents))


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("José Müller", "jose MULLER"),
        ("Jose Muller", "JOSÉ müller"),
        ("Jose\u0301", "josé"),
        ("Hauptstraße 4", "HAUPTSTRASSE"),
        ("Łukasz Sørensen, Đặng", "lukasz sorensen dang"),
        ("Işık İnönü", "isik inonu"),
        ("Η βρύση στάζει, ΟΔΟΣ", "ΒΡΥΣΗ οδος"),
        ("Кран течёт", "ТЕЧЕТ кран"),
        ("厨房的水龙头一直在漏水", "水龙头"),
        ("我是李先生", "李"),
        ("ｱﾊﾟｰﾄ４Ｂ", "アパート 4b"),
        ("수도꼭지가 샙니다", "수도꼭지"),
        ("الصُّنبُور يسرب", "الصنبور"),
        ("שָׁלוֹם", "שלום"),
        ("नल टपक रहा है", "टपक"),
        ("O’Brien", "o'brien"),
        ("St. Mary’s House", "st marys"),
        ("Sean OBrien", "o'brien"),
        ("07700 900-123", "07700900123"),
        ("07700900123", "(07700) 900 123"),
        ("+44 7700 900123", "07700 900123"),
        ("٠٧٧٠٠٩٠٠١٢٣", "07700900123"),
        ("Flat 4B, Maple Court", "maple 4b"),
        ("ann\u200b@example.org", "Ann@Example.org"),
    ],
)
def test_it_is_found_however_either_side_spelt_it(written, typed):
    assert found(typed, form("a dripping tap"), form(written), form("")) == {1}


@pytest.mark.parametrize("typed", ["100%", "a_b", "C:\\new", '"quoted"', "<b>", ".*", "'; --"])
def test_quotes_wildcards_and_markup_are_only_text(typed):
    assert found(typed, form("1000 axb C: new quoted b"), form(f"see {typed} here")) == {1}


def test_every_word_must_be_in_one_form_but_not_in_one_field():
    assert found("ann tap", form("Ann"), form("tap"), form("tap", "Ann"), form("Ann\0tap")) == {2, 3}


def test_a_fields_name_is_not_searched_and_a_files_name_is():
    with_file = Content(files=(File("ceiling.jpg", "", 1, ""),))
    assert (found("message", form("hello")), found("ceiling", with_file)) == (set(), {0})


def test_a_programs_email_is_found_by_any_recipient_and_by_its_words():
    message = Message(sender="app@example.com", to=("a@x.org",), bcc=("hidden@x.org",), text="Your invoice")
    content = Content(subject="March", message=message)
    assert [found(typed, content) for typed in ("hidden@x.org", "march invoice")] == [{0}, {0}]


@pytest.mark.parametrize("typed", ["", "  ", "a", "é", "%", "a b", "\u200b\u200b", "\udcff\udcff"])
def test_a_search_that_is_too_short_says_what_it_needs(typed):
    with pytest.raises(SettingsError, match="at least two letters"):
        Query(typed)


def test_a_search_that_is_too_long_is_refused():
    with pytest.raises(SettingsError, match="300 characters at most"):
        Query("word " * 100_000)


def test_an_excerpt_marks_the_words_as_they_were_written():
    content = form("Zoë Straße", "x" * 200 + " the TAP drips " + "y" * 200, "+44 7700 900123")
    pieces = excerpt(content, "zoe strasse tap 07700900123")
    assert [text for text, is_match in pieces if is_match] == ["Zoë", "Straße", "TAP", "700 900123"]
    assert len("".join(text for text, _ in pieces)) < 150


def test_an_excerpt_marks_a_word_that_was_typed_without_its_apostrophe():
    assert excerpt(form("Sean O’Brien"), "obrien") == [("Sean ", False), ("O’Brien", True)]


def test_a_match_on_the_reference_shows_how_the_message_begins():
    assert excerpt(form("Ann", "The tap drips."), "7K3M") == [("The tap drips.", False)]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.text("abÉé \0", max_size=8), max_size=8),
    st.lists(st.text("abe", min_size=2, max_size=3), min_size=1, max_size=3),
)
def test_scanning_all_the_texts_at_once_agrees_with_looking_in_each(texts, words):
    expected = {n for n, text in enumerate(texts) if all(word in fold(text) for word in words)}
    assert found(" ".join(words), *map(form, texts)) == expected


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text("ab' \t\r\n", max_size=20))
def test_each_word_with_an_apostrophe_is_kept_again_without_it(text):
    bare = [word.replace("'", "") for word in text.split() if "'" in word]
    assert searchable(form(text)).split() == [word.encode() for word in text.split() + bare if word]
