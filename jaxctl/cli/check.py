"""Check a hand-written plant."""

from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting
from jaxctl.core.user_code import import_class
from jaxctl.engine.checker import check
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.results.config import Flags
from jaxctl.results.description import build


class Config(Flags):
    plant: str = setting(help="FILE.py:Class, or module:Class")
    policy: str | None = setting(None, "a policy to try on it, named in the same way")


def main(config: Config) -> None:
    policy = config.policy and build(config.policy, "policy", import_class, Policy)
    findings = check(build(config.plant, "plant", import_class, Plant), policy=policy)
    print("\n".join(map(str, findings)) or "No mistakes found, and nothing known to be slow.")
    if errors := sum(finding.kind == "error" for finding in findings):
        raise InputError(f"{config.plant} has {errors} error{'s' * (errors > 1)}")
