"""Whether a model can serve as an unrelated control."""

from dataclasses import dataclass

from sif.weights.checkpoints import open_checkpoint
from sif.weights.comparison import shares_connector_of
from sif.weights.likeness import likeness, matrices_by_part, shares_connector


@dataclass(frozen=True)
class Kinship:
    """What a control's weights have in common with the source's."""

    is_relative: bool  # a copy, a sibling or the base: it has the connector of the source or of its base
    encoder_similarity: float | None  # 1 for the very same vision tower; None for one of another origin

    @property
    def shares_encoder(self) -> bool:
        """Whether the two vision towers go back to one."""
        return self.encoder_similarity is not None


def kinship(source: str, control: str, base: str | None = None) -> Kinship:
    """Compare a local control's weights with the source's. Raises InputError if one of them cannot be read."""
    theirs = open_checkpoint(control)
    alike = likeness(matrices_by_part(open_checkpoint(source).matrices), theirs.candidates)
    is_relative = shares_connector(alike) or bool(base and shares_connector_of(open_checkpoint(base), theirs))
    return Kinship(is_relative, alike["vision"].similarity())
