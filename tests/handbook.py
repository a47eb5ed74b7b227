"""A made-up handbook with a chapter in each of five formats, and questions about it."""

import io
import zipfile
from html import escape

import needs
import pytest
from written import write

# Each chapter has a title, and sections with a heading and a paragraph.
CHAPTERS = {
    "office.md": (
        "The office",
        {
            "Opening hours": "The building opens at 7:30 on weekdays. It is closed on Sundays. "
            "After 8 in the evening you need a badge to get in.",
            "Visitors": "Visitors sign in at the front desk and wear a yellow lanyard. "
            "They may not be left alone in the workshop.",
            "Parking": "Staff park in the yard behind the bakery. A permit costs 35 euros a month. "
            "Two places by the gate are kept for deliveries.",
            "Network": "The wifi network is called Tanager. Its password is plum-kettle-9.",
        },
    ),
    "leave.txt": (
        "Time off",
        {
            "Holidays": "Every employee has 27 days of paid holiday a year. Up to five unused days "
            "can be carried over. Requests go to your team lead three weeks ahead.",
            "Sickness": "If you are sick, phone the front desk before 9:15. "
            "A doctor's note is needed from the fourth day.",
            "New parents": "Parental leave lasts 18 weeks at full pay. It can be split in two.",
            "Working from home": "You may work from home on Tuesdays and Fridays. "
            "Keep your calendar up to date when you do.",
        },
    ),
    "money.html": (
        "Pay and expenses",
        {
            "Salary": "Salaries are paid on the 24th of each month. Payslips are in the portal.",
            "Travel": "Train tickets are booked through Railnest. A hotel may cost up to 140 euros "
            "a night. Meals on a trip are covered up to 45 euros a day.",
            "Claims": "Expense claims must be handed in within 60 days. Attach a photo of each "
            "receipt. The finance team approves them on Thursdays.",
            "Training": "Each person has a training budget of 900 euros a year. Books count too.",
        },
    ),
    "equipment.docx": (
        "Equipment",
        {
            "Laptops": "Laptops are replaced every four years. Report a lost laptop to the "
            "security team on extension 5120.",
            "Printing": "The colour printer stands in room 214. Toner is in the grey cupboard.",
            "Passwords": "A password must have at least 14 characters. Never send one by mail.",
            "The van": "The keys of the van hang in the post room. Fill the tank after a trip.",
        },
    ),
    "safety.pdf": (
        "Safety",
        {
            "Fire": "When the fire alarm rings, leave by the nearest stairs and meet at the old "
            "fountain. The alarm is tested every Wednesday at noon.",
            "First aid": "The first aid kit is under the kitchen sink. Write every injury in the "
            "red book.",
            "The workshop": "Wear goggles and ear plugs in the workshop. Only trained staff may "
            "use the band saw.",
            "Waste": "Old batteries go in the blue bin in the basement. Glass goes outside.",
        },
    ),
}
QUESTIONS = [
    ("What time does the building open?", "7:30", "office.md"),
    ("What do visitors have to wear?", "yellow lanyard", "office.md"),
    ("How much is a parking permit?", "35 euros", "office.md"),
    ("What is the wifi password?", "plum-kettle-9", "office.md"),
    ("How many days of holiday do I get?", "27", "leave.txt"),
    ("When do I need a doctor's note?", "fourth day", "leave.txt"),
    ("How long is parental leave?", "18 weeks", "leave.txt"),
    ("On which days can I work from home?", "Tuesdays and Fridays", "leave.txt"),
    ("When is my salary paid?", "24th", "money.html"),
    ("How much can I spend on a hotel?", "140 euros", "money.html"),
    ("What is the deadline for expense claims?", "60 days", "money.html"),
    ("How big is the training budget?", "900 euros", "money.html"),
    ("How often are laptops replaced?", "four years", "equipment.docx"),
    ("Where is the colour printer?", "room 214", "equipment.docx"),
    ("How many characters does a password need?", "14", "equipment.docx"),
    ("Where are the keys for the van?", "post room", "equipment.docx"),
    ("Where do we meet if there is a fire?", "old fountain", "safety.pdf"),
    ("Where is the first aid kit?", "kitchen sink", "safety.pdf"),
    ("When is the fire alarm tested?", "Wednesday", "safety.pdf"),
    ("What do I do with old batteries?", "blue bin", "safety.pdf"),
]
ROWS = [dict(question=question, answer=answer, file=file) for question, answer, file in QUESTIONS]


def blocks_of(title, sections):
    return [title, *(text for section in sections.items() for text in section)]


def as_markdown(title, sections):
    return f"# {title}\n" + "".join(f"\n## {name}\n{text}\n" for name, text in sections.items())


def as_text(title, sections):
    return "\n\n".join(blocks_of(title, sections)) + "\n"


def as_html(title, sections):
    body = "".join(f"<h2>{name}</h2><p>{escape(text)}</p>" for name, text in sections.items())
    return f"<!doctype html><html><body><h1>{title}</h1>{body}</body></html>"


def as_docx(title, sections):
    body = "".join(f"<p><r><t>{escape(text)}</t></r></p>" for text in blocks_of(title, sections))
    main = '<Relationships><Relationship Type="x/officeDocument" Target="d.xml"/></Relationships>'
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("_rels/.rels", main)
        archive.writestr("d.xml", f"<document><body>{body}</body></document>")
    return content.getvalue()


def as_pdf(title, sections):
    """Two sections on each page."""
    pdf = needs.module("fpdf").FPDF()
    pdf.set_font("helvetica")
    for number, text in enumerate(blocks_of(title, sections)):
        if number in (0, 5):
            pdf.add_page()
        pdf.multi_cell(0, 8, text, new_x="LMARGIN")
    return bytes(pdf.output())


WRITERS = dict(md=as_markdown, txt=as_text, html=as_html, docx=as_docx, pdf=as_pdf)


def write_handbook(folder, formats=tuple(WRITERS)):
    for name, chapter in CHAPTERS.items():
        if (suffix := name.partition(".")[2]) in formats:
            if suffix in ("html", "pdf"):
                needs.module({"html": "trafilatura", "pdf": "pypdfium2"}[suffix])
            write(folder / name, WRITERS[suffix](*chapter))
    return folder


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """The folder of the indexes that this test makes. Compiled kernels stay where they are."""
    monkeypatch.setattr("mlxgpt.retrieval.index.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "notes"
