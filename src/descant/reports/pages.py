"""The templates of the HTML pages, in which users' text stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from descant.messages import printable

MAX_ROWS = 200


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("descant.reports", ""),
        autoescape=True,
        undefined=StrictUndefined,
        # What a macro returns is markup already, and its values have been through here.
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template, globals={"max_rows": MAX_ROWS}).render(values)
