"""An older format's document, rewritten as the current one's."""

from typing import Any


def migrate(content: Any, version: int) -> Any:
    if version < 2:
        fit = content["fit"]["fit"]
        del fit["tails"]
        fit["tail"] = fit["curves"]["fit.curves"]["latency"].get("latency.step", {}).get("tail")
    latency = content["fit"]["fit"]["curves"]["fit.curves"]["latency"]
    if step := latency.pop("latency.step", None):
        latency["latency.aft" if step.pop("ratio") == "time" else "latency.cox"] = step
    return content
