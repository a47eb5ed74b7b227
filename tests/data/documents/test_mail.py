"""Mail gives its decoded bodies."""

from email.message import EmailMessage

import needs
import pytest

from mlxgpt.data.libraries import UnusableFile

START = b"From - Fri Mar  1 10:00:00 2024\n"


def test_each_mail_is_a_document_that_knows_its_line(read):
    mails = read("sent_mail.mbox")
    assert [mail.line for mail in mails[:3]] == [1, 18, 90]
    assert "The heron lives by the ridge. We’ll meet at the café afterwards," in mails[1].text
    assert all(mail.text.startswith("Dear ") and len(mail.text) < 200 for mail in mails)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r", b" \n"], ids=range(4))
def test_a_sentence_that_starts_with_from_starts_no_mail(read, line_end):
    body = b"From here we left at 10:30 today.\n>From there, home.\n\n"
    content = (START + b"Subject: a\n\n" + body) * 2
    mails = read("a.mbox", content.replace(b"\n", line_end))
    text = "From here we left at 10:30 today.\nFrom there, home."
    assert [(mail.text, mail.line) for mail in mails] == [(text, 1), (text, 7)]


def test_a_body_is_read_once_and_attachments_never(text_of):
    mail = EmailMessage()
    mail.set_content("猫だ", charset="iso-2022-jp")
    mail.add_alternative("<p>猫だ</p>", subtype="html")
    mail.add_attachment("attached", filename="a.txt")
    mail.add_attachment(bytes(300), maintype="image", subtype="png", disposition="inline")
    assert text_of("a.eml", bytes(mail)) == "猫だ"


def test_html_serves_where_there_is_no_plain_text(text_of):
    needs.module("lxml")
    mail = EmailMessage()
    mail.set_content(" ")
    mail.add_alternative("<style>p {}</style><p>Café<p>at ten", subtype="html", cte="base64")
    assert text_of("a.eml", bytes(mail)) == "Café\n\nat ten"


@pytest.mark.parametrize(
    ("stated", "actual", "text"),
    [("iso-8859-1", "cp1252", "It’s"), ("Shift_JIS", "cp932", "①猫"), ("us-ascii", "utf-8", "é")],
)
def test_encodings_as_mail_programs_name_them(text_of, stated, actual, text):
    content = f"Content-Type: text/plain; charset={stated}\n\n{text}".encode(actual)
    assert text_of("a.eml", content) == text


@pytest.mark.parametrize("charset", [b"utf-8", b"unknown-8bit"], ids=["wrong", "unknown"])
def test_a_mail_that_does_not_decode_is_a_warning_and_the_rest_are_read(read, charset):
    bad = START + b"Content-Type: text/plain; charset=" + charset + b"\n\ncaf\xe9\n\n"
    first, second = read("a.mbox", bad + START + b"Subject: a\n\nfine\n")
    assert not first.text and "a.mbox" in first.warning
    assert second.text == "fine" and not second.warning


def test_a_file_that_is_not_mail_is_unusable(read):
    with pytest.raises(UnusableFile, match="mail headers"):
        read("a.eml", b"Only a note.\n")
