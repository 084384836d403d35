"""Builds a one-page PDF, with one piece of text drawn under the given operators."""

from io import BytesIO

from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, FloatObject, NameObject, StreamObject


def dictionary(**entries):
    values = {key: NameObject(value) if isinstance(value, str) else value for key, value in entries.items()}
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})


def pdf(settings="", text="quince", password=None, drawing=None):
    writer, stream = PdfWriter(), StreamObject()
    page = writer.add_blank_page(600, 800)
    page[NameObject("/Resources")] = dictionary(
        Font=dictionary(F=dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")),
        ExtGState=dictionary(Clear=dictionary(ca=FloatObject(0))),
    )
    usual = f"q {settings} BT 50 700 Td ({text}) Tj ET Q BT 50 600 Td (Low tide) Tj ET"
    stream.set_data(f"/F 12 Tf {usual if drawing is None else drawing}".encode())
    page.replace_contents(stream)
    writer.add_metadata({"/Title": "Tides"})
    if password:
        writer.encrypt(password)
    writer.write(output := BytesIO())
    return output.getvalue()
