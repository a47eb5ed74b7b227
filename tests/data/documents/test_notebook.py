"""A notebook gives its cells' text."""

import json

import pytest

from mlxgpt.data.libraries import UnusableFile


def test_outputs_are_left_out(text_of):
    assert text_of("notebook_with_plot.ipynb") == (
        "# Counts by the river\n\nThe otter lives by the marsh. The heron lives by the ridge.\n\n"
        "plot(counts)\n\nThe counts rise in spring."
    )


def test_the_older_format(text_of):
    cells = [{"source": ["Sum"]}, {"input": ["1 +\n", "2"]}]
    assert text_of("a.ipynb", json.dumps({"worksheets": [{"cells": cells}]})) == "Sum\n\n1 +\n2"


@pytest.mark.parametrize("content", ['{"cells": [', '{"rows": []}', "[]"])
def test_other_json_is_unusable(read, content):
    with pytest.raises(UnusableFile, match="damaged"):
        read("a.ipynb", content)
