"""The ranges of numeric config keys that several families share."""

from typing import Annotated

from pydantic import Field

BatchSize = Annotated[int, Field(gt=0, le=2**24)]
Steps = Annotated[int, Field(gt=0, lt=2**31)]
StepsOrZero = Annotated[int, Field(ge=0, lt=2**31)]
Rate = Annotated[float, Field(gt=0, le=1e6)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
"""A factor on a part of the loss."""
Fraction = Annotated[float, Field(ge=0, lt=1)]
Channels = Annotated[int, Field(gt=0, le=4096)]
Width = Annotated[int, Field(gt=0, le=65536)]
"""The units of a dense layer."""
