"""Models behind an API, called through litellm."""

from lmact.models.api.model import ApiModel
from lmact.models.api.settings import Limits
from lmact.prices.settings import Prices

__all__ = ["ApiModel", "Limits", "Prices"]
