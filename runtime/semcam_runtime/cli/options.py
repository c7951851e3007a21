"""The options that choose a sampler, for the subcommands that render."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from semcam_runtime import Sampler

Steps = Annotated[int | None, Option(help="The diffusion steps, from 1 to 1000. Default: 1.")]
Guidance = Annotated[float | None, Option(help="The guidance scale k, from 0 to 10. Default: 0.1.")]
PaperSampler = Annotated[
    bool, Option("--paper-sampler", help="Use 1000 steps and k = 4, at seconds per object.")
]


def choose_sampler(steps: int | None, guidance: float | None, paper: bool) -> "Sampler":
    """Return the sampler for the values of --steps, --guidance and --paper-sampler."""
    from semcam_runtime import Sampler

    sampler = Sampler.paper() if paper else Sampler()
    return replace(
        sampler,
        steps=sampler.steps if steps is None else steps,
        guidance=sampler.guidance if guidance is None else guidance,
    )
