"""A result in a notebook: as the output of a cell, and as a data frame."""

import io
import re
from typing import TYPE_CHECKING

from ridgeline.errors import Error

if TYPE_CHECKING:
    import pandas

# The page's own style would restyle the whole notebook.
_STYLE = (
    "<style>.ridgeline{max-height:45em;overflow:auto} .ridgeline .wide{overflow-x:auto}"
    " .ridgeline svg{display:block;width:100%;max-width:860px;height:auto}"
    " .ridgeline figure{margin:0} .ridgeline td:not(.n),.ridgeline th:not(.n){text-align:left}"
    " .ridgeline .n{text-align:right;white-space:nowrap}</style>"
)
# These stay text where every value is a number, as the names of a model's nodes may be.
_NAMES = ("name", "model", "device", "fragment_id")


def cell_output(page: str) -> str:
    """The page's text, tables and charts. Users' text in it is escaped, so it holds no tag."""
    body = page.partition("</style>")[2].partition("<script>")[0]
    # The graph is drawn by a script, which a notebook does not run.
    body = re.sub(r"<h2>Graph</h2>.*?</script></div>", "", body, flags=re.DOTALL)
    body = re.sub(r"<button>.*?</button>", "", body)
    body = re.sub(r"<(/?)h([12])>", lambda tag: f"<{tag[1]}h{int(tag[2]) + 2}>", body)
    # Those classes keep a notebook from reading two prices in dollars as a formula.
    return f'{_STYLE}<div class="ridgeline tex2jax_ignore mathjax_ignore">{body}</div>'


def data_frame(csv: str) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError as missing:
        raise Error("to_pandas needs pandas", "install it with 'pip install pandas'") from missing
    frame = pandas.read_csv(
        io.StringIO(re.sub(r"\nTotal,,.*\n\Z", "\n", csv)),  # A sum would count that row twice.
        dtype=dict.fromkeys(_NAMES, str),
        keep_default_na=False,
        na_values=[""],
    )
    # The quote that keeps a spreadsheet from running a text is no part of it.
    return frame.replace(r"^'([=+\-@])", r"\1", regex=True)
