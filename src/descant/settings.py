"""The base of all typed settings, which otherwise live beside the code they steer."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """One section of a recipe: immutable, and strict about unknown keys.

    A validator refuses a bad combination by raising ValueError; the recipe loader adds the field's full name.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
