"""Make documents from a clean text, and pollute them with near-copies and generated junk."""

import json
import random
import string
from pathlib import Path

MENU = [
    "Home",
    "About",
    "Contact",
    "Login",
    "Register",
    "Cart",
    "Privacy",
    "Terms",
    "Cookies",
    "Search",
    "Help",
    "Blog",
    "News",
    "Share",
    "Subscribe",
    "Next",
    "Previous",
    "Sitemap",
    "Careers",
    "Download",
]
SALES = [
    "buy",
    "cheap",
    "best",
    "free",
    "online",
    "now",
    "discount",
    "offer",
    "click",
    "here",
    "sale",
    "price",
    "deal",
    "win",
    "bonus",
    "casino",
    "top",
    "new",
    "order",
    "today",
    "your",
    "the",
    "and",
    "for",
    "with",
    "you",
]


def documents_of(text: str, characters: int) -> list[str]:
    """Runs of whole lines, each about so long."""
    documents, lines, size = [], [], 0
    for line in text.splitlines(keepends=True):
        lines.append(line)
        if (size := size + len(line)) >= characters:
            documents.append("".join(lines))
            lines, size = [], 0
    return list(dict.fromkeys(documents))


def edited(text: str, share: float, rng: random.Random) -> str:
    """That share of the characters, at random places, is replaced, dropped or added to."""
    characters = list(text)
    for place in rng.sample(range(len(text)), max(round(share * len(text)), 1)):
        other = rng.choice(text.replace(text[place], ""))
        characters[place] = rng.choice([other, "", text[place] + other])
    return "".join(characters)


def junk_line(kind: str, words: list[str], rng: random.Random) -> str:
    number = rng.randrange
    if kind == "noise":
        return "".join(rng.choices(string.printable[:95] + " " * 10, k=70))
    if kind == "log":
        level, path = rng.choice(["INFO", "WARN", "ERROR"]), rng.choice(MENU).lower()
        when = f"2024-{number(1, 13):02}-{number(1, 29):02} {number(24):02}:{number(60):02}"
        return f"{when} {level} GET /{path}/{number(10**5)} {number(200, 505)} {number(999)}ms"
    if kind == "menu":
        return " | ".join(rng.sample(MENU, 6))
    if kind == "spam":
        return " ".join(rng.choices(SALES, k=12)) + "!!!"
    return " ".join(rng.choices(words, k=number(5, 11)))  # the clean text's own words, shuffled


JUNK = ("noise", "log", "menu", "spam", "shuffled")


def junk(kind: str, characters: int, words: list[str], rng: random.Random) -> str:
    text = ""
    while len(text) < characters:
        text += junk_line(kind, words, rng) + "\n"
    return text


def write_documents(path: Path, documents: list[str]) -> Path:
    rows = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents)
    path.write_text("".join(rows), encoding="utf-8")
    return path
