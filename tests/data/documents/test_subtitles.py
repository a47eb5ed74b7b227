"""Subtitles give what is said."""

import needs
import pytest

SUBTITLES = {
    "a.srt": "1\n00:00:01,000 --> 00:00:02,500\n<i>Hello</i>, \nyou & me\n\n"
    "2\n00:00:03,000 --> 00:00:04,000\n猫だ\n",
    "a.vtt": "WEBVTT\nKind: captions\n\nNOTE a remark\n\nfirst\n00:01.000 --> 00:02.500 align:start"
    "\n \n<v Host>Hello,\nyou<00:00:02.000><c> &amp;</c><00:00:02.200><c> me</c>\n\n"
    "00:03.000 --> 00:04.000\nyou &amp; me\n猫だ\n",
    "a.ass": "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"
    "Dialogue: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\\i1}Hello{\\i0},\\Nyou & me\n"
    "Comment: 0,0:00:02.00,0:00:03.00,Default,,0,0,0,,a remark\n"
    "Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,猫だ\n",
}


@pytest.mark.parametrize("name", SUBTITLES)
def test_subtitles(text_of, name):
    needs.module("webvtt" if "vtt" in name else "pysubs2")
    assert text_of(name, SUBTITLES[name]) == "Hello,\nyou & me\n猫だ"
