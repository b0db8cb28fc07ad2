"""What `predict` says of images that differ from those that the model was adapted to."""

from collections.abc import Mapping

from keras_uda.common.console import listed
from keras_uda.common.roles import UNKNOWN
from keras_uda.evaluation.reliability.drift import OUTLIERS, Drift


def changes_in_words(
    drift: Drift | None, moved: Mapping[str, tuple[float, float]], command: str
) -> list[str]:
    """
    Args:
        moved: the answers whose share has changed, with the share before and now.
        command: adapts the model to the new images.
    """
    lines, step = [_of_drift(drift)], None
    if drift and drift.is_found:
        step = (
            "Adapt again. The new model will know only its own target, so keep this one for the "
            "earlier place, or add that place as a second --target:"
        )
    elif classes := [f"{n} from {a:.0%} to {b:.0%}" for n, (a, b) in moved.items() if n != UNKNOWN]:
        lines.append(f"The classes' shares have moved: {listed(classes, 5)}.")
        step = "If you did not expect that, adapt again and label the images that it asks about:"
    before, now = moved.get(UNKNOWN, (0.0, 0.0))
    if now > before:
        lines.append(f"New things: {now:.0%} of the images are unknown, where {before:.0%} were.")
        step = "Look at those marked unknown. To teach them, adapt again and label what it asks:"
    return [*lines, step, command] if step else lines


def _of_drift(drift: Drift | None) -> str:
    if drift is None:
        return "Drift cannot be judged: the model holds no summary of the images it was adapted to."
    share = f"{drift.outliers / drift.images:.0%} are outliers, and {OUTLIERS:.0%} are expected"
    if drift.is_found is None:
        return f"These images are too few to tell whether they have drifted: {share}."
    if not drift.is_found:
        return f"No drift: these images look like those that the model was adapted to ({share})."
    return (
        f"Drift: these images do not look like those that the model was adapted to ({share}), so "
        "its confidence may not hold."
    )
