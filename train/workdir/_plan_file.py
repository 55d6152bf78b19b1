"""`plan.json`, which holds the library's `Plan` so that a resumed run gets the same programs."""

import json
from typing import Any

from snugfit import Plan
from train.common._formats import Format

_SPREADS = {"none": 0, "data": 0, "optimizer": 1, "weights": 2, "layers": 3}
_OPTIMIZER_ON_HOST = 2


def _keep_only_the_layout(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 named levers that no longer exist. A function with no graph is planned anew."""
    layout = dict(stored.get("layout", {}))
    recipe = {
        "spread": _SPREADS[layout.get("sharding", "none")],
        "offload": _OPTIMIZER_ON_HOST if layout.get("offload_optimizer") else 0,
    }
    function = {"graph": "", "recipe": recipe, "alternative": 0, "levers": []}
    return {"plan": {"format_version": 1, "functions": {"layout": function}}}


PLAN_FORMAT = Format(_keep_only_the_layout)


def plan_to_json(plan: Plan) -> dict[str, Any]:
    return PLAN_FORMAT.stamped({"plan": json.loads(plan.to_json())})


def plan_from(migrated: dict[str, Any]) -> Plan:
    """Raises ValueError if it holds no plan."""
    return Plan.from_json(json.dumps(migrated.get("plan")))
