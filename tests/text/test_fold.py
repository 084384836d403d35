import pytest

from exitgate.text import fold
from exitgate.text.fold import CharacterTable, fold_words


def folded(text):
    return CharacterTable(fold_words).apply(text).lower()


@pytest.mark.parametrize(
    "text",
    [
        "HÔTEL",
        "Ho\u0302tel",
        "ｈｏｔｅｌ",
        "𝐡𝐨𝐭𝐞𝐥",
        "ʜᴏᴛᴇʟ",
        "🅷🅾🆃🅴🅻",
        "НОТЕL",
        "ΗΟΤΕL",
        "ᎻOᎢᎬᏞ",
        "ħøteł",
        "ho\u200d\u00adtel",
    ],
)
def test_disguises_fold_away(text):
    assert folded(text) == "hotel"


@pytest.mark.parametrize(
    ("one", "other"),
    [("STRASSE", "Straße"), ("ГОСТИНИЦА", "гостиница"), ("ﾎﾃﾙ", "ホテル"), ("İz", "ız"), ("٤٢", "42")],
)
def test_equal_spellings(one, other):
    assert folded(one) == folded(other)


def test_indic_vowels_are_not_accents():
    assert folded("कुल") != folded("कल")


def test_symbols_and_unspaced_scripts_part_words():
    assert folded("a•b™酒店c").split() == ["a", "b", "酒", "店", "c"]


def test_the_table_stays_bounded(monkeypatch):
    monkeypatch.setattr(fold, "_TABLE_SIZE", 10)
    table = CharacterTable(str.upper)
    assert table.apply("абвгдежзиклмнопрст") == "АБВГДЕЖЗИКЛМНОПРСТ"
    assert len(table) <= 10
