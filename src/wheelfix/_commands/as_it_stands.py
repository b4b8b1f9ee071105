"""Resolve a wheel as its users get it, with no library from the build machine."""

from wheelfix._loader.host import Host
from wheelfix._model.options import Options
from wheelfix._provenance.environment import Distributions
from wheelfix._provenance.history import History
from wheelfix._stages.resolve.policy import InstalledPolicy
from wheelfix._stages.resolve.resolver import Resolver
from wheelfix._stages.resolve.sharing import Sharing
from wheelfix._stages.resolve.target import Target
from wheelfix._wheel.wheel import Wheel


def installed_resolver(
    wheel: Wheel, target: Target, history: History, options: Options, distributions: Distributions, machine: Host
) -> Resolver:
    """Return a resolver for which a library is in the wheel, the system's, left out, shared or missing."""
    # What is installed here counts only where the user points at it.
    installed = distributions if options.python or options.provided_by else Distributions(list)
    # Nothing is vendored, so only the options that leave libraries out apply.
    left_out = Options(exclude=options.exclude, deny=options.deny, provided_by=options.provided_by)
    sharing = Sharing(wheel, target.arch, left_out, installed, machine)
    return Resolver(wheel, InstalledPolicy(target, left_out, history, sharing), search=None)
