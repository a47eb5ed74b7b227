"""Read what is said in subtitles, without the timing."""

import html
import re
from itertools import groupby

from mlxgpt.data.documents.document import Document
from mlxgpt.data.libraries import library, parsing


def read_subtitles(markup: str, name: str) -> list[Document]:
    with parsing(name):
        events = library("pysubs2", name).SSAFile.from_string(markup).get_text_events()
        lines = (line.strip() for event in events for line in event.plaintext.split("\n"))
        return [Document("\n".join(filter(None, lines)))]


def read_webvtt(markup: str, name: str) -> list[Document]:
    """Automatic captions show each line again in the next cue, so repeats are left out."""
    with parsing(name):
        # They also hold lines of one space, which would end a cue too soon.
        cues = library("webvtt", name).from_string(re.sub(r"(?<=\n)[ \t]+\n", "", markup))
        lines = (line.strip() for cue in cues for line in html.unescape(cue.text).split("\n"))
        return [Document("\n".join(line for line, _ in groupby(filter(None, lines))))]
