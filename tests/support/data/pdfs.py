"""Build PDF files from drawing operators, for what a typesetter does not write."""

import io

from PIL import Image, ImageDraw, ImageFont

PICTURE = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID ee> EI Q "


def text_at(x, y, text, state=""):
    return f"q BT /F1 10 Tf {state} {x} {y} Td <{text.encode('cp1252').hex()}> Tj ET Q "


def drawn_pdf(*pages, annotations=(), form="", glyphs=None, page_keys=""):
    """`annotations` go on the first page. `glyphs` maps Latin letters to the text they mean."""
    first = 5 + len(annotations)
    notes = " ".join(f"{5 + n} 0 R" for n in range(len(annotations)))
    fields = " ".join(f"{5 + n} 0 R" for n, note in enumerate(annotations) if "/FT" in note)
    kids = " ".join(f"{first + 2 * n} 0 R" for n in range(len(pages)))
    meanings = [
        f"<{ord(k):02x}> <{v.encode('utf-16-be').hex()}>" for k, v in (glyphs or {}).items()
    ]
    objects = [
        "<< /Type /Catalog /Pages 2 0 R "
        + (f"/AcroForm << /Fields [{fields}] {form} >> >>" if fields or form else ">>"),
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding "
        + ("/ToUnicode 4 0 R >>" if glyphs else ">>"),
        _stream(f"{len(meanings)} beginbfchar {' '.join(meanings)} endbfchar"),
        *(f"<< /Type /Annot {note} >>" for note in annotations),
    ]
    for index, content in enumerate(pages):
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {page_keys} "
            f"/Annots [{'' if index else notes}] "
            f"/Resources << /Font << /F1 3 0 R >> >> /Contents {len(objects) + 2} 0 R >>"
        )
        objects.append(_stream(content))
    body = "".join(f"{n} 0 obj\n{source}\nendobj\n" for n, source in enumerate(objects, 1))
    # PDFium rebuilds the missing table of offsets.
    return f"%PDF-1.7\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n".encode()


def scanned_page(*phrases):
    """Return the operators that show a picture of each `(x, y, text)`, measured from the top."""
    image = Image.new("L", (1224, 1584), 255)
    for x, y, text in phrases:
        ImageDraw.Draw(image).text((2 * x, 2 * y), text, font=ImageFont.load_default(24))
    image.save(saved := io.BytesIO(), "JPEG")
    return (
        "q 612 0 0 792 0 0 cm BI /W 1224 /H 1584 /BPC 8 /CS /G /F [/AHx /DCT] "
        f"ID {saved.getvalue().hex()}> EI Q "
    )


def _stream(content):
    return f"<< /Length {len(content)} >>\nstream\n{content}\nendstream"
